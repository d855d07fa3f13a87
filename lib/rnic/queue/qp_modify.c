/* The state changes that a program asks for. */
#include "queue/qp.h"

#include "queue/scheduler.h"
#include "stream/stream.h"

static bool may_move(const struct qp *qp, uint32_t to)
{
    enum ibv_qp_state from = qp->state;

    switch (to) {
    case IBV_QPS_RESET:
    case IBV_QPS_ERR:
        return true;
    case IBV_QPS_INIT:
        return from == IBV_QPS_RESET || from == IBV_QPS_INIT;
    case IBV_QPS_RTR:
        return from == IBV_QPS_INIT;
    case IBV_QPS_RTS:
        return from == IBV_QPS_RTR || from == IBV_QPS_RTS || (from == IBV_QPS_SQD && qp->pairing.active);
    case IBV_QPS_SQD:
        /* On iWARP this means disconnect, which librdmacm asks for whatever has happened since. */
        return !qp->pairing.active || from == IBV_QPS_RTS || from == IBV_QPS_SQD;
    default:
        return false;
    }
}

static void store_attributes(struct qp *qp, uint32_t mask, const struct abi_qp_attr *given)
{
    struct abi_qp_attr *attr = &qp->attr;

    if (mask & IBV_QP_ACCESS_FLAGS)
        attr->access = given->access;
    if ((mask & IBV_QP_AV) && !qp->pairing.active) {
        attr->dest_gid = given->dest_gid;
        attr->source_gid = given->source_gid;
        attr->traffic_class = given->traffic_class;
    }
    if ((mask & IBV_QP_DEST_QPN) && !qp->pairing.active)
        attr->dest_qp_number = given->dest_qp_number;
    if (mask & IBV_QP_RQ_PSN)
        attr->rq_psn = given->rq_psn & ABI_PSN_MASK;
    if (mask & IBV_QP_SQ_PSN)
        attr->sq_psn = given->sq_psn & ABI_PSN_MASK;
    if (mask & IBV_QP_MAX_QP_RD_ATOMIC)
        attr->max_rd_atomic = MIN(given->max_rd_atomic, ABI_READS_MAX);
    if (mask & IBV_QP_MAX_DEST_RD_ATOMIC)
        attr->max_dest_rd_atomic = MIN(given->max_dest_rd_atomic, ABI_READS_MAX);
    /* These keep to the widths that InfiniBand gives them. */
    if (mask & IBV_QP_MIN_RNR_TIMER)
        attr->min_rnr_timer = given->min_rnr_timer & 31;
    if (mask & IBV_QP_TIMEOUT)
        attr->timeout = given->timeout & 31;
    if (mask & IBV_QP_RETRY_CNT)
        attr->retry_cnt = given->retry_cnt & 7;
    if (mask & IBV_QP_RNR_RETRY)
        attr->rnr_retry = given->rnr_retry & 7;
}

static void drain(struct qp *qp)
{
    if (qp->pairing.active)
        qp_set_state(qp, IBV_QPS_SQD);
    else if (qp->stream)
        qp_close(qp);
    else
        qp_fail(qp);
}

static void enter(struct qp *qp, enum ibv_qp_state state, const struct abi_qp_modify *modify)
{
    if ((state == IBV_QPS_RESET || state == IBV_QPS_ERR) && qp->stream)
        stream_close(qp->stream);
    switch (state) {
    case IBV_QPS_RESET:
        qp_reset(qp);
        qp->tag = modify->tag;
        break;
    case IBV_QPS_ERR:
        qp_fail(qp);
        break;
    case IBV_QPS_SQD:
        drain(qp);
        break;
    default:
        qp_set_state(qp, state);
        if (state == IBV_QPS_RTR && (modify->mask & IBV_QP_DEST_QPN) && !qp->stream)
            pairing_begin(qp);
        scheduler_add(qp);
    }
}

static void describe(const struct qp *qp, struct abi_reply *reply)
{
    reply->qp_attr = qp->attr;
    reply->qp_attr.state = qp->state;
}

int qp_modify(struct call *call)
{
    const struct abi_qp_modify *modify = &call->request->modify;
    bool moves = modify->mask & IBV_QP_STATE;
    struct qp *qp = call->object;
    /* A queue pair connected to itself has to move to the one core that such a flow can have. */
    struct rnic_core *other =
        modify->mask & IBV_QP_DEST_QPN ? pairing_self_core(call->client->rnic) : qp_core(qp);
    struct rnic_core *home = qp_borrow_with(qp, other);
    int error = !moves || may_move(qp, modify->attr.state) ? 0 : EINVAL;

    if (!error && moves && modify->attr.state == IBV_QPS_RTR && (modify->mask & IBV_QP_DEST_QPN))
        error = pairing_check(qp, modify->mask & IBV_QP_AV ? &modify->attr : &qp->attr);
    if (!error) {
        store_attributes(qp, modify->mask, &modify->attr);
        if (moves)
            enter(qp, modify->attr.state, modify);
        if (qp->pairing.active)
            pairing_apply_attributes(qp);
    }
    describe(qp, call->reply);
    qp_return_with(home, other);
    return error;
}

int qp_query(struct call *call)
{
    const struct qp *qp = call->object;

    core_borrow(qp_core(qp));
    describe(qp, call->reply);
    core_return(qp_core(qp));
    return 0;
}
