/* Completion queues. Any core may add to one. */
#pragma once

#include <abi/queues.h>

#include "client.h"
#include "core.h"

struct cq {
    struct abi_completion *ring;
    uint32_t slots;
    _Atomic uint32_t produced;
    _Atomic uint32_t full_at; /* from the last look at the client's index */
    _Atomic bool overflowed;
    _Atomic bool solicited; /* one such entry has been added since the last notification check */
    struct abi_cq_state *shared;
    struct rnic_client *client;
    uint32_t handle;
    uint32_t users;
    uint32_t notices_owed; /* under the client's event lock, and then among its owing */
    TAILQ_ENTRY(cq) owing_link;
    struct event_source notices, async;
};

int cq_create(struct call *call);
int cq_resize(struct call *call);
int cq_destroy(struct call *call);

/* False if the queue has overflowed. The stamp and the time are filled in here. */
bool cq_add(struct rnic_core *core, struct cq *cq, const struct abi_completion *entry, bool solicited);
/* Tells the clients that asked about the entries that this core has added. */
void cq_notify_filled(struct rnic_core *core);
void cq_send_owed_notices(struct rnic_client *client);
