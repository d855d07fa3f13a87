#include "snapshot.h"

#include "extent.h"
#include "growth.h"
#include "move.h"
#include "userfault.h"

void snapshot_take(void)
{
    struct range rest = RANGE_ALL;
    struct range piece;

    if (extents()->root)
        growth_adopt(RANGE_ALL, 0);
    for (const struct extent *extent; (extent = extent_take(&rest, &piece));) {
        /* A wide watch may have split the home, and the child must move it as one mapping. */
        userfault_unwatch(extent_home_of(extent, piece));
        store_read(extent->store, piece, extent->home);
    }
}

void snapshot_discard(void)
{
    struct range rest = RANGE_ALL;
    struct range piece;

    for (const struct extent *extent; (extent = extent_take(&rest, &piece));)
        home_empty(extent_home_of(extent, piece));
}

static void enter_piece(const struct extent *extent, const struct mapping *piece)
{
    /* A home is missing where the program had asked for MADV_DONTFORK. */
    if (!home_enter(piece, extent_home_of(extent, piece->range).start))
        system_unmap(piece->range);
}

static void enter_extent(struct mappings *walk, const struct extent *extent)
{
    struct range rest = extent->node.range;
    struct mapping piece;

    while (mappings_take(walk, &rest, &piece))
        if (store_backs(extent->store, &piece, piece.range.start))
            enter_piece(extent, &piece);
    /* With no list of mappings to go by, the books must do: the child may not share its parent's pages. */
    if (walk->failed && !range_is_empty(rest))
        enter_piece(extent, &(struct mapping){.range = rest, .protection = PROT_READ | PROT_WRITE});
    home_free(extent_home_of(extent, extent->node.range));
}

void snapshot_enter(void)
{
    struct range rest = RANGE_ALL;
    struct range piece;
    struct mappings walk;

    if (extents()->root) {
        mappings_open(&walk);
        for (const struct extent *extent; (extent = extent_take(&rest, &piece));)
            enter_extent(&walk, extent);
        mappings_close(&walk);
    }
    extents_fork_child();
}
