#include "pages.h"

#include <stdlib.h>
#include <string.h>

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

/* A run of shared pages. Extents never overlap. */
struct extent {
    struct range_node node;
    const struct store *store;
    uintptr_t home;
    bool shared_from_birth;
};
_Static_assert(sizeof(struct extent) <= RECORD_BYTES, "an extent is a record");

/* What to do with the pages of an extent that are still mapped. */
enum fate {
    FATE_STAY,
    FATE_MOVE_OUT,
    FATE_ENTER_HOME,
};

static struct range_tree extents;
/* The books no longer match the mappings, for want of memory or descriptors. New regions stay indirect. */
static bool store_compromised;

const struct range_tree *pages_shared(void)
{
    return &extents;
}

static struct extent *extent_of(struct range_node *node)
{
    return node ? CONTAINER_OF(node, struct extent, node) : NULL;
}

/* Takes the next shared piece off the front of *rest. The caller may change the tree between calls. */
static struct extent *take_extent(struct range *rest, struct range *piece)
{
    struct extent *extent = extent_of(range_tree_first(&extents, *rest));

    if (extent) {
        *piece = range_common(extent->node.range, *rest);
        rest->start = piece->end;
    }
    return extent;
}

static struct range home_of(const struct extent *extent, struct range piece)
{
    return range_at(extent->home + (piece.start - extent->node.range.start), range_bytes(piece));
}

static void insert_part(struct extent *record, const struct extent *whole, struct range part)
{
    if (range_is_empty(part)) {
        record_put(record);
        return;
    }
    *record = *whole;
    record->node.range = part;
    record->home = home_of(whole, part).start;
    range_tree_insert(&extents, &record->node);
}

/* Takes piece, which lies in one extent, off the books. spare is for what lies behind it. */
static void cut(struct range piece, struct extent *spare)
{
    struct extent *extent = extent_of(range_tree_first(&extents, piece));

    range_tree_remove(&extents, &extent->node);
    struct extent whole = *extent;
    insert_part(extent, &whole, (struct range){whole.node.range.start, piece.start});
    insert_part(spare, &whole, (struct range){piece.end, whole.node.range.end});
}

bool pages_may_share(struct range range)
{
    const char *setting = getenv("WEFT_MOVE_PAGES");
    size_t bytes = range_bytes(range);
    struct range gap;

    return !(setting && strcmp(setting, "0") == 0) && !store_compromised && userfault_is_open() &&
           range_tree_take_gap(&extents, &range, &gap) && mappings_can_spare(MAPPINGS_PER_EXTENT, bytes) &&
           !process_has_pinned_pages(DESCRIPTORS_WORTH_CHECKING + bytes / page_bytes());
}

static bool share_step(struct range step)
{
    const struct store *store = store_common(step);
    struct extent *extent = store ? record_get() : NULL;

    if (!extent)
        return false;
    *extent = (struct extent){.node.range = step, .store = store, .home = move_in(store, step)};
    if (!extent->home) {
        record_put(extent);
        return false;
    }
    range_tree_insert(&extents, &extent->node);
    return true;
}

static void share_mapping(const struct mapping *piece)
{
    if (piece->shared || piece->inode != 0 || piece->protection != (PROT_READ | PROT_WRITE) ||
        process_is_stack(piece->range))
        return;
    for (uintptr_t at = piece->range.start; at < piece->range.end; at += STEP_BYTES)
        if (!share_step(range_common(range_at(at, STEP_BYTES), piece->range)))
            return;
}

void pages_share(struct range range)
{
    struct mappings walk;
    struct mapping piece;

    mappings_open(&walk);
    for (struct range gap; range_tree_take_gap(&extents, &range, &gap);)
        while (mappings_take(&walk, &gap, &piece))
            share_mapping(&piece);
    mappings_close(&walk);
}

bool pages_adopt(const struct store *store, struct range range)
{
    struct extent *extent = store_compromised ? NULL : record_get();

    if (!extent)
        return false;
    *extent = (struct extent){.node.range = range,
                              .store = store,
                              .home = system_allocate(range_bytes(range)),
                              .shared_from_birth = true};
    if (!extent->home) {
        record_put(extent);
        return false;
    }
    range_tree_insert(&extents, &extent->node);
    return true;
}

const struct store *pages_window(struct range range, struct range *window)
{
    const struct store *best = NULL;
    const struct store *current = NULL;
    struct range run = {0};
    struct range piece;

    *window = run;
    if (store_compromised)
        return NULL;
    for (const struct extent *extent; (extent = take_extent(&range, &piece));) {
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

/* erase is false where someone else still uses the store's pages. */
static void forget(const struct extent *extent, struct range piece, bool erase)
{
    if (range_is_empty(piece))
        return;
    struct extent *spare = record_get();
    if (!spare) {
        store_compromised = true;
        return;
    }
    home_free(home_of(extent, piece));
    if (erase)
        store_erase(extent->store, piece);
    cut(piece, spare);
}

static bool make_private(const struct extent *extent, const struct mapping *mapping, struct range piece,
                         enum fate fate)
{
    uintptr_t home = home_of(extent, piece).start;

    if (fate == FATE_ENTER_HOME) {
        /* A home is missing where the program had asked for MADV_DONTFORK. */
        if (!home_enter(mapping, home))
            system_unmap(mapping->range);
        return true;
    }
    if (!move_out(extent->store, mapping, piece.start, home))
        return false;
    store_erase(extent->store, piece);
    return true;
}

/*
 * Goes by what is mapped, not by the books, so that nothing is ever copied over an address's new owner. The
 * pages of range are looked for `shift` bytes further on. extent is a copy, since the real one gets cut up.
 */
static void settle_extent(struct mappings *walk, struct extent extent, struct range range, uintptr_t shift,
                          enum fate fate)
{
    struct range rest = range_at(range.start + shift, range_bytes(range));
    bool erase = fate != FATE_ENTER_HOME; /* a child's store is its parent's */
    struct mapping mapping;

    while (mappings_take(walk, &rest, &mapping)) {
        struct range piece = range_at(mapping.range.start - shift, range_bytes(mapping.range));

        if (!store_backs(extent.store, &mapping, piece.start))
            continue;
        forget(&extent, (struct range){range.start, piece.start}, erase);
        range.start = piece.end;
        struct extent *spare = fate == FATE_STAY ? NULL : record_get();
        if (spare && make_private(&extent, &mapping, piece, fate))
            cut(piece, spare);
        else if (spare)
            record_put(spare);
    }
    if (!walk->failed)
        forget(&extent, range, erase);
}

/* False if the mappings could not be read. */
static bool settle(struct range range, uintptr_t shift, enum fate fate)
{
    struct mappings walk;
    struct range piece;

    if (!range_tree_first(&extents, range))
        return true;
    mappings_open(&walk);
    for (const struct extent *extent; (extent = take_extent(&range, &piece));) {
        bool stays = extent->shared_from_birth && fate == FATE_MOVE_OUT && shift == 0;

        settle_extent(&walk, *extent, piece, shift, stays ? FATE_STAY : fate);
    }
    mappings_close(&walk);
    return !walk.failed;
}

void pages_unshare(struct range range)
{
    if (!range_tree_first(&extents, range) || process_has_pinned_pages(SIZE_MAX))
        return;
    /* Pages are not watched while they move, so those that stayed may have been unmapped with no event. */
    if (settle(range, 0, FATE_MOVE_OUT))
        pages_forget_unmapped(range);
}

void pages_forget_unmapped(struct range range)
{
    if (!settle(range, 0, FATE_STAY))
        store_compromised = true;
}

void pages_follow(struct range range, uintptr_t moved_to)
{
    struct range piece;

    settle(range, moved_to - range.start, FATE_MOVE_OUT);
    /* What would not move is still in use, so it must be left in the store. */
    for (const struct extent *extent; (extent = take_extent(&range, &piece));) {
        store_compromised = true;
        forget(extent, piece, false);
    }
}

void pages_zero(struct range range)
{
    struct range piece;

    for (const struct extent *extent; (extent = take_extent(&range, &piece));)
        store_erase(extent->store, piece);
}

void pages_keep_advice(struct range range, int advice)
{
    struct range piece;

    for (const struct extent *extent; (extent = take_extent(&range, &piece));)
        system_advise(home_of(extent, piece), advice);
}

void pages_fork_prepare(void)
{
    struct range rest = RANGE_ALL;
    struct range piece;

    for (const struct extent *extent; (extent = take_extent(&rest, &piece));) {
        /* A wide watch may have split the home, and the child must move it as one mapping. */
        userfault_unwatch(home_of(extent, piece));
        store_read(extent->store, piece, extent->home);
    }
}

void pages_fork_parent(void)
{
    struct range rest = RANGE_ALL;
    struct range piece;

    for (const struct extent *extent; (extent = take_extent(&rest, &piece));)
        home_empty(home_of(extent, piece));
}

void pages_fork_child(void)
{
    struct range rest = RANGE_ALL;
    struct range piece;

    settle(rest, 0, FATE_ENTER_HOME);
    /* With no list of mappings to go by, the books must do: the child may not share its parent's pages. */
    for (const struct extent *extent; (extent = take_extent(&rest, &piece));)
        make_private(extent, &(struct mapping){.range = piece, .protection = PROT_READ | PROT_WRITE}, piece,
                     FATE_ENTER_HOME);
    extents.root = NULL;
    store_compromised = false;
    store_close_common();
}
