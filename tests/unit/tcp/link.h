/* Two stacks joined by a simulated path, whose bottleneck and faults are the same each way. */
#pragma once

#include "host.h"

#define MBPS UINT64_C(1000000)
#define GBPS (1000 * MBPS)

struct link_params {
    enum tcp_congestion congestion;
    uint64_t bits_per_s, rtt_ns;
    uint32_t queue_bytes;
    uint32_t mark_bytes; /* a longer queue marks; 0 for never */
    uint32_t loss_ppm, reorder_ppm, duplicate_ppm;
    uint64_t reorder_ns;
    uint16_t frame_max;  /* longer IP packets vanish; 0 for no limit */
    bool strips_options; /* SACK and timestamps */
    bool is_down;
    uint32_t frames_budget, flows, seed;
};

struct transit {
    uint64_t due_ns;
    struct rte_mbuf *frame;
};

struct lane {
    uint32_t head, tail;
    struct transit transits[OUTBOX_MAX];
};

struct direction {
    uint64_t busy_until_ns;
    uint64_t drops, queue_bytes_sum, frames;
    struct lane prompt, late;
};

struct link {
    struct link_params params;
    uint64_t now_ns;
    struct host *hosts[2];
    struct direction from[2];
};

/* Host 0 opens the flows. */
struct link *link_create(struct link_params params);
/* Checks that no frame has leaked. */
void link_destroy(struct link *link);
void link_run(struct link *link, uint64_t duration_ns);
/* Every flow sends without end. Returns the payload that arrived, as a percentage of the link. */
double link_flood(struct link *link, uint64_t duration_ns);
