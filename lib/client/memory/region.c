#include "region.h"

#include <errno.h>
#include <infiniband/verbs.h>

#include "../link.h"
#include "keys.h"
#include "pages.h"
#include "process.h"
#include "record.h"
#include "userfault.h"

#define WRITING_ACCESS                                                                                       \
    (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND)

/* A watch splits a mapping at both its ends. When mappings run short, neighbours share one of this size. */
#define MAPPINGS_PER_WATCH 2U
#define WIDE_WATCH_BYTES   ((size_t)16 << 20)

struct memory_region {
    uint64_t serial;
    struct key_entry entry;
    struct range_node pages; /* every page that the region touches; an empty region is in no tree */
    struct range_node watch; /* those, or more */
    struct range window;
};
_Static_assert(sizeof(struct memory_region) <= RECORD_BYTES, "a region is a record");

static struct range_tree regions_by_pages;
static struct range_tree regions_by_watch;
static struct range_tree reservations;
static uint64_t latest_serial;
static uint64_t latest_inherited_serial;

static int ask(enum abi_op op, uint32_t key, struct range range)
{
    struct abi_request request = {.op = op, .handle = key, .range = {range.start, range_bytes(range)}};
    struct abi_reply reply;

    return link_call(&request, NULL, &reply, NULL);
}

bool regions_pause(void)
{
    return regions_by_pages.root && ask(ABI_MEMORY_PAUSE, 0, (struct range){0}) == 0;
}

bool regions_try_pause(void)
{
    return regions_by_pages.root && link_is_responsive() && regions_pause();
}

void regions_resume(void)
{
    ask(ABI_MEMORY_RESUME, 0, (struct range){0});
}

bool regions_touch(struct range range)
{
    return range_tree_first(&regions_by_pages, range) || range_tree_first(extents(), range);
}

uint64_t regions_serial(void)
{
    return latest_serial;
}

static struct memory_region *next_region(struct range range, const struct memory_region *after)
{
    struct range_node *node = range_tree_next(&regions_by_pages, range, after ? &after->pages : NULL);

    return node ? CONTAINER_OF(node, struct memory_region, pages) : NULL;
}

void regions_revoke(struct range range, uint64_t serial)
{
    for (struct memory_region *region = NULL; (region = next_region(range, region));) {
        if (region->serial > serial)
            continue;
        region->entry.readable = false;
        ask(ABI_MR_REVOKE, region->entry.key, range_common(range, region->entry.range));
    }
}

void regions_detach(struct range range)
{
    for (struct memory_region *region = NULL; (region = next_region(range, region));) {
        if (!range_overlaps(region->window, range))
            continue;
        region->window = (struct range){0};
        ask(ABI_MR_DETACH, region->entry.key, region->window);
    }
}

void regions_rewatch(struct range range)
{
    const struct range_tree *trees[] = {&regions_by_watch, extents()};

    for (size_t i = 0; i < ARRAY_COUNT(trees); i++) {
        struct range rest = range;

        for (const struct range_node *node; (node = range_tree_first(trees[i], rest));
             rest.start = node->range.end)
            userfault_watch(range_common(node->range, rest));
    }
}

static void unwatch_unshared(struct range range)
{
    for (struct range gap; range_tree_take_gap(extents(), &range, &gap);)
        userfault_unwatch(gap);
}

static void unshare_unreserved(struct range range)
{
    for (struct range gap; range_tree_take_gap(&reservations, &range, &gap);) {
        pages_release(gap);
        regions_rewatch(gap);
    }
}

/* Gives back the pages, and ends the watch, where no region needs them. */
static void release(struct range pages, struct range watch)
{
    struct range gap;

    while (range_tree_take_gap(&regions_by_pages, &pages, &gap))
        unshare_unreserved(gap);
    while (range_tree_take_gap(&regions_by_watch, &watch, &gap))
        unwatch_unshared(gap);
    mappings_released();
}

void regions_reserve(struct range_node *node)
{
    range_tree_insert(&reservations, node);
}

void regions_unreserve(struct range_node *node)
{
    range_tree_remove(&reservations, node);
    release(node->range, (struct range){0});
}

bool regions_reserved(struct range range)
{
    return range_tree_first(&reservations, range);
}

static bool windows_lie_within(struct range piece, struct range range)
{
    for (const struct memory_region *region = NULL; (region = next_region(piece, region));)
        if (range_overlaps(region->window, piece) &&
            (region->window.start < range.start || region->window.end > range.end))
            return false;
    return true;
}

/* Makes private the runs in range that lie in other stores. Only regions inside range pay for that. */
static void dissolve_other_runs(const struct store *store, struct range range)
{
    struct range rest = range;
    struct range piece;

    for (const struct extent *extent; (extent = extent_take(&rest, &piece));) {
        if (extent->store == store || !extent_is_movable(extent) || regions_reserved(piece) ||
            !windows_lie_within(piece, range))
            continue;
        regions_detach(piece);
        pages_release(piece);
    }
}

/* Where to look for a run to join. A block that glibc mapped joins none, since realloc() may remap it. */
static struct range surroundings(struct range range, struct range own_pages)
{
    struct range pages = range_rounded_out(range, page_bytes());
    bool is_block = own_pages.start < range.start;

    return is_block ? own_pages : (struct range){pages.start - page_bytes(), pages.end + page_bytes()};
}

static void share(struct range range)
{
    struct range own_pages = process_own_pages(range);

    if (range_is_empty(own_pages) || !pages_may_share(own_pages))
        return;
    struct store *store = pages_choose_store(own_pages, surroundings(range, own_pages));
    if (!store)
        return;
    /* The daemon may be writing to these pages for an older region, and userfaultfd cannot hold it up. */
    bool paused = next_region(own_pages, NULL) && regions_pause();
    dissolve_other_runs(store, own_pages);
    pages_share(store, own_pages);
    if (paused)
        regions_resume();
}

/* Returns what the region is to keep watched. What userfaultfd refuses is left to the hooks. */
static struct range watch(struct range pages)
{
    if (userfault_is_open() && !mappings_can_spare(MAPPINGS_PER_WATCH, 0)) {
        /* A wide watch fails if it takes in a mapped file. */
        for (size_t unit = WIDE_WATCH_BYTES; unit > page_bytes(); unit /= 4)
            if (userfault_watch(range_rounded_out(pages, unit)))
                return range_rounded_out(pages, unit);
    }
    userfault_watch(pages);
    return pages;
}

static int announce(struct memory_region *region, const struct abi_mr_params *params, uint32_t *key)
{
    const struct store *store = pages_window(region->pages.range, &region->window);
    struct abi_request request = {.op = ABI_MR_REGISTER, .mr = *params};
    struct abi_fds passed = {.count = 1, .fds = {store ? store->fd : -1}};
    struct abi_reply reply;

    request.mr.direct = (struct abi_range){region->window.start, range_bytes(region->window)};
    request.mr.direct_offset = store ? region->window.start - store->base : 0;
    int error = link_call(&request, store ? &passed : NULL, &reply, NULL);
    if (error)
        return error;
    if (!reply.mr.direct)
        region->window = (struct range){0};
    *key = reply.handle;
    return 0;
}

int region_add(const struct abi_mr_params *params, struct memory_region **region, uint32_t *key)
{
    struct range range = range_at(params->range.address, params->range.length);

    if (range.end < range.start || range.end > UINTPTR_MAX - WIDE_WATCH_BYTES)
        return EINVAL;
    bool empty = range_is_empty(range);
    struct range pages = empty ? (struct range){0} : range_rounded_out(range, page_bytes());
    /* As pinning would, this finds holes and missing rights, and brings every page in. */
    if (!empty &&
        !system_advise(pages, params->access & WRITING_ACCESS ? MADV_POPULATE_WRITE : MADV_POPULATE_READ))
        return EFAULT;
    struct memory_region *made = record_get();
    if (!made)
        return ENOMEM;

    /* Field by field: a look-up may still be following this record's old link. */
    made->serial = ++latest_serial;
    made->entry.pd = params->pd;
    made->entry.iova = params->iova;
    made->entry.range = range;
    made->pages.range = made->watch.range = pages;
    if (!empty) {
        share(range);
        made->watch.range = watch(pages);
    }
    int error = announce(made, params, key);
    if (error) {
        release(pages, made->watch.range);
        record_put(made);
        return error;
    }
    if (!empty) {
        range_tree_insert(&regions_by_pages, &made->pages);
        range_tree_insert(&regions_by_watch, &made->watch);
    }
    keys_add(&made->entry, *key);
    *region = made;
    return 0;
}

int region_remove(struct memory_region *region)
{
    if (region->serial > latest_inherited_serial) {
        if (ask(ABI_MR_DEREGISTER, region->entry.key, (struct range){0}) == EBUSY)
            return EBUSY;
        keys_remove(&region->entry);
        if (!range_is_empty(region->pages.range)) {
            range_tree_remove(&regions_by_pages, &region->pages);
            range_tree_remove(&regions_by_watch, &region->watch);
            /* First, since what the release finds missing may be on its way elsewhere. */
            pages_free_unmapped(region->pages.range);
            release(region->pages.range, region->watch.range);
        }
    }
    record_put(region);
    return 0;
}

void regions_fork_child(void)
{
    if (latest_serial != latest_inherited_serial)
        keys_clear();
    keys_suspend(false);
    latest_inherited_serial = latest_serial;
    regions_by_pages.root = regions_by_watch.root = NULL;
}
