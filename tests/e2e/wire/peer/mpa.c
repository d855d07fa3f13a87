/* MPA for the scripted peer: start-up frames (RFC 5044 7.1, RFC 6581 6 and 9) and FPDUs (RFC 5044 4). */
#include "bytes.h"
#include "peer.h"

#include <endian.h>
#include <string.h>
#include <sys/param.h>

#define KEY_BYTES       16
#define MARKER_INTERVAL 512
#define FPDU_BYTES_MAX  (ULPDU_BYTES_MAX + 1024)

/* An FPDU as it is on the wire, markers included. */
struct fpdu {
    uint8_t bytes[FPDU_BYTES_MAX];
    size_t count;
    size_t length_field_at; /* 4 behind a leading marker */
};

uint32_t peer_crc32c(const uint8_t *bytes, size_t count)
{
    uint32_t crc = UINT32_MAX;

    while (count--) {
        crc ^= *bytes++;
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (0x82f63b78 & -(crc & 1));
    }
    return ~crc;
}

static const char *startup_key(bool is_reply)
{
    return is_reply ? "MPA ID Rep Frame" : "MPA ID Req Frame";
}

void peer_queue_startup(struct peer *peer, bool is_reply, const struct startup *frame)
{
    uint8_t bytes[STARTUP_BYTES_MAX + 4];
    uint8_t *cursor = mempcpy(bytes, startup_key(is_reply), KEY_BYTES);

    put(&cursor, 1, frame->markers << 7 | frame->crc << 6 | frame->reject << 5 | frame->enhanced << 4);
    put(&cursor, 1, frame->revision);
    put(&cursor, 2, frame->private_bytes + (frame->enhanced ? 4 : 0));
    if (frame->enhanced) {
        put(&cursor, 2, frame->peer_to_peer << 15 | !!(frame->rtr & RTR_SEND) << 14 | frame->ird);
        put(&cursor, 2, !!(frame->rtr & RTR_WRITE) << 15 | !!(frame->rtr & RTR_READ) << 14 | frame->ord);
    }
    cursor = mempcpy(cursor, frame->private_data, frame->private_bytes);
    peer_queue_bytes(peer, bytes, cursor - bytes);
}

static void read_enhanced_words(struct peer *peer, struct startup *frame)
{
    uint8_t bytes[4];
    const uint8_t *cursor = bytes;

    must_eq(frame->revision, 2);
    must(frame->private_bytes >= sizeof(bytes), "no room for the enhanced words");
    peer_read(peer, bytes, sizeof(bytes));
    frame->private_bytes -= sizeof(bytes);

    uint16_t first = take(&cursor, 2), second = take(&cursor, 2);

    frame->peer_to_peer = first & 0x8000;
    frame->rtr = (first & 0x4000 ? RTR_SEND : 0) | (second & 0x8000 ? RTR_WRITE : 0) |
                 (second & 0x4000 ? RTR_READ : 0);
    frame->ird = first & 0x3fff;
    frame->ord = second & 0x3fff;
    must(frame->peer_to_peer || !frame->rtr, "an RTR is offered without peer-to-peer start");
}

struct startup peer_read_startup(struct peer *peer, bool is_reply)
{
    uint8_t bytes[KEY_BYTES + 4];
    const uint8_t *cursor = bytes + KEY_BYTES;

    peer_read(peer, bytes, sizeof(bytes));
    must(!memcmp(bytes, startup_key(is_reply), KEY_BYTES), "the key is %.16s", bytes);

    uint8_t flags = take(&cursor, 1);
    struct startup frame = {
        .markers = flags & 0x80, .crc = flags & 0x40, .reject = flags & 0x20, .enhanced = flags & 0x10};

    frame.revision = take(&cursor, 1);
    frame.private_bytes = take(&cursor, 2);
    must_eq(flags & 0x0f, 0);
    must(is_reply || !frame.reject, "a Request has the reject flag");
    must(frame.private_bytes <= sizeof(frame.private_data), "%u private bytes", frame.private_bytes);
    if (frame.enhanced)
        read_enhanced_words(peer, &frame);
    peer_read(peer, frame.private_data, frame.private_bytes);
    return frame;
}

void peer_agree(struct peer *peer, const struct startup *sent, const struct startup *received)
{
    peer->crc = sent->crc || received->crc;
    peer->markers_in = sent->markers;
    peer->markers_out = received->markers;
}

static size_t pad_bytes(size_t ulpdu_bytes)
{
    return -(2 + ulpdu_bytes) & 3;
}

static uint32_t marker_pointer(struct fpdu *fpdu)
{
    if (fpdu->count)
        return fpdu->count - fpdu->length_field_at;
    fpdu->length_field_at = 4;
    return 0;
}

static void append(struct peer *peer, struct fpdu *fpdu, const uint8_t *bytes, size_t count)
{
    while (count--) {
        if (peer->markers_out && (peer->bytes_out + fpdu->count) % MARKER_INTERVAL == 0) {
            uint8_t *cursor = fpdu->bytes + fpdu->count;

            put(&cursor, 4, marker_pointer(fpdu));
            fpdu->count += 4;
        }
        fpdu->bytes[fpdu->count++] = *bytes++;
    }
}

void peer_queue_fpdu(struct peer *peer, const uint8_t *ulpdu, size_t length)
{
    static struct fpdu fpdu;
    static const uint8_t zeros[3 + 4];

    fpdu.count = fpdu.length_field_at = 0;
    append(peer, &fpdu, (uint8_t[]){length >> 8, length}, 2);
    append(peer, &fpdu, ulpdu, length);
    append(peer, &fpdu, zeros, pad_bytes(length) + 4);

    /* With CRC off the field must not be checked, so it is made wrong. */
    uint32_t crc = htole32(peer_crc32c(fpdu.bytes, fpdu.count - 4) + !peer->crc);

    memcpy(fpdu.bytes + fpdu.count - 4, &crc, 4);
    peer_queue_bytes(peer, fpdu.bytes, fpdu.count);
    peer->bytes_out += fpdu.count;
    peer->fpdus++;
}

static void read_marker(struct peer *peer, struct fpdu *fpdu)
{
    const uint8_t *cursor = fpdu->bytes + fpdu->count;

    peer_read(peer, fpdu->bytes + fpdu->count, 4);

    uint32_t marker = take(&cursor, 4);

    must_eq(marker, marker_pointer(fpdu));
    fpdu->count += 4;
}

static void extract(struct peer *peer, struct fpdu *fpdu, uint8_t *bytes, size_t count)
{
    while (count) {
        if (peer->markers_in && (peer->bytes_in + fpdu->count) % MARKER_INTERVAL == 0)
            read_marker(peer, fpdu);

        size_t until_marker = MARKER_INTERVAL - (peer->bytes_in + fpdu->count) % MARKER_INTERVAL;
        size_t run = peer->markers_in ? MIN(count, until_marker) : count;

        peer_read(peer, fpdu->bytes + fpdu->count, run);
        bytes = mempcpy(bytes, fpdu->bytes + fpdu->count, run);
        fpdu->count += run;
        count -= run;
    }
}

uint32_t peer_read_fpdu(struct peer *peer)
{
    static struct fpdu fpdu;
    uint8_t length_field[2] = {0}, pad[3] = {0};
    uint32_t crc = 0;

    fpdu.count = fpdu.length_field_at = 0;
    extract(peer, &fpdu, length_field, sizeof(length_field));

    uint32_t length = length_field[0] << 8 | length_field[1];

    extract(peer, &fpdu, peer->ulpdu, length);
    extract(peer, &fpdu, pad, pad_bytes(length));
    extract(peer, &fpdu, (uint8_t *)&crc, sizeof(crc));
    must_eq(pad[0] | pad[1] | pad[2], 0);
    if (peer->crc)
        must_eq(le32toh(crc), peer_crc32c(fpdu.bytes, fpdu.count - 4));
    peer->bytes_in += fpdu.count;
    peer->fpdus++;
    peer->longest_fpdu_bytes = MAX(peer->longest_fpdu_bytes, fpdu.count);
    return length;
}
