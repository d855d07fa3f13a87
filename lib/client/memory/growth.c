#include "growth.h"

#include "extent.h"
#include "userfault.h"

static void adopt_mapping(const struct mapping *mapping, uintptr_t shift)
{
    struct store *store = store_shown_by(mapping);
    struct range origin = range_at(mapping->range.start - shift, range_bytes(mapping->range));

    if (!store || !store_backs(store, mapping, origin.start))
        return;
    for (struct range gap; range_tree_take_gap(extents(), &origin, &gap);) {
        const struct extent *root = extent_before(gap.start);
        struct extent *growth = extent_adopt(store, gap, false);

        if (!growth)
            extents_abandon(store);
        else
            growth->unfenced = root && root->store == store && root->unfenced;
        /* A deregistration ends the watch on whatever was not on the books yet. */
        userfault_watch(range_at(gap.start + shift, range_bytes(gap)));
    }
}

void growth_expect(struct range unmapped)
{
    struct extent *head = extent_before(unmapped.start);
    const struct extent *tail = extent_before(unmapped.start + page_bytes());
    struct range piece;

    if (!head || head->node.range.start != unmapped.start - page_bytes() || !tail ||
        tail->store != head->store || tail->node.range.end > unmapped.end)
        return;
    head->unfenced = head->store->may_grow = true;
    /* The block may have grown back already, and then these stay on the books. */
    for (struct extent *extent; (extent = extent_take(&unmapped, &piece));)
        extent->unfenced |= extent->store == head->store && extent->node.range.end == piece.end;
}

bool growth_adopt(struct range range, uintptr_t shift)
{
    struct range rest = {range.start + shift, UINTPTR_MAX};
    struct mappings walk;
    struct mapping mapping;

    mappings_open(&walk);
    while (rest.start <= range.end + shift && mappings_take(&walk, &rest, &mapping))
        adopt_mapping(&mapping, shift);
    mappings_close(&walk);
    return !walk.failed;
}

static bool replace_with_blank(struct range range, int protection)
{
    userfault_unwatch(range);
    return system_map(range, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) &&
           system_protect(range, protection);
}

void growth_blank(uintptr_t end)
{
    struct range rest = {end - page_bytes(), UINTPTR_MAX};
    struct mappings walk;
    struct mapping last;

    mappings_open(&walk);
    bool grew = mappings_take(&walk, &rest, &last) && last.range.start < end && last.range.end > end;
    mappings_close(&walk);
    struct store *store = grew ? store_shown_by(&last) : NULL;
    if (!store)
        return;
    /* With untrusted books, this may be an earlier move's pages, which the kernel has joined to these. */
    if (!extents_are_trusted() || !replace_with_blank((struct range){end, last.range.end}, last.protection))
        extents_abandon(store);
}
