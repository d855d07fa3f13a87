/* A treap whose priorities are hashes of the nodes' addresses. */
#include "range_tree.h"

static uint64_t priority(const struct range_node *node)
{
    uint64_t bits = (uintptr_t)node * UINT64_C(0x9e3779b97f4a7c15);

    return (bits ^ bits >> 32) * UINT64_C(0xd6e8feb86659fd93);
}

static bool precedes(const struct range_node *a, const struct range_node *b)
{
    return a->range.start != b->range.start ? a->range.start < b->range.start : (uintptr_t)a < (uintptr_t)b;
}

static uintptr_t subtree_end(const struct range_node *node)
{
    return node ? node->subtree_end : 0;
}

static struct range_node *refreshed(struct range_node *node)
{
    uintptr_t children_end = MAX(subtree_end(node->left), subtree_end(node->right));

    node->subtree_end = MAX(node->range.end, children_end);
    return node;
}

static struct range_node *joined(struct range_node *low, struct range_node *high)
{
    if (!low || !high)
        return low ? low : high;
    if (priority(low) > priority(high)) {
        low->right = joined(low->right, high);
        return refreshed(low);
    }
    high->left = joined(low, high->left);
    return refreshed(high);
}

/* Leaves pivot itself out of both halves. */
static void split(struct range_node *node, const struct range_node *pivot, struct range_node **low,
                  struct range_node **high)
{
    if (!node || node == pivot) {
        *low = node ? node->left : NULL;
        *high = node ? node->right : NULL;
    } else if (precedes(node, pivot)) {
        split(node->right, pivot, &node->right, high);
        *low = refreshed(node);
    } else {
        split(node->left, pivot, low, &node->left);
        *high = refreshed(node);
    }
}

static struct range_node *next_below(struct range_node *node, struct range range,
                                     const struct range_node *after)
{
    for (; node && node->subtree_end > range.start; node = node->right) {
        if (after && !precedes(after, node))
            continue;
        struct range_node *found = next_below(node->left, range, after);
        if (found || node->range.start >= range.end)
            return found;
        if (node->range.end > range.start)
            return node;
    }
    return NULL;
}

void range_tree_insert(struct range_tree *tree, struct range_node *node)
{
    struct range_node *low;
    struct range_node *high;

    node->left = node->right = NULL;
    split(tree->root, node, &low, &high);
    tree->root = joined(joined(low, refreshed(node)), high);
}

void range_tree_remove(struct range_tree *tree, struct range_node *node)
{
    struct range_node *low;
    struct range_node *high;

    split(tree->root, node, &low, &high);
    tree->root = joined(low, high);
}

struct range_node *range_tree_next(const struct range_tree *tree, struct range range,
                                   const struct range_node *after)
{
    return range_is_empty(range) ? NULL : next_below(tree->root, range, after);
}

/* The furthest end among the nodes that start at or before address. */
static uintptr_t reach_from(const struct range_node *node, uintptr_t address)
{
    uintptr_t reach = 0;

    while (node) {
        if (node->range.start > address) {
            node = node->left;
            continue;
        }
        reach = MAX(reach, node->range.end);
        reach = MAX(reach, subtree_end(node->left));
        node = node->right;
    }
    return reach;
}

bool range_tree_take_gap(const struct range_tree *tree, struct range *rest, struct range *gap)
{
    while (!range_is_empty(*rest)) {
        uintptr_t reach = reach_from(tree->root, rest->start);

        if (reach <= rest->start) {
            const struct range_node *next = range_tree_first(tree, *rest);

            *gap = (struct range){rest->start, next ? next->range.start : rest->end};
            rest->start = gap->end;
            return true;
        }
        rest->start = reach;
    }
    return false;
}
