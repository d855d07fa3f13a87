/* Ranges that may overlap or repeat, ordered by their start. Each step costs O(log n). */
#pragma once

#include "system.h"

struct range_node {
    struct range range; /* not empty, and fixed while in a tree */
    uintptr_t subtree_end;
    struct range_node *left, *right;
};

struct range_tree {
    struct range_node *root;
};

void range_tree_insert(struct range_tree *tree, struct range_node *node);
void range_tree_remove(struct range_tree *tree, struct range_node *node);

/* The first node that overlaps range and follows `after`, which may be NULL. */
struct range_node *range_tree_next(const struct range_tree *tree, struct range range,
                                   const struct range_node *after);

static inline struct range_node *range_tree_first(const struct range_tree *tree, struct range range)
{
    return range_tree_next(tree, range, NULL);
}

/* Takes the next stretch that no node covers off the front of *rest. False when there is none. */
bool range_tree_take_gap(const struct range_tree *tree, struct range *rest, struct range *gap);
