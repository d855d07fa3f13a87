/*
 * The ways that a stream ends, and its last words once it has no owner. stream.h has the calls for other
 * parts.
 */
#pragma once

#include "stream/stream.h"

/* Says what is left to say, then the FIN. */
void linger_continue(struct stream *stream);
/* The same, with the whole time limit ahead. */
void linger_anew(struct stream *stream);
/* Returns how many of the peer's bytes TCP may acknowledge. */
uint32_t linger_ignore(struct stream *stream, uint32_t length);
