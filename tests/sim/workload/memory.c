/* A program's memory, and the copy of what it ought to hold. */
#include <inttypes.h>

#include "workload.h"

#define REGION_FIRST_BYTE 40U /* so that no region starts on a page */

void memory_open(struct program *program)
{
    struct random *random = program->workload->random;

    program->memory = memory_create(program->memory_bytes + CLIENT_PAGE_BYTES);
    program->expected = allocate(program->memory.length);
    random_fill(random, program->expected, program->memory.length);
    memcpy(program->memory.bytes, program->expected, program->memory.length);

    uint64_t pages = howmany(program->memory_bytes, CLIENT_PAGE_BYTES);
    uint64_t first_page = random_below(random, pages);
    const struct abi_range direct[REGION_COUNT] = {
        [REGION_DIRECT] = {0, pages * CLIENT_PAGE_BYTES},
        [REGION_MIXED] = {first_page * CLIENT_PAGE_BYTES,
                          random_between(random, 1, pages - first_page) * CLIENT_PAGE_BYTES},
    };
    const struct abi_range range = {REGION_FIRST_BYTE, program->memory_bytes - REGION_FIRST_BYTE};

    for (enum region_kind kind = 0; kind < REGION_COUNT; kind++) {
        struct region *region = &program->regions[kind];

        region->base = random_scale(random, UINT64_C(1) << 50) * CLIENT_PAGE_BYTES;
        region->key = client_register(program->client, &program->memory, range, direct[kind],
                                      region->base + range.address,
                                      kind == REGION_READ_ONLY ? IBV_ACCESS_REMOTE_READ : ACCESS_ALL);
    }
}

struct buffer buffer_scatter(struct program *program, uint64_t area, uint32_t length)
{
    struct random *random = program->workload->random;
    struct buffer buffer = {.count = RANDOM_PICK(random, 1, 1, 1, 2, 3, ABI_SGE_MAX)};

    if (length == 0 && random_one_in(random, 2))
        buffer.count = 0;
    for (uint32_t i = 0; i < buffer.count; i++) {
        uint32_t pieces_left = buffer.count - i;
        uint32_t piece = pieces_left == 1 ? length : random_between(random, 0, 2 * length / pieces_left);

        area += random_below(random, SGE_GAP_BYTES);
        buffer.pieces[i] = (struct abi_range){area, piece};
        area += piece;
        length -= piece;
    }
    return buffer;
}

void buffer_to_sges(struct program *program, const struct buffer *buffer, struct abi_sge *sges)
{
    for (uint32_t i = 0; i < buffer->count; i++) {
        const struct region *region =
            &program->regions[random_below(program->workload->random, REGION_READ_ONLY)];

        sges[i] =
            (struct abi_sge){region->base + buffer->pieces[i].address, buffer->pieces[i].length, region->key};
    }
}

void buffer_write(struct program *program, const struct buffer *buffer, const uint8_t *data)
{
    for (const struct abi_range *piece = buffer->pieces; piece < buffer->pieces + buffer->count; piece++) {
        uint8_t *expected = program->expected + piece->address;

        memory_compare(program, piece->address, expected, piece->length);
        if (data) {
            memcpy(expected, data, piece->length);
            data += piece->length;
        } else {
            memset(expected, (int)random_next(program->workload->random), piece->length);
        }
        memcpy(program->memory.bytes + piece->address, expected, piece->length);
    }
}

void buffer_expect(struct program *program, const struct buffer *buffer, const uint8_t *data, uint32_t length)
{
    for (const struct abi_range *piece = buffer->pieces; length > 0; piece++) {
        uint32_t part = MIN(length, piece->length);

        memory_compare(program, piece->address, data, part);
        memcpy(program->expected + piece->address, data, part);
        data += part;
        length -= part;
    }
}

void buffer_forgive(struct program *program, const struct buffer *buffer)
{
    for (const struct abi_range *piece = buffer->pieces; piece < buffer->pieces + buffer->count; piece++)
        memcpy(program->expected + piece->address, program->memory.bytes + piece->address, piece->length);
}

void memory_compare(const struct program *program, uint64_t offset, const uint8_t *data, uint64_t length)
{
    const uint8_t *found = program->memory.bytes + offset;
    uint64_t at = 0;

    if (memcmp(found, data, length) == 0)
        return;
    while (found[at] == data[at])
        at++;
    world_fail(program->workload->world,
               "program %u: wrong byte %" PRIu64 " of the %" PRIu64 " at offset %" PRIu64
               ": 0x%02x, not 0x%02x",
               program->index, at, length, offset, found[at], data[at]);
}
