#include "stream/startup.h"

#include <stdlib.h>

#include <base/log.h>

#include "connect/cm.h"
#include "queue/scheduler.h"
#include "stream/receive.h"

/* RFC 5044 has the responder wait for the initiator's first FPDU, but some programs speak first when
 * accepting. */
#define FIRST_FPDU_WAIT_NS (200 * NS_PER_MS)
#define REDIAL_NS          NS_PER_MS
#define LISTENER_WAIT_NS   (2 * NS_PER_S)
/* The initiator should be the one to time out, and so learn the true cause. */
#define RESPONDER_GRACE_NS NS_PER_S
/* Soft-iWARP can overlook FPDUs that come right behind its Reply, until something more arrives. */
#define NUDGE_NS   (250 * NS_PER_MS)
#define NUDGES_MAX 2
/* Any STag serves in an empty message, but some hardware treats 0 specially. */
#define EMPTY_STAG 1U

struct startup {
    struct mpa_start own; /* an initiator's Request */
    struct ip_endpoint local, remote;
    uint8_t traffic_class;
    uint8_t private_data[ABI_PRIVATE_DATA_MAX];
    uint64_t redial_until_ns;
    uint32_t received;
    uint8_t frame[MPA_START_BYTES_MAX]; /* the peer's */
};

static struct stream *create(struct rnic_core *core, enum stream_phase phase, uint64_t time_limit_ns)
{
    struct startup *startup = calloc(1, sizeof(*startup));
    struct stream *stream = startup ? stream_create(core, phase) : NULL;

    if (!stream) {
        free(startup);
        return NULL;
    }
    stream->startup = startup;
    core_start_timer(core, &stream->phase_timer, time_limit_ns);
    return stream;
}

void startup_free(struct stream *stream)
{
    free(stream->startup);
    stream->startup = NULL;
}

static struct mpa_start wish_for(const struct rnic_config *config, const struct startup_wishes *wishes)
{
    return (struct mpa_start){
        .markers = config->markers,
        .crc = config->crc,
        .ird = MIN(wishes->ird, ABI_READS_MAX),
        .ord = MIN(wishes->ord, ABI_READS_MAX),
        .private_data = wishes->private_data,
    };
}

static void ask_for_revision(struct mpa_start *request, uint8_t revision)
{
    request->revision = revision;
    request->enhanced = request->peer_to_peer = revision == 2;
    request->rtr = request->peer_to_peer ? MPA_RTR_ANY : MPA_RTR_NONE;
}

static bool say_start(struct stream *stream, enum mpa_frame_kind kind, const struct mpa_start *start)
{
    uint8_t frame[MPA_START_BYTES_MAX];

    return stream_say(stream, frame, mpa_start_encode(frame, kind, start));
}

static void adopt(struct stream *stream, struct qp *qp)
{
    stream->qp = qp;
    qp->stream = stream;
}

static int dial(struct stream *stream)
{
    const struct startup *startup = stream->startup;

    return tcp_connect(stream->core->tcp, &startup->local, &startup->remote, startup->traffic_class, stream,
                       &stream->conn);
}

int startup_dial(struct qp *qp, struct cm_id *id, const struct ip_endpoint *local,
                 const struct ip_endpoint *remote, const struct startup_wishes *wishes)
{
    const struct rnic_config *config = &qp->client->rnic->config;
    struct stream *stream = create(qp_core(qp), STREAM_DIALING, config->startup_timeout_ns);

    if (!stream)
        return ENOMEM;
    struct startup *startup = stream->startup;
    startup->local = *local;
    startup->remote = *remote;
    startup->traffic_class = wishes->traffic_class;
    startup->redial_until_ns = wishes->awaits_listener ? stream->core->now_ns + LISTENER_WAIT_NS : 0;
    startup->own = wish_for(config, wishes);
    startup->own.private_data.data =
        memcpy(startup->private_data, wishes->private_data.data, wishes->private_data.length);
    ask_for_revision(&startup->own, id ? config->mpa_revision : 2);

    int error = dial(stream);
    if (error) {
        stream->conn = NULL;
        stream_set_phase(stream, STREAM_LINGERING); /* nothing was tried, so nothing counts as failed */
        stream_abort(stream, error);
        return error;
    }
    adopt(stream, qp);
    stream->id = id;
    return 0;
}

static void run(struct stream *stream, const struct mpa_terms *terms)
{
    struct qp *qp = stream->qp;

    stream->in = (struct mpa_half){.markers = terms->markers_in, .crc = terms->crc};
    stream->out = (struct mpa_half){.markers = terms->markers_out, .crc = terms->crc};
    stream->in_base = stream->startup->received;
    stream->ird = terms->ird;
    stream->ord = terms->ord;
    timer_stop(stream->core->timers, &stream->phase_timer);
    stream_set_phase(stream, STREAM_RUNNING);
    stream->core->counters.connections_started++;
    tcp_offer_ahead(stream->conn, terms->markers_in && stream->core->rnic->config.eager_placement);
    if (qp->pairing.active) {
        pairing_on_connected(qp);
    } else if (!qp->closing) {
        qp->attr.max_dest_rd_atomic = (uint8_t)terms->ird;
        qp->attr.max_rd_atomic = (uint8_t)terms->ord;
        qp_set_state(qp, IBV_QPS_RTS);
    } else {
        stream_start_closing(stream);
    }
    scheduler_add(qp);
}

void stream_on_connected(void *owner)
{
    struct stream *stream = owner;
    const struct startup *startup = stream->startup;
    const struct mpa_start *own = &startup->own;

    if (stream->qp->pairing.to_itself) {
        /* It would only read its own Request. */
        run(stream,
            &(struct mpa_terms){own->crc, own->markers, own->markers, MPA_RTR_NONE, own->ird, own->ord});
        startup_free(stream);
        return;
    }
    stream_set_phase(stream, STREAM_AWAITS_REPLY);
    say_start(stream, MPA_REQUEST, own);
}

void *stream_on_accepted(void *context, struct tcp_conn *conn)
{
    struct rnic_core *core = context;
    const struct rnic_config *config = &core->rnic->config;

    /* Peers that connect and say nothing must not lock the others out. */
    if (atomic_load(&core->rnic->unaccepted) >= config->unaccepted_max) {
        log_warning(
            "%u incoming connections are waiting to be accepted, which is rdma.backlog: one is dropped",
            config->unaccepted_max);
        if (TAILQ_EMPTY(&core->greeting))
            return NULL;
        stream_abort(TAILQ_FIRST(&core->greeting), ETIMEDOUT);
    }
    struct stream *stream =
        create(core, STREAM_AWAITS_REQUEST, config->startup_timeout_ns + RESPONDER_GRACE_NS);
    if (stream)
        stream->conn = conn;
    return stream;
}

static bool say_empty(struct stream *stream, enum mpa_rtr kind)
{
    const struct wire_read_request read = {.sink_stag = htobe32(EMPTY_STAG),
                                           .source_stag = htobe32(EMPTY_STAG)};
    struct ddp_header write = rdmap_header(RDMAP_WRITE);

    switch (kind) {
    case MPA_RTR_WRITE:
        write.stag = EMPTY_STAG;
        return stream_say_message(stream, write, NULL, 0);
    case MPA_RTR_READ:
        stream->awaits_rtr_response = true;
        stream->read_count++;
        return stream_say_message(stream, rdmap_header(RDMAP_READ_REQUEST), &read, sizeof(read));
    case MPA_RTR_SEND:
        return stream_say_message(stream, rdmap_header(RDMAP_SEND), NULL, 0);
    default:
        return true;
    }
}

/* RFC 6581 10: a responder that knows only revision 1 closes, and the initiator may try again. */
static bool retry_with_revision_1(struct stream *stream)
{
    if (stream->startup->own.revision == 1 || !stream->id)
        return false;
    if (stream->conn)
        tcp_abort(stream->conn);
    stream->conn = NULL;
    free(stream->outbox);
    stream->outbox = NULL;
    stream->startup->received = 0;
    ask_for_revision(&stream->startup->own, 1);
    stream_set_phase(stream, STREAM_DIALING);
    core_start_timer(stream->core, &stream->phase_timer, REDIAL_NS);
    return true;
}

static void on_rejected(struct stream *stream, const struct mpa_start *reply)
{
    struct qp *qp = stream->qp;
    bool worth_retrying = pairing_worth_retrying(reply->private_data);

    if (reply->revision == 1 && reply->private_data.length == 0 && retry_with_revision_1(stream))
        return;
    if (stream->id)
        cm_on_ended(stream->id, ECONNREFUSED, reply);
    stream->explained = true;
    stream_close(stream);
    if (qp->pairing.active)
        pairing_on_unconnected(qp, worth_retrying);
    else
        qp_fail(qp);
}

static void on_reply(struct stream *stream)
{
    struct mpa_start reply = mpa_start_decode(stream->startup->frame);
    bool is_far = !tcp_is_local(&stream->core->rnic->config.tcp, &stream->startup->remote.addr);
    struct qp *qp = stream->qp;
    struct mpa_terms terms;

    if (reply.reject) {
        on_rejected(stream, &reply);
        return;
    }
    enum term_code fault = mpa_agree(&stream->startup->own, &reply, ABI_READS_MAX, &terms);
    if (fault == TERM_MPA_BAD_START) {
        stream_lose(stream, EPROTO);
        return;
    }
    run(stream, &terms);
    if (fault != TERM_NONE) {
        if (stream->id)
            cm_on_ended(stream->id, EPROTO, NULL);
        stream_terminate(stream, fault, NULL);
        qp_fail(qp);
        return;
    }
    if (stream->id)
        cm_on_established(stream->id, &reply);
    startup_free(stream);
    if (say_empty(stream, terms.rtr) && is_far && stream->id && !qp->closing && terms.rtr != MPA_RTR_SEND)
        core_start_timer(stream->core, &stream->phase_timer, NUDGE_NS);
}

static void on_request(struct stream *stream)
{
    stream_set_phase(stream, STREAM_ARRIVED);
    if (!atomic_exchange(&stream->core->has_arrivals, true))
        device_wake_control(stream->core->rnic);
}

/* True once the frame has that many bytes. */
static bool gather(struct startup *startup, struct span_cursor *cursor, uint32_t wanted)
{
    uint32_t length = wanted > startup->received ? MIN(cursor->left, wanted - startup->received) : 0;

    span_read(cursor, startup->frame + startup->received, length);
    startup->received += length;
    return startup->received >= wanted;
}

uint32_t startup_receive(struct stream *stream, const struct span *spans, uint32_t count)
{
    enum mpa_frame_kind kind = stream->phase == STREAM_AWAITS_REPLY ? MPA_REPLY : MPA_REQUEST;
    struct span_cursor cursor = span_cursor(spans, count);
    struct startup *startup = stream->startup;
    uint32_t offered = cursor.left;

    if (stream->phase != STREAM_AWAITS_REPLY && stream->phase != STREAM_AWAITS_REQUEST)
        return 0;
    if (!gather(startup, &cursor, sizeof(struct wire_mpa_start)))
        return offered;
    uint32_t length = mpa_start_length((const struct wire_mpa_start *)startup->frame, kind);
    if (length == 0) {
        log_info("a peer's first bytes are no MPA start-up frame of revision 1 or 2");
        stream_lose(stream, EPROTO);
        return 0;
    }
    if (!gather(startup, &cursor, length))
        return offered;

    if (kind == MPA_REQUEST)
        on_request(stream);
    else
        on_reply(stream);
    if (cursor.left > 0 && stream->phase == STREAM_RUNNING)
        tcp_resume(stream->conn);
    return offered - cursor.left;
}

void startup_take_arrivals(struct rnic_core *core)
{
    const struct rnic_config *config = &core->rnic->config;
    struct stream *stream;

    if (!atomic_exchange(&core->has_arrivals, false))
        return;
    /* The queue pair that a request names may be on any core. */
    cores_pause(core->rnic);
    core_borrow(core);
    while ((stream = TAILQ_FIRST(&core->arrivals))) {
        struct mpa_start request = mpa_start_decode(stream->startup->frame);
        struct abi_route route = {0};

        tcp_endpoints(stream->conn, &route.local, &route.remote);
        stream_set_phase(stream, STREAM_OFFERED);
        if (route.local.port == config->pairing_port)
            pairing_on_request(stream, &route, request.private_data);
        else
            cm_on_request(stream, &route, &request);
    }
    core_return(core);
    cores_resume(core->rnic);
}

void startup_accept(struct stream *stream, struct qp *qp, const struct startup_wishes *wishes)
{
    const struct rnic_config *config = &stream->core->rnic->config;
    struct mpa_start request = mpa_start_decode(stream->startup->frame);
    struct mpa_start reply = wish_for(config, wishes);
    struct mpa_terms terms = mpa_answer(&request, &reply);

    qp_move(qp, stream->core);
    adopt(stream, qp);
    tcp_set_traffic_class(stream->conn, wishes->traffic_class);
    if (!say_start(stream, MPA_REPLY, &reply))
        return;
    stream->held = true;
    stream->awaited_rtr = terms.rtr;
    run(stream, &terms);
    startup_free(stream);
    core_start_timer(stream->core, &stream->phase_timer,
                     terms.rtr ? config->startup_timeout_ns : FIRST_FPDU_WAIT_NS);
    if (terms.rtr == MPA_RTR_NONE && stream->id)
        cm_on_established(stream->id, NULL);
    tcp_resume(stream->conn);
}

void startup_reject(struct stream *stream, struct span private_data)
{
    struct mpa_start request = mpa_start_decode(stream->startup->frame);
    struct mpa_start reply = {.reject = true, .private_data = private_data};

    mpa_answer(&request, &reply);
    stream->explained = true;
    if (say_start(stream, MPA_REPLY, &reply))
        stream_close(stream);
}

void startup_on_heard(struct stream *stream)
{
    if (stream->awaited_rtr != MPA_RTR_NONE && stream->id)
        cm_on_established(stream->id, NULL);
    stream->awaited_rtr = MPA_RTR_NONE;
    stream->heard = true;
    stream->held = false;
    if (!stream->qp->closing)
        timer_stop(stream->core->timers, &stream->phase_timer);
    scheduler_add(stream->qp);
}

void startup_on_closed(struct stream *stream, int error)
{
    bool unanswered = stream->phase == STREAM_AWAITS_REPLY && stream->startup->received == 0;

    if (error == ECONNRESET && unanswered && retry_with_revision_1(stream))
        return;
    if (error == ECONNREFUSED && stream->core->now_ns < stream->startup->redial_until_ns)
        core_start_timer(stream->core, &stream->phase_timer, 5 * REDIAL_NS);
    else
        stream_lose(stream, error);
}

static void nudge(struct stream *stream)
{
    if (!stream->sending && !stream->outbox && !say_empty(stream, MPA_RTR_WRITE))
        return;
    if (++stream->nudges < NUDGES_MAX)
        core_start_timer(stream->core, &stream->phase_timer, 4 * NUDGE_NS);
}

void startup_on_timer(struct stream *stream)
{
    if (stream->phase == STREAM_DIALING && !stream->conn) {
        int error = dial(stream);

        core_start_timer(stream->core, &stream->phase_timer, stream->core->rnic->config.startup_timeout_ns);
        if (error) {
            stream->conn = NULL;
            stream_lose(stream, error);
        }
    } else if (stream->phase != STREAM_RUNNING || stream->awaited_rtr != MPA_RTR_NONE) {
        stream_lose(stream, ETIMEDOUT);
    } else if (stream->held) {
        stream->held = false;
        scheduler_add(stream->qp);
    } else {
        nudge(stream);
    }
}
