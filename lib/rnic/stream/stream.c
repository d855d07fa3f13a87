/* A stream's life, and the ways that it ends. */
#include "stream/stream.h"

#include <stdlib.h>

#include "connect/cm.h"
#include "memory/porter.h"
#include "queue/scheduler.h"
#include "queue/work.h"
#include "stream/receive.h"
#include "stream/startup.h"

#define CLOSING_STALL_NS NS_PER_S /* a disconnect stops waiting for work that makes no progress */
#define LINGER_NS        (30 * NS_PER_S)
#define IGNORING_NS      NS_PER_S /* time for our FIN to reach a peer that is still sending */
/* Two ends that close at once may each ignore the other, holding frames. An acknowledgement starts this anew.
 */
#define STANDOFF_NS (3 * NS_PER_S)

/* How soon to try again after a shortage that no event announces the end of. */
#define RETRY_NS     (200 * NS_PER_US)
#define RETRY_NS_MAX (100 * NS_PER_MS)

static void on_phase_timer(struct timer *timer)
{
    struct stream *stream = CONTAINER_OF(timer, struct stream, phase_timer);
    struct qp *qp = stream->qp;

    if (stream->phase == STREAM_LINGERING) {
        stream_abort(stream, ETIMEDOUT);
    } else if (qp && qp->closing) {
        stream_close(stream);
        qp_fail(qp);
    } else {
        startup_on_timer(stream);
    }
}

static void continue_lingering(struct stream *stream);

static void on_retry_timer(struct timer *timer)
{
    struct stream *stream = CONTAINER_OF(timer, struct stream, retry_timer);

    if (stream->phase == STREAM_LINGERING) {
        continue_lingering(stream);
        return;
    }
    tcp_resume(stream->conn);
    scheduler_add(stream->qp);
}

/* Retries are outside the scheduler's budget, so a stream that stays stuck makes ever fewer. */
void stream_retry_later(struct stream *stream)
{
    struct rnic_core *core = stream->core;
    uint32_t position = stream->in.offset + stream->out.offset;

    if (stream->stuck_ns == 0 || position != stream->stuck_at) {
        stream->stuck_at = position;
        stream->stuck_ns = core->now_ns;
    }
    if (!timer_running(&stream->retry_timer))
        core_start_timer(core, &stream->retry_timer,
                         MIN(RETRY_NS + (core->now_ns - stream->stuck_ns) / 4, RETRY_NS_MAX));
}

struct stream *stream_create(struct rnic_core *core, enum stream_phase phase)
{
    struct stream *stream = pool_get(&core->streams);

    if (!stream)
        return NULL;
    *stream = (struct stream){
        .core = core,
        .phase = STREAM_DEAD,
        .run_bytes = RUN_BYTES_MAX,
        .phase_timer.fire = on_phase_timer,
        .wait_timer.fire = receive_on_wait_timer,
        .retry_timer.fire = on_retry_timer,
    };
    STAILQ_INIT(&stream->reads);
    STAILQ_INIT(&stream->responses);
    for (uint32_t queue = 0; queue < RDMAP_QUEUE_COUNT; queue++)
        stream->out_msn[queue] = stream->in_queues[queue].msn = core->rnic->config.first_msn;
    LIST_INSERT_HEAD(&core->live_streams, stream, link);
    stream_set_phase(stream, phase);
    return stream;
}

static struct stream_queue *queue_for(struct rnic_core *core, enum stream_phase phase)
{
    if (phase == STREAM_AWAITS_REQUEST)
        return &core->greeting;
    return phase == STREAM_ARRIVED ? &core->arrivals : NULL;
}

static bool is_unaccepted(enum stream_phase phase)
{
    return phase >= STREAM_AWAITS_REQUEST && phase <= STREAM_OFFERED;
}

void stream_set_phase(struct stream *stream, enum stream_phase phase)
{
    struct rnic_core *core = stream->core;
    struct stream_queue *from = queue_for(core, stream->phase);
    struct stream_queue *to = queue_for(core, phase);

    if (from)
        TAILQ_REMOVE(from, stream, queue_link);
    if (to)
        TAILQ_INSERT_TAIL(to, stream, queue_link);
    atomic_fetch_add(&core->rnic->unaccepted,
                     (uint32_t)(is_unaccepted(phase) - is_unaccepted(stream->phase)));
    core->running_streams += (uint32_t)((phase == STREAM_RUNNING) - (stream->phase == STREAM_RUNNING));
    stream->phase = phase;
}

static void part_from_qp(struct stream *stream)
{
    struct qp *qp = stream->qp;
    struct work *response;

    while ((response = STAILQ_FIRST(&stream->responses))) {
        STAILQ_REMOVE_HEAD(&stream->responses, link);
        work_free(qp, response);
    }
    if (stream->awaits_receive)
        scheduler_end_receive_wait(qp);
    qp->stream = NULL;
    stream->qp = NULL;
}

/* error is for an id that never saw the connection established. */
static void disown(struct stream *stream, int error, enum stream_phase next)
{
    struct timer_wheel *timers = stream->core->timers;

    if (stream->phase < STREAM_RUNNING)
        stream->core->counters.startup_failures++;
    if (stream->id)
        cm_on_ended(stream->id, error, NULL);
    if (stream->qp)
        part_from_qp(stream);
    receive_drop_spill(stream);
    errand_release(&stream->read_errand);
    errand_release(&stream->write_errand);
    startup_free(stream);
    timer_stop(timers, &stream->phase_timer);
    timer_stop(timers, &stream->wait_timer);
    timer_stop(timers, &stream->retry_timer);
    stream_set_phase(stream, next);
}

void stream_abort(struct stream *stream, int error)
{
    if (stream->phase == STREAM_DEAD)
        return;
    disown(stream, error, STREAM_DEAD);
    if (stream->conn)
        tcp_abort(stream->conn);
    stream->conn = NULL;
    LIST_REMOVE(stream, link);
    LIST_INSERT_HEAD(&stream->core->dead_streams, stream, link);
}

static void linger_at_most(struct stream *stream, uint64_t limit_ns)
{
    if (stream->phase_timer.deadline_ns > stream->core->now_ns + limit_ns)
        core_start_timer(stream->core, &stream->phase_timer, limit_ns);
}

static void continue_lingering(struct stream *stream)
{
    if (stream->ignoring)
        linger_at_most(stream, STANDOFF_NS);
    if (!stream_flush_outbox(stream))
        return;
    if (!stream->fin_queued)
        tcp_close(stream->conn);
    stream->fin_queued = true;
    if (!stream->ignoring || tcp_acked_bytes(stream->conn) < tcp_committed_bytes(stream->conn))
        return;
    if (stream->explained)
        tcp_resume(stream->conn);
    else
        linger_at_most(stream, IGNORING_NS);
}

/* An acknowledgement tells a Weft peer that its work was placed, so none is given until the peer knows
 * better. */
static uint32_t ignore(struct stream *stream, uint32_t length)
{
    stream->ignoring = !stream->explained || stream->outbox ||
                       tcp_acked_bytes(stream->conn) < tcp_committed_bytes(stream->conn);
    if (!stream->ignoring)
        return length;
    continue_lingering(stream);
    return 0;
}

void stream_close(struct stream *stream)
{
    if (stream->phase >= STREAM_LINGERING)
        return;
    /* A close in mid start-up would read as a refusal of revision 2, and be tried again. */
    if (is_unaccepted(stream->phase) && stream->phase != STREAM_AWAITS_REQUEST && !stream->explained) {
        startup_reject(stream, (struct span){0});
        return;
    }
    if (stream->phase < STREAM_RUNNING && !stream->explained) {
        stream_abort(stream, ECONNABORTED);
        return;
    }
    stream->ignoring = stream->explained || stream->awaits_receive;
    disown(stream, ECONNABORTED, STREAM_LINGERING);
    core_start_timer(stream->core, &stream->phase_timer, LINGER_NS);
    continue_lingering(stream);
}

void stream_terminate(struct stream *stream, enum term_code code, const struct rdmap_culprit *culprit)
{
    struct wire_terminate body;
    uint32_t length = rdmap_terminate_encode(&body, code, culprit);

    if (stream->phase != STREAM_RUNNING) {
        stream_abort(stream, ECONNABORTED);
        return;
    }
    stream->core->counters.terminates_out++;
    stream->explained = true;
    if (stream_say_message(stream, rdmap_header(RDMAP_TERMINATE), &body, length))
        stream_close(stream);
}

void stream_lose(struct stream *stream, int error)
{
    struct qp *qp = stream->qp;
    bool was_running = stream->phase == STREAM_RUNNING;

    stream_abort(stream, error);
    if (!qp)
        return;
    struct work *oldest = STAILQ_FIRST(&qp->outstanding);
    if (oldest && (error == ETIMEDOUT || qp->pairing.active))
        oldest->status = IBV_WC_RETRY_EXC_ERR;
    if (qp->pairing.active && !was_running)
        pairing_on_unconnected(qp, true);
    else if (qp->pairing.active || (was_running && error != ECONNRESET))
        qp_fail_loudly(qp, IBV_EVENT_QP_FATAL);
    else
        qp_fail(qp);
}

void stream_start_closing(struct stream *stream)
{
    core_start_timer(stream->core, &stream->phase_timer, CLOSING_STALL_NS);
}

void stream_free_dead(struct rnic_core *core)
{
    for (struct stream *stream = LIST_FIRST(&core->dead_streams), *next; stream; stream = next) {
        next = LIST_NEXT(stream, link);
        free(stream->outbox);
        pool_put(&core->streams, stream);
    }
    LIST_INIT(&core->dead_streams);
}

void stream_forget_all(struct rnic_core *core)
{
    struct stream *stream;

    while ((stream = LIST_FIRST(&core->live_streams))) {
        stream->conn = NULL; /* it goes with its stack, in silence */
        stream_abort(stream, ECONNABORTED);
    }
    stream_free_dead(core);
}

uint32_t stream_on_received(void *owner, const struct span *spans, uint32_t count)
{
    struct stream *stream = owner;

    if (LIKELY(stream->phase == STREAM_RUNNING)) {
        stream->delivering = true;
        uint32_t taken = receive_fpdus(stream, spans, count);
        stream->delivering = false;
        /* Last words wait until they can acknowledge the good FPDUs before them, lest the peer blame those.
         */
        if (UNLIKELY(stream->phase == STREAM_LINGERING))
            core_start_timer(stream->core, &stream->retry_timer, 0);
        return taken;
    }
    if (stream->phase == STREAM_LINGERING)
        return ignore(stream, span_cursor(spans, count).left);
    return startup_receive(stream, spans, count);
}

void stream_on_prefetch(void *owner, bool is_near)
{
    const struct stream *stream = owner;

    if (!is_near)
        stream_prefetch(stream);
    else if (stream->qp)
        qp_prefetch(stream->qp);
}

void stream_on_acked(void *owner)
{
    struct stream *stream = owner;
    struct qp *qp = stream->qp;

    if (UNLIKELY(stream->phase != STREAM_RUNNING)) {
        if (stream->phase != STREAM_LINGERING)
            return;
        core_start_timer(stream->core, &stream->phase_timer, LINGER_NS);
        continue_lingering(stream);
        return;
    }
    if (UNLIKELY(qp->closing))
        stream_start_closing(stream);
    if (!qp->starved)
        scheduler_add(qp);
    work_retire(qp);
}

void stream_on_writable(void *owner)
{
    struct stream *stream = owner;

    if (stream->phase == STREAM_RUNNING)
        scheduler_add(stream->qp);
    else if (stream->phase == STREAM_LINGERING)
        continue_lingering(stream);
    else
        stream_flush_outbox(stream);
}

void stream_on_finished(void *owner)
{
    struct stream *stream = owner;
    struct qp *qp = stream->qp;

    if (stream->phase < STREAM_RUNNING) {
        startup_on_closed(stream, ECONNRESET);
        return;
    }
    if (stream->phase != STREAM_RUNNING)
        return;
    bool cut_short = receive_is_mid_message(stream);
    stream_close(stream);
    if (cut_short)
        qp_fail_loudly(qp, IBV_EVENT_QP_FATAL);
    else if (qp->pairing.active)
        pairing_on_unconnected(qp, true);
    else
        qp_fail(qp);
}

void stream_on_closed(void *owner, int error)
{
    struct stream *stream = owner;

    stream->conn = NULL;
    if (stream->phase < STREAM_RUNNING)
        startup_on_closed(stream, error ? error : ECONNRESET);
    else
        stream_lose(stream, error ? error : ECONNRESET);
}
