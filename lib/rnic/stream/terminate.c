#include "stream/terminate.h"

#include <base/log.h>

#include "queue/work.h"

static void report(const struct stream *stream, const char *direction, enum term_code code)
{
    struct ip_endpoint local;
    struct ip_endpoint remote;
    char text[IP_ADDR_TEXT_BYTES];

    tcp_endpoints(stream->conn, &local, &remote);
    log_info("queue pair %u of " CLIENT_FORMAT ": Terminate %04x %s %s port %u: %s", qp_number(stream->qp),
             CLIENT_ARGUMENTS(stream->qp->client), code & ~TERM_PRESENT, direction,
             ip_addr_format(&remote.addr, text), remote.port, term_meaning(code));
}

static enum ibv_event_type event_for(enum term_code code)
{
    switch (term_kind(code)) {
    case TERM_KIND_PROTECTION:
    case TERM_KIND_TAGGED:
        return IBV_EVENT_QP_ACCESS_ERR;
    case TERM_KIND_OPERATION:
    case TERM_KIND_UNTAGGED:
        return IBV_EVENT_QP_REQ_ERR;
    default:
        return IBV_EVENT_QP_FATAL;
    }
}

void terminate_send(struct stream *stream, enum term_code code, const struct rdmap_culprit *culprit)
{
    struct qp *qp = stream->qp;

    report(stream, "to", code);
    work_complete_done(qp, NULL);
    stream_terminate(stream, code, culprit);
    /* On RoCE only the sender fails when its retries run out. */
    if (code == TERM_DDP_NO_BUFFER && qp->pairing.active)
        pairing_on_unconnected(qp, true);
    else
        qp_fail_loudly(qp, event_for(code));
}

static bool sent_segment(const struct work *work, const struct ddp_header *header)
{
    bool is_write =
        work->header.opcode == IBV_WR_RDMA_WRITE || work->header.opcode == IBV_WR_RDMA_WRITE_WITH_IMM;

    if (header->tagged)
        return is_write && rdmap_opcode(header) == RDMAP_WRITE && header->stag == work->header.remote_key &&
               header->to - work->header.remote_address <= work->progress;
    return work->message == rdmap_opcode(header) && header->msn == work->msn;
}

/*
 * A Weft peer never acknowledges what it refuses, so the first unfinished match is the one. Others may, and
 * then the last match is the best guess. With no header to go by, the oldest unfinished request takes the
 * blame.
 */
static struct work *find_culprit(const struct stream *stream, const struct rdmap_terminate *terminate)
{
    uint64_t acked = tcp_acked_bytes(stream->conn);
    struct work *culprit = NULL;
    struct work *work;

    STAILQ_FOREACH(work, &stream->qp->outstanding, link) {
        if (terminate->has_header && !sent_segment(work, &terminate->header))
            continue;
        if (work->end_offset > acked)
            return work;
        culprit = work;
    }
    return terminate->has_header ? culprit : NULL;
}

static enum ibv_wc_status status_for(enum term_code code, const struct work *work)
{
    if (code == TERM_DDP_NO_BUFFER && !work_is_read(work))
        return IBV_WC_RNR_RETRY_EXC_ERR;
    switch (event_for(code)) {
    case IBV_EVENT_QP_ACCESS_ERR:
        return IBV_WC_REM_ACCESS_ERR;
    case IBV_EVENT_QP_REQ_ERR:
        return IBV_WC_REM_INV_REQ_ERR;
    default:
        return IBV_WC_REM_OP_ERR;
    }
}

void terminate_receive(struct stream *stream, struct rdmap_terminate terminate)
{
    struct qp *qp = stream->qp;
    struct work *culprit = find_culprit(stream, &terminate);

    report(stream, "from", terminate.code);
    stream->core->counters.terminates_in++;
    work_complete_done(qp, culprit);
    if (culprit && culprit->status == IBV_WC_SUCCESS)
        culprit->status = (uint8_t)status_for(terminate.code, culprit);
    stream->explained = true;
    stream_close(stream);
    qp_fail_loudly(qp, IBV_EVENT_QP_FATAL);
}
