/* The tests. Each connects, prints its result and disconnects. */
#pragma once

#include "node.h"
#include "options.h"

void measure_latency(struct node *node, const struct options *options, uint32_t message_bytes);
void measure_bandwidth(struct node *node, const struct options *options, uint32_t message_bytes);
void measure_setup(struct node *node, const struct options *options);
void measure_hold(struct node *node, const struct options *options);
