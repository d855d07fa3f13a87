/* What startup.c, initiator.c and responder.c share. */
#pragma once

#include "stream/startup.h"

struct startup {
    struct mpa_start own; /* an initiator's Request */
    struct ip_endpoint local, remote;
    uint8_t traffic_class;
    uint8_t private_data[ABI_PRIVATE_DATA_MAX];
    uint64_t redial_until_ns;
    uint32_t received;
    uint8_t frame[MPA_START_BYTES_MAX]; /* the peer's */
};

/* NULL when there is no memory. */
struct stream *startup_create(struct rnic_core *core, enum stream_phase phase, uint64_t time_limit_ns);
struct mpa_start startup_wish(const struct rnic_config *config, const struct startup_wishes *wishes);
/* False if the stream has been aborted. */
bool startup_say(struct stream *stream, enum mpa_frame_kind kind, const struct mpa_start *start);
void startup_adopt(struct stream *stream, struct qp *qp);
/* Enters full operation. */
void startup_run(struct stream *stream, const struct mpa_terms *terms);

/* The peer's frame is whole. */
void initiator_on_reply(struct stream *stream);
void responder_on_request(struct stream *stream);

void initiator_redial(struct stream *stream);
void initiator_nudge(struct stream *stream);
