/* A fuzzer's bytes, read as a script. Once they run out, everything reads as zero. */
#pragma once

#include <string.h>

#include <base/log.h>
#include <base/span.h>
#include <base/util.h>

/* Bounds the time that one input takes. */
#define SCRIPT_STEPS_MAX 100

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline struct span input_open(const uint8_t *data, size_t size)
{
    log_setup("fuzz", LOG_LEVEL_ERROR);
    return (struct span){data, (uint32_t)size};
}

static inline struct span input_bytes(struct span *input, uint32_t most)
{
    struct span taken = {input->data, MIN(most, input->length)};

    input->data += taken.length;
    input->length -= taken.length;
    return taken;
}

static inline uint32_t input_number(struct span *input, uint32_t bytes)
{
    struct span taken = input_bytes(input, bytes);
    uint32_t number = 0;

    memcpy(&number, taken.data, taken.length);
    return number;
}

static inline uint8_t input_byte(struct span *input)
{
    return (uint8_t)input_number(input, 1);
}

/* From a microsecond to some seconds. */
static inline uint64_t input_duration_ns(struct span *input)
{
    return NS_PER_US << input_byte(input) % 24;
}

/* Spoils something sound in a few places, which gets further into a parser than noise does. */
static inline void input_patch(struct span *input, void *object, size_t length)
{
    for (int count = input_byte(input) % 8 - 3; count > 0 && length > 0; count--) {
        size_t offset = input_byte(input) % length;
        uint8_t *place = (uint8_t *)object + offset;
        uint8_t how = input_byte(input);

        if (how & 0x80) {
            *place += (uint8_t)(how - 0xc0);
        } else {
            struct span bytes = input_bytes(input, MIN(1U << how % 4, length - offset));

            memcpy(place, bytes.data, bytes.length);
        }
    }
}
