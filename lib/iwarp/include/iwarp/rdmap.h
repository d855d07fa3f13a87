/* RDMAP's messages (RFC 5040), with atomics and immediate data (RFC 7306). */
#pragma once

#include <iwarp/ddp.h>

/* What an opcode implies. */
struct rdmap_form {
    bool known;
    bool tagged;
    bool solicited;
    bool invalidates;
    bool weft_only;
    uint8_t queue;
    uint8_t body_bytes; /* not 0: one segment of exactly this payload, which RDMAP reads itself */
};

extern const struct rdmap_form rdmap_forms[RDMAP_OPCODE_MASK + 1];

static inline enum rdmap_opcode rdmap_opcode(const struct ddp_header *header)
{
    return (enum rdmap_opcode)(header->ulp_control & RDMAP_OPCODE_MASK);
}

/* The header of a message's only segment, less its STag, offset or MSN. */
static inline struct ddp_header rdmap_header(enum rdmap_opcode opcode)
{
    return (struct ddp_header){
        .tagged = rdmap_forms[opcode].tagged,
        .last = true,
        .ulp_control = (uint8_t)(RDMAP_VERSION | opcode),
        .qn = rdmap_forms[opcode].queue,
    };
}

/* All that can be checked of a segment without knowing the stream's state. */
static inline enum term_code rdmap_check(const struct ddp_header *header, uint32_t payload_length,
                                         bool weft_peer)
{
    const struct rdmap_form *form = &rdmap_forms[rdmap_opcode(header)];

    if (header->qn >= RDMAP_QUEUE_COUNT)
        return TERM_DDP_INVALID_QN;
    if ((header->ulp_control & RDMAP_VERSION_MASK) != RDMAP_VERSION)
        return TERM_RDMAP_VERSION;
    if (!form->known || form->tagged != header->tagged || form->queue != header->qn ||
        (form->weft_only && !weft_peer))
        return TERM_RDMAP_OPCODE;
    if (form->body_bytes == 0 || (payload_length == form->body_bytes && header->last))
        return TERM_NONE;
    return payload_length > form->body_bytes ? TERM_DDP_TOO_LONG : TERM_RDMAP_MALFORMED;
}

struct rdmap_atomic {
    uint32_t operation;
    uint64_t data, data_mask;
    uint64_t compare, compare_mask;
};

/* RFC 7306 5.1: what the operation leaves in memory. */
uint64_t rdmap_atomic_apply(const struct rdmap_atomic *atomic, uint64_t original);

/* The segment that a Terminate is about. */
struct rdmap_culprit {
    uint32_t length;     /* of the whole DDP segment */
    struct span headers; /* its start: the DDP header, and the body too of a Read Request; may be empty */
};

/* Includes the headers that RFC 5040 4.8 wants for this code. Returns the payload's length. */
uint32_t rdmap_terminate_encode(struct wire_terminate *out, enum term_code code,
                                const struct rdmap_culprit *culprit);

struct rdmap_terminate {
    enum term_code code;
    bool has_header;
    struct ddp_header header;
};

/* Takes any bytes: a peer that has given up need not be well-formed. */
struct rdmap_terminate rdmap_terminate_decode(const struct wire_terminate *message, uint32_t length);
