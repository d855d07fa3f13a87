/* The real clock. The protocol layers never read it: they are handed the time. */
#pragma once

#include <time.h>

#include <base/util.h>

static inline uint64_t clock_now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}
