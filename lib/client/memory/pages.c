#include "pages.h"

#include <stdlib.h>
#include <string.h>

#include "growth.h"
#include "move.h"
#include "process.h"
#include "record.h"
#include "userfault.h"

/* A move needs memory for both copies, and holds writers up, so a large one goes in steps. */
#define STEP_BYTES ((size_t)64 << 20)
/* The rest of the old mapping, the fence, the shared pages and their home. */
#define MAPPINGS_PER_EXTENT 4U
/* And one more for each page, whose copy costs about as much. */
#define DESCRIPTORS_WORTH_CHECKING 1024U

/* What to do with the pages of an extent that are still mapped. */
enum fate {
    FATE_STAY,
    FATE_MOVE_OUT,
};

static bool is_one_run(struct range range)
{
    struct range window;

    pages_window(range, &window);
    return range_bytes(window) >= range_bytes(range);
}

bool pages_may_share(struct range range)
{
    const char *setting = getenv("WEFT_MOVE_PAGES");
    size_t bytes = range_bytes(range);

    return !(setting && strcmp(setting, "0") == 0) && extents_are_trusted() && userfault_is_open() &&
           !is_one_run(range) && stores_are_writable() && mappings_can_spare(MAPPINGS_PER_EXTENT, bytes) &&
           !process_has_pinned_pages(DESCRIPTORS_WORTH_CHECKING + bytes / page_bytes());
}

static bool share_step(struct store *store, struct range step)
{
    struct extent *extent = record_get();

    if (!extent)
        return false;
    *extent = (struct extent){.node.range = step, .store = store, .home = move_in(store, step)};
    if (!extent->home) {
        record_put(extent);
        return false;
    }
    extent_add(extent);
    return true;
}

static void share_mapping(struct store *store, const struct mapping *piece)
{
    if (piece->shared || piece->inode != 0 || piece->protection != (PROT_READ | PROT_WRITE) ||
        process_is_stack(piece->range))
        return;
    for (uintptr_t at = piece->range.start; at < piece->range.end; at += STEP_BYTES)
        if (!share_step(store, range_common(range_at(at, STEP_BYTES), piece->range)))
            return;
}

static struct store *store_beside(struct range range, struct range near)
{
    struct range piece;

    for (const struct extent *extent; (extent = extent_take(&near, &piece));)
        if (extent_is_movable(extent) && store_has_room_for(extent->store, range))
            return extent->store;
    return NULL;
}

struct store *pages_choose_store(struct range range, struct range near)
{
    struct range window;
    struct store *store = pages_window(range, &window);

    if (!store || !store_has_room_for(store, range))
        store = store_beside(range, near);
    return store ? store : store_find_free(range.start);
}

void pages_share(struct store *store, struct range range)
{
    struct mappings walk;
    struct mapping piece;

    mappings_open(&walk);
    for (struct range gap; range_tree_take_gap(extents(), &range, &gap);)
        while (mappings_take(&walk, &gap, &piece))
            share_mapping(store, &piece);
    mappings_close(&walk);
}

struct store *pages_window(struct range range, struct range *window)
{
    struct store *best = NULL;
    struct store *current = NULL;
    struct range run = {0};
    struct range piece;

    *window = run;
    if (!extents_are_trusted())
        return NULL;
    for (const struct extent *extent; (extent = extent_take(&range, &piece));) {
        run.start = extent->store == current && piece.start == run.end ? run.start : piece.start;
        run.end = piece.end;
        current = extent->store;
        if (range_bytes(run) > range_bytes(*window)) {
            *window = run;
            best = current;
        }
    }
    if (best)
        *window = range_rounded_out(*window, best->page_bytes);
    return best;
}

static void forget(const struct extent *extent, struct range piece)
{
    if (range_is_empty(piece))
        return;
    struct extent *spare = record_get();
    if (!spare) {
        extents_distrust();
        return;
    }
    home_free(extent_home_of(extent, piece));
    store_add_leftovers(extent->store, piece);
    extent_cut(piece, spare);
}

/* mapping is where the pages of piece are now. */
static void make_private(const struct extent *extent, const struct mapping *mapping, struct range piece)
{
    struct extent *spare = record_get();

    if (!spare)
        return;
    if (!move_out(extent->store, mapping, piece.start, extent_home_of(extent, piece).start)) {
        record_put(spare);
        return;
    }
    store_erase(extent->store, piece);
    extent_cut(piece, spare);
}

/*
 * Goes by what is mapped, not by the books, so that nothing is ever copied over an address's new owner. The
 * pages of range are looked for `shift` bytes further on. extent is a copy, since the real one gets cut up.
 */
static void settle_extent(struct mappings *walk, struct extent extent, struct range range, uintptr_t shift,
                          enum fate fate)
{
    struct range rest = range_at(range.start + shift, range_bytes(range));
    struct mapping mapping;

    while (mappings_take(walk, &rest, &mapping)) {
        struct range piece = range_at(mapping.range.start - shift, range_bytes(mapping.range));

        if (!store_backs(extent.store, &mapping, piece.start))
            continue;
        forget(&extent, (struct range){range.start, piece.start});
        range.start = piece.end;
        if (fate == FATE_MOVE_OUT)
            make_private(&extent, &mapping, piece);
    }
    if (!walk->failed)
        forget(&extent, range);
}

/* False if the mappings could not be read. */
static bool settle(struct range range, uintptr_t shift, enum fate fate)
{
    struct mappings walk;
    struct range piece;

    if (range_is_empty(range) || !range_tree_first(extents(), range))
        return true;
    mappings_open(&walk);
    for (const struct extent *extent; (extent = extent_take(&range, &piece));) {
        bool stays = extent->shared_from_birth && fate == FATE_MOVE_OUT && shift == 0;

        settle_extent(&walk, *extent, piece, shift, stays ? FATE_STAY : fate);
    }
    mappings_close(&walk);
    return !walk.failed;
}

static bool prepare_to_unshare(struct range range)
{
    if (!range_tree_first(extents(), range) || process_has_pinned_pages(SIZE_MAX))
        return false;
    growth_adopt(range, 0);
    return true;
}

static void unshare_pages(struct range range)
{
    /* Pages are not watched while they move, so those that stayed may have been unmapped with no event. */
    if (settle(range, 0, FATE_MOVE_OUT) && !settle(range, 0, FATE_STAY))
        extents_distrust();
}

void pages_unshare(struct range range)
{
    if (prepare_to_unshare(range))
        unshare_pages(range);
}

/* An unfenced extent that is missing may be on its way elsewhere, so only its event may settle it. */
void pages_release(struct range range)
{
    struct range rest = range;
    struct range piece;

    if (!prepare_to_unshare(range))
        return;
    for (const struct extent *extent; (extent = extent_take(&rest, &piece));) {
        if (!extent->unfenced)
            continue;
        unshare_pages((struct range){range.start, piece.start});
        range.start = piece.end;
    }
    unshare_pages(range);
}

void pages_forget_unmapped(struct range range)
{
    if (!range_tree_first(extents(), range))
        return;
    growth_adopt(range, 0);
    if (!settle(range, 0, FATE_STAY))
        extents_distrust();
}

static void erase_leftovers(struct store *store, struct range range)
{
    struct range unused = range_common(store->leftovers.range, range);
    struct range rest = unused;
    struct range piece;

    if (range_bytes(unused) == range_bytes(store->leftovers.range))
        store_clear_leftovers(store);
    for (const struct extent *extent; (extent = extent_take(&rest, &piece));) {
        if (extent->store != store)
            continue;
        store_erase(store, (struct range){unused.start, piece.start});
        unused.start = piece.end;
    }
    store_erase(store, unused);
}

void pages_free_unmapped(struct range range)
{
    if (range_is_empty(range) || !store_next_with_leftovers(range, NULL) || !growth_adopt(range, 0) ||
        !extents_are_trusted())
        return;
    for (struct store *store = store_next_with_leftovers(range, NULL), *next; store; store = next) {
        next = store_next_with_leftovers(range, store);
        if (!store->may_grow)
            erase_leftovers(store, range);
    }
}

void pages_follow(struct range range, uintptr_t moved_to)
{
    struct range piece;

    growth_adopt(range, moved_to - range.start);
    settle(range, moved_to - range.start, FATE_MOVE_OUT);
    /* What would not move is still in use, so it must be left in the store. */
    for (const struct extent *extent; (extent = extent_take(&range, &piece));) {
        extents_abandon(extent->store);
        forget(extent, piece);
    }
    growth_adopt(range, 0); /* MREMAP_DONTUNMAP leaves the old mapping behind */
}

void pages_zero(struct range range)
{
    struct range piece;

    for (const struct extent *extent; (extent = extent_take(&range, &piece));)
        store_erase(extent->store, piece);
}

void pages_keep_advice(struct range range, int advice)
{
    struct range piece;

    for (const struct extent *extent; (extent = extent_take(&range, &piece));)
        system_advise(extent_home_of(extent, piece), advice);
}
