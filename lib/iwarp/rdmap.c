#include <iwarp/rdmap.h>

#define UNTAGGED(number) .known = true, .queue = (number)

const struct rdmap_form rdmap_forms[RDMAP_OPCODE_MASK + 1] = {
    [RDMAP_WRITE] = {.known = true, .tagged = true},
    [RDMAP_READ_REQUEST] = {UNTAGGED(RDMAP_QUEUE_REQUEST), .body_bytes = sizeof(struct wire_read_request)},
    [RDMAP_READ_RESPONSE] = {.known = true, .tagged = true},
    [RDMAP_SEND] = {UNTAGGED(RDMAP_QUEUE_SEND)},
    [RDMAP_SEND_INVALIDATE] = {UNTAGGED(RDMAP_QUEUE_SEND), .invalidates = true},
    [RDMAP_SEND_SOLICITED] = {UNTAGGED(RDMAP_QUEUE_SEND), .solicited = true},
    [RDMAP_SEND_SOLICITED_INVALIDATE] = {UNTAGGED(RDMAP_QUEUE_SEND), .solicited = true, .invalidates = true},
    [RDMAP_TERMINATE] = {UNTAGGED(RDMAP_QUEUE_TERMINATE)},
    [RDMAP_IMMEDIATE] = {UNTAGGED(RDMAP_QUEUE_SEND), .body_bytes = sizeof(struct wire_immediate)},
    [RDMAP_IMMEDIATE_SOLICITED] = {UNTAGGED(RDMAP_QUEUE_SEND), .solicited = true,
                                   .body_bytes = sizeof(struct wire_immediate)},
    [RDMAP_ATOMIC_REQUEST] = {UNTAGGED(RDMAP_QUEUE_REQUEST),
                              .body_bytes = sizeof(struct wire_atomic_request)},
    [RDMAP_ATOMIC_RESPONSE] = {UNTAGGED(RDMAP_QUEUE_ATOMIC_RESPONSE),
                               .body_bytes = sizeof(struct wire_atomic_response)},
    [RDMAP_SEND_IMMEDIATE] = {UNTAGGED(RDMAP_QUEUE_SEND), .weft_only = true},
    [RDMAP_SEND_SOLICITED_IMMEDIATE] = {UNTAGGED(RDMAP_QUEUE_SEND), .solicited = true, .weft_only = true},
};

uint64_t rdmap_atomic_apply(const struct rdmap_atomic *atomic, uint64_t original)
{
    uint64_t mask = atomic->data_mask;

    /* A set bit is the top of a field: add below the tops, then add the tops without carry. */
    if (atomic->operation == RDMAP_ATOMIC_FETCH_ADD)
        return ((original & ~mask) + (atomic->data & ~mask)) ^ ((original ^ atomic->data) & mask);
    if ((original ^ atomic->compare) & atomic->compare_mask)
        return original;
    return (original & ~mask) | (atomic->data & mask);
}

static bool is_read_request(struct span headers)
{
    return headers.length >= DDP_UNTAGGED_BYTES + sizeof(struct wire_read_request) &&
           !(headers.data[0] & DDP_FLAG_TAGGED) &&
           (headers.data[1] & RDMAP_OPCODE_MASK) == RDMAP_READ_REQUEST;
}

uint32_t rdmap_terminate_encode(struct wire_terminate *out, enum term_code code,
                                const struct rdmap_culprit *culprit)
{
    uint8_t kind = term_kind(code);
    bool names_segment = kind == TERM_KIND_PROTECTION || kind == TERM_KIND_OPERATION ||
                         kind == TERM_KIND_TAGGED || kind == TERM_KIND_UNTAGGED;

    *out = (struct wire_terminate){.cause = htobe16((uint16_t)code)};
    if (!names_segment || !culprit || !ddp_has_header(culprit->headers))
        return TERM_CONTROL_BYTES;

    uint32_t header_bytes = ddp_header_bytes(culprit->headers.data[0] & DDP_FLAG_TAGGED);
    out->flags = TERM_FLAG_LENGTH_VALID | TERM_FLAG_DDP_HEADER;
    if (kind == TERM_KIND_PROTECTION && is_read_request(culprit->headers)) {
        out->flags |= TERM_FLAG_RDMAP_HEADER;
        header_bytes += sizeof(struct wire_read_request);
    }
    out->segment_length = htobe16((uint16_t)culprit->length);
    memcpy(out->headers, culprit->headers.data, header_bytes);
    return (uint32_t)offsetof(struct wire_terminate, headers) + header_bytes;
}

struct rdmap_terminate rdmap_terminate_decode(const struct wire_terminate *message, uint32_t length)
{
    const uint32_t headers_at = offsetof(struct wire_terminate, headers);
    struct rdmap_terminate terminate = {.code = TERM_RDMAP_MALFORMED};

    if (length < TERM_CONTROL_BYTES)
        return terminate;
    terminate.code = (enum term_code)(TERM_PRESENT | be16toh(message->cause));
    terminate.has_header = (message->flags & TERM_FLAG_DDP_HEADER) && length > headers_at &&
                           ddp_has_header((struct span){message->headers, length - headers_at}) &&
                           ddp_decode(message->headers, &terminate.header) == TERM_NONE;
    return terminate;
}

const char *term_meaning(enum term_code code)
{
    switch (code) {
#define X(name, cause, meaning)                                                                              \
    case TERM_##name:                                                                                        \
        return meaning;
        TERM_CODES(X) /* NOLINT(bugprone-branch-clone): some causes differ only in their layer */
#undef X
    default:
        return "unknown cause";
    }
}
