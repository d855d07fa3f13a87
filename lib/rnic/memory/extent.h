/* Checked pieces of a client's memory. They hold only until the core's turn ends. */
#pragma once

#include <abi/limits.h>
#include <base/util.h>

struct extent {
    uint8_t *direct; /* NULL: reach it by address */
    uint64_t address;
    uint32_t length;
};

struct extents {
    uint32_t count;
    uint32_t indirect_bytes;
    struct extent list[3 * ABI_SGE_MAX]; /* an SGE may reach past both ends of its direct window */
};

static inline void extents_clear(struct extents *extents)
{
    extents->count = 0;
    extents->indirect_bytes = 0;
}

enum move_result {
    MOVE_DONE,
    MOVE_AGAIN, /* the memory is paused or slow: make the same call a little later */
    MOVE_FAULT,
};
