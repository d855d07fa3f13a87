/* Work requests: taken from a send ring into private memory, checked there, and completed in order. */
#pragma once

#include <iwarp/rdmap.h>

#include "queue/qp.h"

/* The most payload that one look-up serves. */
#define RUN_BYTES_MAX (128U << 10)

/* A program's request, or a response that the peer is owed. */
struct work {
    STAILQ_ENTRY(work) link;
    STAILQ_ENTRY(work) read_link;
    uint64_t end_offset; /* the stream must be acknowledged this far; NOT_DONE before that is known */
    uint32_t number;
    uint32_t length;
    uint32_t progress; /* bytes framed; for a Read, bytes placed */
    uint32_t msn;
    uint8_t message; /* enum rdmap_opcode, or MESSAGE_NONE */
    uint8_t status;  /* enum ibv_wc_status */
    struct abi_send_header header;
    union abi_send_body body; /* without empty SGEs */
};

#define NOT_DONE     UINT64_MAX
#define MESSAGE_NONE UINT8_MAX

static inline const struct abi_send *work_slot(const struct qp *qp, uint32_t number)
{
    return &qp->send_ring[number & (qp->send_slots - 1)];
}

static inline bool work_is_posted(const struct qp *qp, uint32_t number)
{
    return atomic_load_explicit(&work_slot(qp, number)->stamp, memory_order_acquire) == abi_stamp(number);
}

/* Whether the peer must answer it, so that it counts against ORD. */
static inline bool work_is_read(const struct work *work)
{
    return work->message == RDMAP_READ_REQUEST || work->message == RDMAP_ATOMIC_REQUEST;
}

/*
 * NULL when the core, or this client's share of it, has none left. held: how many of this kind the queue pair
 * has.
 */
struct work *work_allocate(struct qp *qp, uint32_t held);
void work_free(struct qp *qp, struct work *work);

/* Fills in work from the slot. Returns the status that it must fail with, if any. */
enum ibv_wc_status work_decode(const struct qp *qp, struct work *work, const struct abi_send *slot);
/* From any enum ibv_wr_opcode to its enum ibv_wc_opcode. */
uint8_t work_completion_opcode(uint8_t opcode);

/* Makes the next posted request qp->unsent, or returns NULL: qp->starved then says whether there was none. */
struct work *work_take(struct qp *qp);
/* Completes the requests that are done, up to stop_at if that is not NULL. */
void work_complete_done(struct qp *qp, const struct work *stop_at);
/*
 * The same for all, and then what follows: a request that failed locally fails the stream, and a close ends.
 */
void work_retire(struct qp *qp);
/* Completes up to most requests and receives of a queue pair in error. */
void work_flush(struct qp *qp, uint32_t most);
void work_discard_all(struct qp *qp);

/* Completes qp->receive. */
void work_complete_receive(struct qp *qp, struct abi_completion *entry, bool solicited);
