#include "queue/work.h"

#include "memory/access.h"
#include "queue/cq.h"
#include "queue/scheduler.h"
#include "stream/stream.h"

/* Bounds what one queue pair, and one client, can take of a core's pool. */
#define OUTSTANDING_MAX    16384U
#define WORKS_PER_SEAT_MAX (1U << 18)
#define WORKS_SHARED_MAX   (1U << 20)
/* Past those, the rest of the pool still lets every queue pair keep this many going. */
#define WORKS_PER_QP_MIN 2U
#define PREFETCH_SLOTS   4U

/* Indexed by enum ibv_wr_opcode. */
static const struct operation {
    bool known;
    bool carries_data;
    uint8_t message, solicited_message;
    uint8_t completion;
} operations[] = {
    [IBV_WR_RDMA_WRITE] = {true, true, RDMAP_WRITE, RDMAP_WRITE, IBV_WC_RDMA_WRITE},
    [IBV_WR_RDMA_WRITE_WITH_IMM] = {true, true, RDMAP_WRITE, RDMAP_WRITE, IBV_WC_RDMA_WRITE},
    [IBV_WR_SEND] = {true, true, RDMAP_SEND, RDMAP_SEND_SOLICITED, IBV_WC_SEND},
    [IBV_WR_SEND_WITH_IMM] = {true, true, RDMAP_SEND_IMMEDIATE, RDMAP_SEND_SOLICITED_IMMEDIATE, IBV_WC_SEND},
    [IBV_WR_SEND_WITH_INV] = {true, true, RDMAP_SEND_INVALIDATE, RDMAP_SEND_SOLICITED_INVALIDATE,
                              IBV_WC_SEND},
    [IBV_WR_RDMA_READ] = {true, false, RDMAP_READ_REQUEST, RDMAP_READ_REQUEST, IBV_WC_RDMA_READ},
    [IBV_WR_ATOMIC_CMP_AND_SWP] = {true, false, RDMAP_ATOMIC_REQUEST, RDMAP_ATOMIC_REQUEST, IBV_WC_COMP_SWAP},
    [IBV_WR_ATOMIC_FETCH_AND_ADD] = {true, false, RDMAP_ATOMIC_REQUEST, RDMAP_ATOMIC_REQUEST,
                                     IBV_WC_FETCH_ADD},
    [IBV_WR_LOCAL_INV] = {true, false, MESSAGE_NONE, MESSAGE_NONE, IBV_WC_LOCAL_INV},
    [IBV_WR_BIND_MW] = {true, false, MESSAGE_NONE, MESSAGE_NONE, IBV_WC_BIND_MW},
};

static const struct operation *operation_of(uint8_t opcode)
{
    static const struct operation unknown = {.completion = IBV_WC_SEND};

    return opcode < ARRAY_COUNT(operations) ? &operations[opcode] : &unknown;
}

static bool may_allocate(const struct qp *qp, uint32_t held)
{
    if (LIKELY(qp->seat->works_in_use < WORKS_PER_SEAT_MAX && qp_core(qp)->works.in_use < WORKS_SHARED_MAX))
        return true;
    return held < WORKS_PER_QP_MIN;
}

struct work *work_allocate(struct qp *qp, uint32_t held)
{
    struct work *work = may_allocate(qp, held) ? pool_get(&qp_core(qp)->works) : NULL;

    if (!work)
        return NULL;
    qp->seat->works_in_use++;
    work->end_offset = NOT_DONE;
    work->length = work->progress = work->msn = 0;
    work->message = MESSAGE_NONE;
    work->status = IBV_WC_SUCCESS;
    return work;
}

void work_free(struct qp *qp, struct work *work)
{
    qp->seat->works_in_use--;
    pool_put(&qp_core(qp)->works, work);
}

/* The client may be changing the ring, so the compiler must not go back to it for what has been copied. */
static inline void copy_once(void *to, const void *from, size_t length)
{
    memcpy(to, from, length);
    __asm__ volatile("" : : "r"(to) : "memory");
}

static enum ibv_wc_status copy_inline(struct work *work, const struct abi_send *slot)
{
    const size_t first_line = CACHE_LINE_BYTES - offsetof(struct abi_send, body);

    if (work->header.count > ABI_INLINE_BYTES_MAX)
        return IBV_WC_LOC_LEN_ERR;
    work->length = work->header.count;
    copy_once(work->body.inline_data, slot->body.inline_data, first_line);
    if (work->length > first_line)
        copy_once(work->body.inline_data + first_line, slot->body.inline_data + first_line,
                  work->length - first_line);
    return IBV_WC_SUCCESS;
}

static enum ibv_wc_status copy_sges(struct work *work, const struct abi_send *slot)
{
    uint64_t length = 0;
    uint16_t kept = 0;

    if (work->header.count > ABI_SGE_MAX)
        return IBV_WC_LOC_QP_OP_ERR;
    for (uint32_t i = 0; i < work->header.count; i++) {
        copy_once(&work->body.sges[kept], &slot->body.sges[i], sizeof(struct abi_sge));
        length += work->body.sges[kept].length;
        if (work->body.sges[kept].length > 0)
            kept++;
    }
    work->header.count = kept;
    if (length > ABI_MESSAGE_BYTES_MAX)
        return IBV_WC_LOC_LEN_ERR;
    work->length = (uint32_t)length;
    return IBV_WC_SUCCESS;
}

static enum ibv_wc_status copy_body(struct work *work, const struct abi_send *slot,
                                    const struct operation *operation)
{
    if (operation->carries_data && (work->header.flags & IBV_SEND_INLINE))
        return copy_inline(work, slot);
    work->header.flags &= (uint8_t)~IBV_SEND_INLINE;
    if (operation->carries_data || work->message == RDMAP_READ_REQUEST)
        return copy_sges(work, slot);
    _Static_assert(sizeof(struct abi_atomic) == sizeof(struct abi_bind), "one copy serves both");
    copy_once(&work->body, &slot->body, sizeof(struct abi_atomic));
    if (work->message != RDMAP_ATOMIC_REQUEST)
        return IBV_WC_SUCCESS;
    work->length = sizeof(uint64_t);
    return work->body.atomic.result.length >= work->length ? IBV_WC_SUCCESS : IBV_WC_LOC_LEN_ERR;
}

/* No byte of a request leaves unless all of its keys are good. A short single SGE is checked as it is read.
 */
static bool keys_are_good(const struct qp *qp, const struct work *work)
{
    struct extents extents;

    if ((work->header.flags & IBV_SEND_INLINE) ||
        (!work_is_read(work) && work->header.count == 1 && work->length <= TCP_ROOM_MIN / 2))
        return true;
    return access_resolve_sges(qp, work->body.sges, 0, work->length,
                               work_is_read(work) ? IBV_ACCESS_LOCAL_WRITE : 0, &extents) == ACCESS_OK;
}

static enum ibv_wc_status copy_and_check(const struct qp *qp, struct work *work, const struct abi_send *slot)
{
    copy_once(&work->header, &slot->header, sizeof(work->header));
    const struct operation *operation = operation_of(work->header.opcode);

    if (!operation->known || (work->header.opcode == IBV_WR_SEND_WITH_IMM && !qp->pairing.active))
        return IBV_WC_LOC_QP_OP_ERR;
    work->message =
        work->header.flags & IBV_SEND_SOLICITED ? operation->solicited_message : operation->message;
    enum ibv_wc_status status = copy_body(work, slot, operation);
    if (status != IBV_WC_SUCCESS)
        return status;
    return keys_are_good(qp, work) ? IBV_WC_SUCCESS : IBV_WC_LOC_PROT_ERR;
}

/* RTR may send too: on an iWARP device, perftest's server returns credits from a queue pair that it leaves
 * there. */
static bool may_send(const struct qp *qp)
{
    if (qp->closing)
        return qp->send_taken != qp->close_at;
    return qp->state == IBV_QPS_RTS || qp->state == IBV_QPS_RTR;
}

struct work *work_take(struct qp *qp)
{
    if (UNLIKELY(!may_send(qp))) {
        qp->starved = false;
        return NULL;
    }
    qp->starved = !work_is_posted(qp, qp->send_taken);
    if (qp->starved || qp->outstanding_count >= MIN(qp->send_slots, OUTSTANDING_MAX))
        return NULL;
    struct work *work = work_allocate(qp, qp->outstanding_count);
    if (!work) {
        if (qp->stream)
            stream_retry_later(qp->stream);
        return NULL;
    }
    __builtin_prefetch(work_slot(qp, qp->send_taken + PREFETCH_SLOTS));
    work->number = qp->send_taken++;
    work->status = (uint8_t)copy_and_check(qp, work, work_slot(qp, work->number));
    STAILQ_INSERT_TAIL(&qp->outstanding, work, link);
    qp->outstanding_count++;
    qp->unsent = work;
    return work;
}

/* A queue pair whose completion is lost fails in its next turn, where nothing else is under way. */
static void add_completion(struct qp *qp, struct cq *cq, struct abi_completion *entry, bool solicited)
{
    entry->qp_tag = qp->tag;
    if (LIKELY(cq_add(qp_core(qp), cq, entry, solicited)) || qp->state == IBV_QPS_ERR)
        return;
    qp->lost_completion = true;
    scheduler_add(qp);
}

static void complete_send(struct qp *qp, uint32_t number, uint8_t opcode, uint32_t length, uint8_t status)
{
    struct abi_completion entry = {
        .work = number, .byte_len = length, .opcode = operation_of(opcode)->completion, .status = status};

    add_completion(qp, qp->send_cq, &entry, false);
}

static void drop_first(struct qp *qp)
{
    struct work *work = STAILQ_FIRST(&qp->outstanding);

    STAILQ_REMOVE_HEAD(&qp->outstanding, link);
    qp->outstanding_count--;
    if (work == qp->unsent)
        qp->unsent = NULL;
    work_free(qp, work);
}

void work_complete_done(struct qp *qp, const struct work *stop_at)
{
    uint64_t acked = tcp_acked_bytes(qp->stream->conn);
    struct work *work;

    while ((work = STAILQ_FIRST(&qp->outstanding)) && work != stop_at && work->end_offset <= acked &&
           work->status == IBV_WC_SUCCESS) {
        if (work->header.flags & IBV_SEND_SIGNALED)
            complete_send(qp, work->number, work->header.opcode, work->length, IBV_WC_SUCCESS);
        drop_first(qp);
    }
}

void work_retire(struct qp *qp)
{
    work_complete_done(qp, NULL);
    const struct work *work = STAILQ_FIRST(&qp->outstanding);
    if (UNLIKELY(work && work == qp->unsent && work->status != IBV_WC_SUCCESS)) {
        stream_terminate(qp->stream, TERM_RDMAP_LOCAL, NULL);
        qp_fail(qp);
        return;
    }
    qp_check_closed(qp);
}

void work_complete_receive(struct qp *qp, struct abi_completion *entry, bool solicited)
{
    entry->work = qp->receive.tag;
    qp->receive.taken = false;
    add_completion(qp, qp->receive_cq, entry, solicited);
}

static uint8_t flush_status(uint32_t own)
{
    return own == IBV_WC_SUCCESS ? IBV_WC_WR_FLUSH_ERR : (uint8_t)own;
}

static bool flush_send(struct qp *qp)
{
    const struct work *work = STAILQ_FIRST(&qp->outstanding);

    if (work) {
        complete_send(qp, work->number, work->header.opcode, 0, flush_status(work->status));
        drop_first(qp);
        return true;
    }
    if (!work_is_posted(qp, qp->send_taken))
        return false;
    uint8_t opcode;
    copy_once(&opcode, &work_slot(qp, qp->send_taken)->header.opcode, sizeof(opcode));
    complete_send(qp, qp->send_taken++, opcode, 0, IBV_WC_WR_FLUSH_ERR);
    return true;
}

static bool flush_receive(struct qp *qp)
{
    if (!qp->receive.taken && (qp->srq || !receive_ring_take(&qp->receive_ring, false, &qp->receive)))
        return false;
    work_complete_receive(
        qp, &(struct abi_completion){.opcode = IBV_WC_RECV, .status = flush_status(qp->receive.status)},
        false);
    return true;
}

void work_flush(struct qp *qp, uint32_t most)
{
    /* A receive that caused the failure is the first thing that a program should see. */
    if (qp->receive.taken && qp->receive.status != IBV_WC_SUCCESS)
        flush_receive(qp);
    while (most > 0 && (flush_send(qp) || flush_receive(qp)))
        most--;
    qp->starved = most > 0;
    if (!qp->starved)
        scheduler_add(qp);
}

void work_discard_all(struct qp *qp)
{
    while (!STAILQ_EMPTY(&qp->outstanding))
        drop_first(qp);
}
