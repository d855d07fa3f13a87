/* One thread's queue of frames. It is contiguous, and starts over whenever it empties, so it stays cached. */
#pragma once

#include <stdlib.h>

#include <rte_mbuf.h>

#include <base/util.h>

struct backlog {
    struct rte_mbuf **frames;
    uint32_t first, end, capacity;
};

static inline bool backlog_init(struct backlog *backlog, uint32_t capacity)
{
    *backlog = (struct backlog){.frames = calloc(capacity, sizeof(struct rte_mbuf *)), .capacity = capacity};
    return backlog->frames != NULL;
}

static inline uint32_t backlog_count(const struct backlog *backlog)
{
    return backlog->end - backlog->first;
}

static inline struct rte_mbuf **backlog_front(const struct backlog *backlog)
{
    return backlog->frames + backlog->first;
}

static inline void backlog_consume(struct backlog *backlog, uint32_t count)
{
    backlog->first += count;
    if (backlog->first == backlog->end)
        backlog->first = backlog->end = 0;
}

/* Frees the frames that do not fit, and returns how many those were. */
static inline uint32_t backlog_append(struct backlog *backlog, struct rte_mbuf **frames, uint32_t count)
{
    uint32_t fitting = count;

    if (UNLIKELY(count > backlog->capacity - backlog->end)) {
        backlog->end = backlog_count(backlog);
        memmove(backlog->frames, backlog_front(backlog), backlog->end * sizeof(struct rte_mbuf *));
        backlog->first = 0;
        fitting = MIN(count, backlog->capacity - backlog->end);
        rte_pktmbuf_free_bulk(frames + fitting, count - fitting);
    }
    for (uint32_t i = 0; i < fitting; i++)
        backlog->frames[backlog->end + i] = frames[i];
    backlog->end += fitting;
    return count - fitting;
}

/* Frees them all, and returns how many there were. */
static inline uint32_t backlog_drop(struct backlog *backlog)
{
    uint32_t count = backlog_count(backlog);

    rte_pktmbuf_free_bulk(backlog_front(backlog), count);
    backlog_consume(backlog, count);
    return count;
}
