/* A queue pair's life: creation, moving between cores, failure and closing. */
#include "queue/qp.h"

#include "memory/arena.h"
#include "memory/domain.h"
#include "queue/cq.h"
#include "queue/scheduler.h"
#include "queue/work.h"
#include "stream/stream.h"
#include "stream/transmit.h"

static void settle_on(struct qp *qp, struct rnic_core *core)
{
    qp->seat = &qp->client->seats[core->index];
    atomic_store(&qp->core, core);
    atomic_store(&qp->shared->core, core->index);
}

static bool find_parts(struct qp *qp, const struct abi_qp_params *params)
{
    const struct rnic_client *client = qp->client;

    qp->shared = arena_find(client, params->state_offset, sizeof(*qp->shared));
    qp->send_ring = arena_find_ring(client, &params->send_ring, QUEUE_SLOTS_MAX, sizeof(*qp->send_ring));
    qp->send_slots = params->send_ring.slots;
    qp->pd = client_find(client, OBJECT_PD, params->pd);
    qp->send_cq = client_find(client, OBJECT_CQ, params->send_cq);
    qp->receive_cq = client_find(client, OBJECT_CQ, params->receive_cq);
    qp->srq = client_find(client, OBJECT_SRQ, params->srq);
    return qp->shared && qp->send_ring && qp->pd && qp->send_cq && qp->receive_cq &&
           (params->srq ? qp->srq != NULL
                        : receive_ring_init(&qp->receive_ring, client, &params->receive_ring)) &&
           channel_valid(client, params->async_channel, ABI_CHANNEL_ASYNC);
}

static void count_use(struct qp *qp, uint32_t change)
{
    qp->pd->users += change;
    qp->send_cq->users += change;
    qp->receive_cq->users += change;
    if (qp->srq)
        qp->srq->users += change;
}

int qp_create(struct call *call)
{
    struct rnic_client *client = call->client;
    struct rnic *rnic = client->rnic;
    struct qp *qp = client_allocate(client, OBJECT_QP, sizeof(*qp));

    if (!qp)
        return ENOMEM;
    qp->client = client;
    qp->named.name = name_reserve(&rnic->qps, rnic);
    if (!qp_number(qp) || !find_parts(qp, &call->request->qp)) {
        int error = qp_number(qp) ? EINVAL : ENOMEM;

        client_free(client, OBJECT_QP, 0, qp);
        return error;
    }
    qp->tag = call->request->qp.tag;
    qp->handle = handle_next(&client->objects[OBJECT_QP]);
    STAILQ_INIT(&qp->outstanding);
    pairing_init(qp);
    settle_on(qp, rnic->cores[qp_number(qp) % rnic->core_count]);
    qp_set_state(qp, IBV_QPS_RESET);
    count_use(qp, 1);
    source_attach(&qp->async, client, call->request->qp.async_channel);
    name_add(&rnic->qps, &qp->named);
    call->reply->handle = client_publish(client, OBJECT_QP, qp);
    call->reply->qp_number = qp_number(qp);
    return 0;
}

static int destroy(struct call *call, bool gracefully)
{
    struct qp *qp = call->object;
    struct rnic *rnic = call->client->rnic;
    struct rnic_core *core = qp_core(qp);

    /* Any core may be looking at the queue pair, to forward a doorbell. */
    cores_pause(rnic);
    core_borrow(core);
    /* Hardware would have started on work that was posted just before. */
    if (qp->stream && gracefully)
        stream_transmit(qp->stream, RUN_BYTES_MAX);
    if (qp->stream && gracefully)
        stream_close(qp->stream);
    else if (qp->stream)
        stream_abort(qp->stream, ECONNABORTED);
    qp_reset(qp);
    handle_remove(&call->client->objects[OBJECT_QP], qp->handle);
    core_return(core);
    cores_resume(rnic);

    name_remove(&rnic->qps, &qp->named);
    source_detach(&qp->async, call);
    count_use(qp, (uint32_t)-1);
    client_free(call->client, OBJECT_QP, 0, qp);
    return 0;
}

int qp_destroy(struct call *call)
{
    return destroy(call, true);
}

int qp_destroy_abruptly(struct call *call)
{
    return destroy(call, false);
}

/* Locks are taken in the cores' order. */
struct rnic_core *qp_borrow_with(struct qp *qp, struct rnic_core *other)
{
    struct rnic_core *home = qp_core(qp);

    core_borrow(home->index < other->index ? home : other);
    core_borrow(home->index < other->index ? other : home);
    return home;
}

void qp_return_with(struct rnic_core *home, struct rnic_core *other)
{
    core_return(home);
    core_return(other);
}

void qp_move(struct qp *qp, struct rnic_core *to)
{
    if (to == qp_core(qp))
        return;
    scheduler_forget(qp);
    pairing_stop_timers(qp);
    settle_on(qp, to);
    scheduler_add(qp);
}

void qp_set_state(struct qp *qp, enum ibv_qp_state state)
{
    qp->state = state;
    atomic_store(&qp->shared->state, state);
}

void qp_reset(struct qp *qp)
{
    scheduler_forget(qp);
    pairing_end(qp);
    work_discard_all(qp);
    qp->send_taken = 0;
    atomic_store(&qp->receive_ring.taken, 0);
    qp->receive.taken = false;
    qp->closing = qp->lost_completion = false;
    qp->refused_access = 0;
    qp->attr = (struct abi_qp_attr){0};
    atomic_store(&qp->shared->receive_wanted, 0);
    qp_set_state(qp, IBV_QPS_RESET);
}

void qp_fail(struct qp *qp)
{
    if (qp->state == IBV_QPS_ERR)
        return;
    pairing_end(qp);
    qp->closing = false;
    qp_set_state(qp, IBV_QPS_ERR);
    /* The flush's loads follow this fence: see the second handshake in abi/queues.h. */
    atomic_store(&qp->shared->receive_wanted, 1);
    atomic_thread_fence(memory_order_seq_cst);
    work_flush(qp, qp->outstanding_count + qp->send_slots + qp->receive_ring.slots + 1);
    if (qp->srq)
        source_raise_async(&qp->async, IBV_EVENT_QP_LAST_WQE_REACHED, qp->handle);
}

void qp_fail_loudly(struct qp *qp, enum ibv_event_type event)
{
    source_raise_async(&qp->async, event, qp->handle);
    qp_fail(qp);
}

void qp_close(struct qp *qp)
{
    if (qp->closing)
        return;
    qp->closing = true;
    qp->close_at = qp->send_taken;
    while (qp->close_at - qp->send_taken < qp->send_slots && work_is_posted(qp, qp->close_at))
        qp->close_at++;
    qp_set_state(qp, IBV_QPS_SQD);
    stream_start_closing(qp->stream);
    scheduler_add(qp);
    qp_check_closed(qp);
}

void qp_check_closed(struct qp *qp)
{
    if (LIKELY(!qp->closing) || qp->send_taken != qp->close_at || qp->outstanding_count > 0 ||
        qp->stream->response_count > 0)
        return;
    stream_close(qp->stream);
    qp_fail(qp);
}
