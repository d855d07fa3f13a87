#include <crc/crc.h>

#include <isa-l/crc.h>
#include <string.h>

uint32_t crc32c_update(uint32_t crc, const void *data, size_t length)
{
    return crc32_iscsi((unsigned char *)data, (int)length, crc);
}

uint32_t crc32c_copy(uint32_t crc, void *restrict to, const void *restrict from, size_t length)
{
    memcpy(to, from, length);
    return crc32c_update(crc, to, length);
}

uint16_t checksum_sum(const void *data, size_t length)
{
    const uint8_t *bytes = data;
    uint64_t sum = 0;

    for (size_t at = 0; at < length; at += 2) {
        uint16_t word = 0;

        memcpy(&word, bytes + at, length - at > 1 ? 2 : 1);
        sum += word;
    }
    while (sum >> 16)
        sum = (sum & 0xffff) + (sum >> 16);
    return (uint16_t)sum;
}

void copy_payload(void *restrict to, const void *restrict from, size_t length)
{
    memcpy(to, from, length);
}
