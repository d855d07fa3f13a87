#include "extent.h"

#include "record.h"

_Static_assert(sizeof(struct extent) <= RECORD_BYTES, "an extent is a record");

static struct range_tree tree;
static bool distrusted;

const struct range_tree *extents(void)
{
    return &tree;
}

static struct extent *first_in(struct range range)
{
    struct range_node *node = range_tree_first(&tree, range);

    return node ? CONTAINER_OF(node, struct extent, node) : NULL;
}

struct extent *extent_before(uintptr_t address)
{
    return first_in((struct range){address - page_bytes(), address});
}

struct extent *extent_take(struct range *rest, struct range *piece)
{
    struct extent *extent = first_in(*rest);

    if (extent) {
        *piece = range_common(extent->node.range, *rest);
        rest->start = piece->end;
    }
    return extent;
}

struct range extent_home_of(const struct extent *extent, struct range piece)
{
    return range_at(extent->home + (piece.start - extent->node.range.start), range_bytes(piece));
}

void extent_add(struct extent *record)
{
    store_hold(record->store);
    range_tree_insert(&tree, &record->node);
}

struct extent *extent_adopt(struct store *store, struct range range, bool shared_from_birth)
{
    struct extent *record = record_get();

    if (!record)
        return NULL;
    *record = (struct extent){.node.range = range,
                              .store = store,
                              .home = system_allocate(range_bytes(range)),
                              .shared_from_birth = shared_from_birth};
    if (!record->home) {
        record_put(record);
        return NULL;
    }
    extent_add(record);
    return record;
}

static void add_part(struct extent *record, const struct extent *whole, struct range part)
{
    if (range_is_empty(part)) {
        record_put(record);
        return;
    }
    *record = *whole;
    record->node.range = part;
    record->home = extent_home_of(whole, part).start;
    extent_add(record);
}

void extent_cut(struct range piece, struct extent *spare)
{
    struct extent *extent = first_in(piece);

    range_tree_remove(&tree, &extent->node);
    struct extent whole = *extent;
    add_part(extent, &whole, (struct range){whole.node.range.start, piece.start});
    add_part(spare, &whole, (struct range){piece.end, whole.node.range.end});
    store_release(whole.store);
}

void extents_distrust(void)
{
    distrusted = true;
}

bool extents_are_trusted(void)
{
    return !distrusted;
}

void extents_abandon(struct store *store)
{
    store_hold(store);
    extents_distrust();
}

void extents_fork_child(void)
{
    tree.root = NULL;
    distrusted = false;
    stores_fork_child();
}
