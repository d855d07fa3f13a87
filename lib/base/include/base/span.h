/* Bytes that somebody else owns. */
#pragma once

#include <stdint.h>

struct span {
    const uint8_t *data;
    uint32_t length;
};
