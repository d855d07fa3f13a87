/* From work to segments: one pass copies payload from registered memory into the frame. */
#pragma once

#include "stream/stream.h"

/* Sends about budget bytes, and schedules the queue pair again if it could send more. Returns the cost. */
uint32_t stream_transmit(struct stream *stream, uint32_t budget);
