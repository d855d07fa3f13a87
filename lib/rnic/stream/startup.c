/* What both ends of start-up do alike. */
#include "stream/startup_private.h"

#include <stdlib.h>

#include <base/log.h>

#include "connect/cm.h"
#include "queue/scheduler.h"

struct stream *startup_create(struct rnic_core *core, enum stream_phase phase, uint64_t time_limit_ns)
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

struct mpa_start startup_wish(const struct rnic_config *config, const struct startup_wishes *wishes)
{
    return (struct mpa_start){
        .markers = config->markers,
        .crc = config->crc,
        .ird = MIN(wishes->ird, ABI_READS_MAX),
        .ord = MIN(wishes->ord, ABI_READS_MAX),
        .private_data = wishes->private_data,
    };
}

bool startup_say(struct stream *stream, enum mpa_frame_kind kind, const struct mpa_start *start)
{
    uint8_t frame[MPA_START_BYTES_MAX];

    return stream_say(stream, frame, mpa_start_encode(frame, kind, start));
}

void startup_adopt(struct stream *stream, struct qp *qp)
{
    stream->qp = qp;
    qp->stream = stream;
}

void startup_run(struct stream *stream, const struct mpa_terms *terms)
{
    struct qp *qp = stream->qp;

    stream->in = (struct mpa_half){.markers = terms->markers_in, .crc = terms->crc};
    stream->out = (struct mpa_half){.markers = terms->markers_out, .crc = terms->crc};
    stream->in_base = stream->startup->received;
    stream->ird = terms->ird;
    stream->ord = terms->ord;
    timer_stop(&stream->phase_timer);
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
        responder_on_request(stream);
    else
        initiator_on_reply(stream);
    if (cursor.left > 0 && stream->phase == STREAM_RUNNING)
        tcp_resume(stream->conn);
    return offered - cursor.left;
}

void startup_on_heard(struct stream *stream)
{
    if (stream->awaited_rtr != MPA_RTR_NONE && stream->id)
        cm_on_established(stream->id, NULL);
    stream->awaited_rtr = MPA_RTR_NONE;
    stream->heard = true;
    stream->held = false;
    if (!stream->qp->closing)
        timer_stop(&stream->phase_timer);
    scheduler_add(stream->qp);
}

void startup_on_timer(struct stream *stream)
{
    if (stream->phase == STREAM_DIALING && !stream->conn) {
        initiator_redial(stream);
    } else if (stream->phase != STREAM_RUNNING || stream->awaited_rtr != MPA_RTR_NONE) {
        stream_lose(stream, ETIMEDOUT);
    } else if (stream->held) {
        stream->held = false;
        scheduler_add(stream->qp);
    } else {
        initiator_nudge(stream);
    }
}
