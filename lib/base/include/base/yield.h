/*
 * How a poller with nothing to do gives way. A yield that takes long has met a thread that never yields, and
 * would cost a whole time slice each time. So for a while the poller sleeps instead: woken, it runs at once.
 */
#pragma once

#include <sched.h>

#include <base/clock.h>

#define YIELD_SLOW_NS    (200 * NS_PER_US)
#define YIELD_CROWDED_NS (100 * NS_PER_MS)

/* Yields, and brings now_ns up to date. False if the caller should sleep instead. */
static inline bool yield_unless_crowded(uint64_t *crowded_until_ns, uint64_t *now_ns)
{
    uint64_t before_ns = *now_ns;

    if (before_ns < *crowded_until_ns)
        return false;
    sched_yield();
    *now_ns = clock_now_ns();
    if (*now_ns - before_ns > YIELD_SLOW_NS)
        *crowded_until_ns = *now_ns + YIELD_CROWDED_NS;
    return true;
}
