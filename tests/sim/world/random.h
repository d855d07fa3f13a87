/* SplitMix64: all of a simulation's chance comes from its seed. */
#pragma once

#include <string.h>

#include <base/util.h>

struct random {
    uint64_t state;
};

static inline uint64_t random_next(struct random *random)
{
    uint64_t value = random->state += UINT64_C(0x9e3779b97f4a7c15);

    value = (value ^ value >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ value >> 27) * UINT64_C(0x94d049bb133111eb);
    return value ^ value >> 31;
}

static inline uint64_t random_below(struct random *random, uint64_t limit)
{
    return random_next(random) % limit;
}

/* Both ends included. */
static inline uint64_t random_between(struct random *random, uint64_t least, uint64_t most)
{
    return least + random_below(random, most - least + 1);
}

/* From 0 to most, with each order of magnitude as likely as the next. */
static inline uint64_t random_scale(struct random *random, uint64_t most)
{
    uint64_t range = most >> random_below(random, 64 - __builtin_clzll(most | 1));

    return random_below(random, range + 1);
}

/* Never, if odds is 0. */
static inline bool random_one_in(struct random *random, uint32_t odds)
{
    return odds != 0 && random_below(random, odds) == 0;
}

static inline void random_fill(struct random *random, void *bytes, size_t length)
{
    uint64_t word;

    for (; length >= sizeof(word); bytes = (char *)bytes + sizeof(word), length -= sizeof(word)) {
        word = random_next(random);
        memcpy(bytes, &word, sizeof(word));
    }
    word = random_next(random);
    memcpy(bytes, &word, length);
}

#define RANDOM_PICK(random, ...)                                                                             \
    ((const uint64_t[]){__VA_ARGS__}[random_below(random, ARRAY_COUNT(((const uint64_t[]){__VA_ARGS__})))])
