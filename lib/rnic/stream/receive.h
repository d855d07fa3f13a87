/* From TCP's bytes to whole FPDUs, and the waits that hold a stream up. */
#pragma once

#include "stream/stream.h"

/* Returns how many bytes TCP may acknowledge. */
uint32_t receive_fpdus(struct stream *stream, const struct span *spans, uint32_t count);
bool receive_is_mid_message(const struct stream *stream);
void receive_drop_spill(struct stream *stream);
void receive_on_wait_timer(struct timer *timer);
