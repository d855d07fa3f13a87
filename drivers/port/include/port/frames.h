/* Pools of mbufs, each of which holds a whole frame. Any thread may use them, pinned or not. */
#pragma once

#include <base/util.h>

#include <rte_mbuf.h>

#define FRAMES_CACHE_SIZE 128U
/* The most that one thread's cache can come to hold. */
#define FRAMES_CACHED_MAX (2 * FRAMES_CACHE_SIZE)

struct frames_params {
    const char *name;
    uint32_t count;
    uint32_t room_bytes; /* after the headroom */
    bool cached;         /* for each thread that has an lcore id */
    bool for_dma;        /* in DPDK's own memory; otherwise on transparent huge pages */
};

/* The memory that each frame takes. */
uint32_t frames_stride_bytes(uint32_t room_bytes);
/* NULL when there is too little memory. */
struct rte_mempool *frames_create(const struct frames_params *params);
