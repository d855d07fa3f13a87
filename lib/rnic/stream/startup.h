/* From a TCP handshake to full operation: the MPA Request and Reply, and the ready-to-receive message. */
#pragma once

#include "stream/stream.h"

/* What this end asks for. The configuration adds the rest. */
struct startup_wishes {
    uint8_t ird, ord;
    uint8_t traffic_class;
    struct span private_data; /* at most ABI_PRIVATE_DATA_MAX */
    bool awaits_listener;     /* dial again for a while if nobody listens */
};

/*
 * Gives the queue pair, which must be on the flow's core, a stream. The id may be NULL. Returns 0 or an
 * errno.
 */
int startup_dial(struct qp *qp, struct cm_id *id, const struct ip_endpoint *local,
                 const struct ip_endpoint *remote, const struct startup_wishes *wishes);

/* For the control thread: hands each waiting Request to its listener or queue pair. */
void startup_take_arrivals(struct rnic_core *core);
/* These answer an offered stream. */
void startup_accept(struct stream *stream, struct qp *qp, const struct startup_wishes *wishes);
void startup_reject(struct stream *stream, struct span private_data);

/* As TCP's callbacks of these names. */
void initiator_on_connected(void *owner);
void *responder_on_accepted(void *context, struct tcp_conn *conn);

/* The peer's first FPDU has come, and was the ready-to-receive message if one was agreed. */
void startup_on_heard(struct stream *stream);
uint32_t startup_receive(struct stream *stream, const struct span *spans, uint32_t count);
void startup_on_closed(struct stream *stream, int error);
void startup_on_timer(struct stream *stream);
void startup_free(struct stream *stream);
