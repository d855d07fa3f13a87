/* What a Terminate, sent or received, means for the program. */
#pragma once

#include "stream/stream.h"

/* Refuses something that the peer sent. Both end the stream, and fail its queue pair. */
void terminate_send(struct stream *stream, enum term_code code, const struct rdmap_culprit *culprit);
void terminate_receive(struct stream *stream, struct rdmap_terminate terminate);
