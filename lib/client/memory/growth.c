#include "growth.h"

#include "extent.h"
#include "userfault.h"

static void adopt_mapping(const struct mapping *mapping, uintptr_t shift)
{
    struct store *store = store_shown_by(mapping);
    struct range origin = range_at(mapping->range.start - shift, range_bytes(mapping->range));

    if (!store || !store_backs(store, mapping, origin.start))
        return;
    for (struct range gap; range_tree_take_gap(extents(), &origin, &gap);)
        if (!extent_adopt(store, gap, false))
            extents_abandon(store);
}

void growth_adopt(struct range range, uintptr_t shift)
{
    struct range rest = {range.start + shift, UINTPTR_MAX};
    struct mappings walk;
    struct mapping mapping;

    mappings_open(&walk);
    while (rest.start <= range.end + shift && mappings_take(&walk, &rest, &mapping))
        adopt_mapping(&mapping, shift);
    mappings_close(&walk);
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
