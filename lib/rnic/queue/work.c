/* Taking work from a send ring, within the share of the core's records that its client may have. */
#include "queue/work.h"

#include "stream/stream.h"

/* Bounds what one queue pair, and one client, can take of a core's pool. */
#define OUTSTANDING_MAX    16384U
#define WORKS_PER_SEAT_MAX (1U << 18)
#define WORKS_SHARED_MAX   (1U << 20)
/* Past those, the rest of the pool still lets every queue pair keep this many going. */
#define WORKS_PER_QP_MIN 2U
#define PREFETCH_SLOTS   4U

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

/*
 * RTR may send too: on an iWARP device, perftest's server returns credits from a queue pair that it leaves
 * there.
 */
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
    work->status = (uint8_t)work_decode(qp, work, work_slot(qp, work->number));
    STAILQ_INSERT_TAIL(&qp->outstanding, work, link);
    qp->outstanding_count++;
    qp->unsent = work;
    return work;
}
