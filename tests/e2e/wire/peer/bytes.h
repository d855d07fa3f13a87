/* Big-endian fields, taken one after another from a moving cursor. */
#pragma once

#include <stdint.h>

static inline void put(uint8_t **cursor, unsigned width_bytes, uint64_t value)
{
    while (width_bytes--)
        *(*cursor)++ = (uint8_t)(value >> (8 * width_bytes));
}

static inline uint64_t take(const uint8_t **cursor, unsigned width_bytes)
{
    uint64_t value = 0;

    while (width_bytes--)
        value = value << 8 | *(*cursor)++;
    return value;
}
