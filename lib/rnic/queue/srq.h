/* Shared receive queues. */
#pragma once

#include "queue/receive_ring.h"

struct srq {
    struct receive_ring ring;
    struct abi_srq_state *shared;
    _Atomic uint32_t limit; /* 0 while not armed */
    struct pd *pd;
    uint32_t handle;
    uint32_t users;
    struct event_source async;
};

bool srq_take(struct srq *srq, bool shared_by_cores, struct receive *receive);
int srq_create(struct call *call);
int srq_arm(struct call *call);
int srq_query(struct call *call);
int srq_destroy(struct call *call);
