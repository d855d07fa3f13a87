/* DDP and RDMAP for the scripted peer (RFC 5041 4, RFC 5040 4, RFC 7306 4 to 6). */
#include "bytes.h"
#include "peer.h"

#include <string.h>
#include <sys/param.h>

static enum queue queue_of(enum opcode opcode)
{
    switch (opcode) {
    case OP_READ_REQUEST:
    case OP_ATOMIC_REQUEST:
        return QUEUE_REQUEST;
    case OP_TERMINATE:
        return QUEUE_TERMINATE;
    case OP_ATOMIC_RESPONSE:
        return QUEUE_ATOMIC_RESPONSE;
    default:
        return QUEUE_SEND;
    }
}

struct segment tagged_message(enum opcode opcode, uint32_t stag, uint64_t to, const void *payload,
                              uint32_t length)
{
    return (struct segment){.opcode = opcode,
                            .tagged = true,
                            .last = true,
                            .ddp_version = 1,
                            .rdmap_version = 1,
                            .stag = stag,
                            .to = to,
                            .payload = payload,
                            .length = length};
}

struct segment untagged_message(struct peer *peer, enum opcode opcode, const void *payload, uint32_t length)
{
    struct segment message = tagged_message(opcode, 0, 0, payload, length);

    message.tagged = false;
    message.queue = queue_of(opcode);
    message.msn = ++peer->messages_out[message.queue];
    return message;
}

struct segment read_request_message(struct peer *peer, struct read_request request)
{
    uint8_t *cursor = peer->request;

    put(&cursor, 4, request.sink_stag);
    put(&cursor, 8, request.sink_to);
    put(&cursor, 4, request.length);
    put(&cursor, 4, request.source_stag);
    put(&cursor, 8, request.source_to);
    return untagged_message(peer, OP_READ_REQUEST, peer->request, READ_REQUEST_BYTES);
}

struct segment atomic_request_message(struct peer *peer, struct atomic_request request)
{
    uint8_t *cursor = peer->request;

    put(&cursor, 4, request.operation);
    put(&cursor, 4, request.id);
    put(&cursor, 4, request.stag);
    put(&cursor, 8, request.to);
    put(&cursor, 8, request.data);
    put(&cursor, 8, request.data_mask);
    put(&cursor, 8, request.compare);
    put(&cursor, 8, request.compare_mask);
    return untagged_message(peer, OP_ATOMIC_REQUEST, peer->request, ATOMIC_REQUEST_BYTES);
}

struct segment atomic_response_message(struct peer *peer, uint32_t id, uint64_t original)
{
    uint8_t *cursor = peer->request;

    put(&cursor, 4, id);
    put(&cursor, 8, original);
    return untagged_message(peer, OP_ATOMIC_RESPONSE, peer->request, ATOMIC_RESPONSE_BYTES);
}

size_t segment_encode(const struct segment *segment, uint8_t *ulpdu)
{
    uint8_t *cursor = ulpdu;

    put(&cursor, 1, segment->tagged << 7 | segment->last << 6 | segment->ddp_version);
    put(&cursor, 1, segment->rdmap_version << 6 | segment->opcode);
    put(&cursor, 4, segment->stag);
    if (segment->tagged) {
        put(&cursor, 8, segment->to);
    } else {
        put(&cursor, 4, segment->queue);
        put(&cursor, 4, segment->msn);
        put(&cursor, 4, segment->mo);
    }
    if (segment->length)
        memcpy(cursor, segment->payload, segment->length);
    return cursor - ulpdu + segment->length;
}

void peer_queue(struct peer *peer, struct segment message)
{
    static uint8_t ulpdu[ULPDU_BYTES_MAX];
    uint32_t room = peer->mulpdu_bytes - (message.tagged ? TAGGED_HEADER_BYTES : UNTAGGED_HEADER_BYTES);

    for (; message.length > room; message.length -= room) {
        struct segment part = message;

        part.last = false;
        part.length = room;
        peer_queue_fpdu(peer, ulpdu, segment_encode(&part, ulpdu));
        message.payload += room;
        message.to += room;
        message.mo += room;
    }
    peer_queue_fpdu(peer, ulpdu, segment_encode(&message, ulpdu));
}

void peer_send(struct peer *peer, struct segment message)
{
    peer_queue(peer, message);
    peer_flush(peer);
}

static void take_untagged_fields(struct peer *peer, const uint8_t **cursor, struct segment *segment)
{
    bool invalidates =
        segment->opcode == OP_SEND_INVALIDATE || segment->opcode == OP_SEND_SOLICITED_INVALIDATE;

    segment->queue = take(cursor, 4);
    segment->msn = take(cursor, 4);
    segment->mo = take(cursor, 4);
    must(invalidates || !segment->stag, "opcode %u names STag %#x", segment->opcode, segment->stag);
    must_eq(segment->queue, queue_of(segment->opcode));
    must_eq(segment->msn, peer->messages_in[segment->queue] + 1);
    peer->messages_in[segment->queue] += segment->last;
}

struct segment peer_read_segment(struct peer *peer)
{
    uint32_t length = peer_read_fpdu(peer);
    const uint8_t *cursor = peer->ulpdu;
    uint8_t ddp = take(&cursor, 1), rdmap = take(&cursor, 1);
    struct segment segment = {.tagged = ddp & 0x80, .last = ddp & 0x40, .opcode = rdmap & 0x0f};

    must(length >= (segment.tagged ? TAGGED_HEADER_BYTES : UNTAGGED_HEADER_BYTES), "%u-byte ULPDU", length);
    /* Version 1 of each, with the reserved bits clear. */
    must_eq(ddp & 0x3f, 0x01);
    must_eq(rdmap & 0xf0, 0x40);
    must_eq(segment.tagged, segment.opcode == OP_WRITE || segment.opcode == OP_READ_RESPONSE);
    segment.stag = take(&cursor, 4);
    if (segment.tagged)
        segment.to = take(&cursor, 8);
    else
        take_untagged_fields(peer, &cursor, &segment);
    segment.payload = cursor;
    segment.length = length - (cursor - peer->ulpdu);
    return segment;
}

struct segment peer_expect(struct peer *peer, enum opcode opcode, void *buffer, size_t capacity)
{
    struct segment part = peer_read_segment(peer), message = part;

    message.payload = buffer;
    for (message.length = 0;; part = peer_read_segment(peer)) {
        must(part.opcode == opcode || part.opcode != OP_TERMINATE, "Terminate %02x%02x came, not opcode %d",
             part.payload[0], part.payload[1], opcode);
        must_eq(part.opcode, opcode);
        must_eq(part.stag, message.stag);
        must_eq(part.tagged ? part.to - message.to : part.mo, message.length);
        must(part.length <= capacity - message.length, "the message is longer than %zu bytes", capacity);
        if (part.length)
            memcpy((uint8_t *)buffer + message.length, part.payload, part.length);
        message.length += part.length;
        if (part.last)
            return message;
    }
}

static const uint8_t *expect_body(struct peer *peer, enum opcode opcode, uint32_t length)
{
    static uint8_t body[ATOMIC_REQUEST_BYTES];

    must_eq(peer_expect(peer, opcode, body, sizeof(body)).length, length);
    return body;
}

struct read_request peer_expect_read_request(struct peer *peer)
{
    const uint8_t *cursor = expect_body(peer, OP_READ_REQUEST, READ_REQUEST_BYTES);
    struct read_request request;

    request.sink_stag = take(&cursor, 4);
    request.sink_to = take(&cursor, 8);
    request.length = take(&cursor, 4);
    request.source_stag = take(&cursor, 4);
    request.source_to = take(&cursor, 8);
    return request;
}

struct atomic_request peer_expect_atomic_request(struct peer *peer)
{
    const uint8_t *cursor = expect_body(peer, OP_ATOMIC_REQUEST, ATOMIC_REQUEST_BYTES);
    struct atomic_request request;

    request.operation = take(&cursor, 4);
    request.id = take(&cursor, 4);
    request.stag = take(&cursor, 4);
    request.to = take(&cursor, 8);
    request.data = take(&cursor, 8);
    request.data_mask = take(&cursor, 8);
    request.compare = take(&cursor, 8);
    request.compare_mask = take(&cursor, 8);
    return request;
}

uint64_t peer_expect_atomic_response(struct peer *peer, uint32_t id)
{
    const uint8_t *cursor = expect_body(peer, OP_ATOMIC_RESPONSE, ATOMIC_RESPONSE_BYTES);

    must_eq(take(&cursor, 4), id);
    return take(&cursor, 8);
}

struct terminate peer_expect_terminate(struct peer *peer)
{
    static uint8_t body[4 + 2 + UNTAGGED_HEADER_BYTES + READ_REQUEST_BYTES];
    uint32_t length = peer_expect(peer, OP_TERMINATE, body, sizeof(body)).length;
    const uint8_t *cursor = body;
    struct terminate terminate = {.cause = take(&cursor, 2)};
    uint16_t flags = take(&cursor, 2);

    must_eq(flags & 0x1fff, 0);
    terminate.has_length = flags & 0x8000;
    terminate.has_ddp = flags & 0x4000;
    terminate.has_rdmap = flags & 0x2000;
    if (terminate.has_ddp) {
        terminate.segment_bytes = take(&cursor, 2);
        terminate.headers_bytes = *cursor & 0x80 ? TAGGED_HEADER_BYTES : UNTAGGED_HEADER_BYTES;
    }
    terminate.headers = cursor;
    terminate.headers_bytes += terminate.has_rdmap ? READ_REQUEST_BYTES : 0;
    must_eq(length, cursor - body + terminate.headers_bytes);
    return terminate;
}
