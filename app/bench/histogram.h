/* Durations to one part in a thousand, in constant time and space. */
#pragma once

#include <base/util.h>

#define HISTOGRAM_PRECISION_BITS 10

struct histogram {
    uint64_t total;
    uint64_t counts[(64 - HISTOGRAM_PRECISION_BITS + 1) << HISTOGRAM_PRECISION_BITS];
};

static inline void histogram_add(struct histogram *histogram, uint64_t value)
{
    int shift = MAX(63 - __builtin_clzll(value | 1) - HISTOGRAM_PRECISION_BITS, 0);

    histogram->counts[((size_t)shift << HISTOGRAM_PRECISION_BITS) + (value >> shift)]++;
    histogram->total++;
}

/* The least value that this fraction of all do not exceed. There must be some. */
static inline uint64_t histogram_quantile(const struct histogram *histogram, double fraction)
{
    size_t bucket = 0;

    for (uint64_t seen = histogram->counts[0]; (double)seen < fraction * (double)histogram->total;)
        seen += histogram->counts[++bucket];
    size_t shift = MAX(bucket >> HISTOGRAM_PRECISION_BITS, 1) - 1;
    return (bucket - (shift << HISTOGRAM_PRECISION_BITS)) << shift;
}
