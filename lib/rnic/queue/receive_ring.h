/* Receive rings: a queue pair's own, or a shared one that any core may take from. */
#pragma once

#include <abi/queues.h>

#include "client.h"

/* The library rounds a depth up, and may keep a spare slot. */
#define QUEUE_SLOTS_MAX (2 * ABI_QUEUE_DEPTH_MAX)

struct receive_ring {
    uint8_t *memory;
    uint32_t slots;
    uint16_t stride, max_sge;
    _Atomic uint32_t taken;
};

/* The daemon's own copy of a posted receive. */
struct receive {
    bool taken;
    enum ibv_wc_status status; /* its own fault, if it has one */
    uint32_t tag;
    uint32_t capacity;
    struct abi_sge sges[ABI_SGE_MAX];
};

bool receive_ring_init(struct receive_ring *ring, const struct rnic_client *client,
                       const struct abi_ring *params);
/* Whether the client has posted the receive of this number. */
bool receive_ring_has(const struct receive_ring *ring, uint32_t number);
/* False if none is posted. */
bool receive_ring_take(struct receive_ring *ring, bool shared_by_cores, struct receive *receive);
