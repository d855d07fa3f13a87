#include "include/weft.h"

#include <errno.h>

#include <base/log.h>

#include "guard.h"
#include "pages.h"
#include "record.h"

#define EXPORTED __attribute__((visibility("default")))

struct block {
    struct range_node node;
    struct store huge; /* fd is -1 for a block on ordinary pages */
};
_Static_assert(sizeof(struct block) <= RECORD_BYTES, "a block is a record");

static struct range_tree blocks;

static bool adopt(struct store *store, struct range range)
{
    pages_forget_unmapped(range);
    return store && extents_are_trusted() && extent_adopt(store, range, true);
}

static bool map_huge_pages(struct block *block, size_t size)
{
    size_t bytes = round_up(size, HUGE_PAGE_BYTES);

    if (size < HUGE_PAGE_BYTES || !store_map_huge(&block->huge, bytes))
        return false;
    block->node.range = range_at(block->huge.base, bytes);
    if (adopt(&block->huge, block->node.range))
        return true;
    system_unmap(block->node.range);
    close(block->huge.fd);
    return false;
}

/* Private memory is the last resort: it works like any other. */
static bool map_small_pages(struct block *block, size_t size)
{
    struct range range = range_at(system_allocate(size), round_up(size, page_bytes()));

    if (!range.start)
        return false;
    block->huge.fd = -1;
    block->node.range = range;
    struct store *store = store_find_free(range.start);
    if (adopt(store, range) && !store_map(store, range))
        pages_forget_unmapped(range);
    return true;
}

EXPORTED void *weft_alloc(size_t size)
{
    void *memory = NULL;

    guard_lock();
    struct block *block = size && size <= PTRDIFF_MAX ? record_get() : NULL;
    if (block && (map_huge_pages(block, size) || map_small_pages(block, size))) {
        range_tree_insert(&blocks, &block->node);
        memory = pointer_to(block->node.range.start);
    } else if (block) {
        record_put(block);
    }
    guard_unlock();
    if (!memory)
        errno = size ? ENOMEM : EINVAL;
    return memory;
}

static struct block *take_block(uintptr_t address)
{
    guard_lock();
    struct range_node *node = range_tree_first(&blocks, range_at(address, 1));
    bool found = node && node->range.start == address;
    if (found)
        range_tree_remove(&blocks, node);
    guard_unlock();
    return found ? CONTAINER_OF(node, struct block, node) : NULL;
}

EXPORTED void weft_free(void *block)
{
    struct block *found = block ? take_block((uintptr_t)block) : NULL;

    if (!found) {
        if (block)
            log_error("weft_free(%p): not a block from weft_alloc(), or freed already", block);
        return;
    }
    /* The hook revokes its regions and frees its pages, and the program's registration cache sees it too. */
    munmap(block, range_bytes(found->node.range));

    guard_lock();
    /* Pages that could not be taken off the books keep their store, or its descriptor would name another
     * file. */
    if (found->huge.fd < 0 || found->huge.holders == 0) {
        if (found->huge.fd >= 0)
            close(found->huge.fd);
        record_put(found);
    }
    guard_unlock();
}
