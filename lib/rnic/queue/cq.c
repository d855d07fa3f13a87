#include "queue/cq.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <base/log.h>

/* The library rounds a depth up, and may keep a spare slot. */
#define CQ_SLOTS_MAX (2 * ABI_CQ_DEPTH_MAX)
#define NOTICE_BATCH 256U

int cq_create(struct call *call)
{
    const struct abi_cq_params *params = &call->request->cq;
    struct rnic_client *client = call->client;
    struct abi_cq_state *shared = client_shared(client, params->state_offset, sizeof(*shared));
    struct abi_completion *ring = client_ring(client, &params->ring, CQ_SLOTS_MAX, sizeof(*ring));

    if (!shared || !ring || !channel_valid(client, params->completion_channel, ABI_CHANNEL_COMPLETION) ||
        !channel_valid(client, params->async_channel, ABI_CHANNEL_ASYNC))
        return EINVAL;
    struct cq *cq = client_allocate(client, OBJECT_CQ, sizeof(*cq));
    if (!cq)
        return ENOMEM;
    *cq = (struct cq){.ring = ring, .slots = params->ring.slots, .shared = shared, .client = client};
    source_attach(&cq->notices, client, params->completion_channel);
    source_attach(&cq->async, client, params->async_channel);
    call->reply->handle = cq->handle = client_publish(client, OBJECT_CQ, cq);
    return 0;
}

int cq_resize(struct call *call)
{
    const struct abi_ring *params = &call->request->cq.ring;
    struct abi_completion *ring = client_ring(call->client, params, CQ_SLOTS_MAX, sizeof(*ring));
    struct cq *cq = call->object;

    if (!ring)
        return EINVAL;
    cores_pause(call->client->rnic);
    uint32_t produced = atomic_load(&cq->produced);
    bool fits = produced - atomic_load(&cq->shared->consumed) <= params->slots;
    if (fits) {
        cq->ring = ring;
        cq->slots = params->slots;
        atomic_store(&cq->full_at, produced);
    }
    cores_resume(call->client->rnic);
    call->reply->produced = produced;
    return fits ? 0 : EINVAL;
}

int cq_destroy(struct call *call)
{
    struct cq *cq = call->object;

    if (cq->users > 0)
        return EBUSY;
    pthread_mutex_lock(&call->client->event_lock);
    if (cq->notices_owed > 0)
        TAILQ_REMOVE(&call->client->owing, cq, owing_link);
    pthread_mutex_unlock(&call->client->event_lock);
    source_detach(&cq->notices, call);
    source_detach(&cq->async, call);
    client_free(call->client, OBJECT_CQ, cq->handle, cq);
    return 0;
}

static void overflow(struct cq *cq)
{
    if (atomic_exchange(&cq->overflowed, true))
        return;
    log_warning("a completion queue of " CLIENT_FORMAT " overflowed its %u entries",
                CLIENT_ARGUMENTS(cq->client), cq->slots);
    atomic_store(&cq->shared->overflowed, 1);
    source_raise_async(&cq->async, IBV_EVENT_CQ_ERR, cq->handle);
}

static bool has_room(struct cq *cq, uint32_t number)
{
    /* The acquire and release pass on what the client's release said: it has finished with the slot. */
    if (LIKELY((int32_t)(atomic_load_explicit(&cq->full_at, memory_order_acquire) - number) > 0))
        return true;
    uint32_t full_at = atomic_load_explicit(&cq->shared->consumed, memory_order_acquire) + cq->slots;
    atomic_store_explicit(&cq->full_at, full_at, memory_order_release);
    return (int32_t)(full_at - number) > 0;
}

static bool claim(const struct rnic_core *core, struct cq *cq, uint32_t *number)
{
    *number = atomic_load_explicit(&cq->produced, memory_order_relaxed);
    while (!atomic_load_explicit(&cq->overflowed, memory_order_relaxed) && has_room(cq, *number)) {
        /* A locked instruction would wait for every earlier store, so a lone core does without. */
        if (core->rnic->core_count == 1) {
            atomic_store_explicit(&cq->produced, *number + 1, memory_order_relaxed);
            return true;
        }
        if (atomic_compare_exchange_weak(&cq->produced, number, *number + 1))
            return true;
    }
    overflow(cq);
    return false;
}

static void note_filled(struct rnic_core *core, struct cq *cq)
{
    for (uint32_t i = core->filled_cq_count; i > 0; i--)
        if (core->filled_cqs[i - 1] == cq)
            return;
    if (core->filled_cq_count == ARRAY_COUNT(core->filled_cqs))
        cq_notify_filled(core);
    core->filled_cqs[core->filled_cq_count++] = cq;
}

bool cq_add(struct rnic_core *core, struct cq *cq, const struct abi_completion *entry, bool solicited)
{
    uint32_t number;

    if (!claim(core, cq, &number))
        return false;
    struct abi_completion *slot = &cq->ring[number & (cq->slots - 1)];
    slot->qp_tag = entry->qp_tag;
    slot->work = entry->work;
    slot->byte_len = entry->byte_len;
    slot->immediate = entry->immediate;
    slot->opcode = entry->opcode;
    slot->status = entry->status;
    slot->flags = entry->flags;
    slot->timestamp_ns = core->now_ns;
    atomic_store_explicit(&slot->stamp, abi_stamp(number), memory_order_release);

    if (UNLIKELY(solicited || entry->status != IBV_WC_SUCCESS))
        atomic_store(&cq->solicited, true);
    note_filled(core, cq);
    return true;
}

static void owe_notice(struct cq *cq)
{
    struct rnic_client *client = cq->client;

    pthread_mutex_lock(&client->event_lock);
    if (cq->notices_owed == 0)
        TAILQ_INSERT_TAIL(&client->owing, cq, owing_link);
    cq->notices_owed += cq->notices_owed < UINT32_MAX;
    pthread_mutex_unlock(&client->event_lock);
    if (!atomic_exchange(&client->rnic->notices_owed, true))
        device_wake_control(client->rnic);
}

static void notify(struct cq *cq)
{
    const uint32_t armed = ABI_NOTIFY_ANY | ABI_NOTIFY_SOLICITED;
    bool solicited =
        atomic_load_explicit(&cq->solicited, memory_order_relaxed) && atomic_exchange(&cq->solicited, false);
    uint32_t asked = atomic_load_explicit(&cq->shared->notify, memory_order_relaxed);
    uint32_t due = ABI_NOTIFY_FUTEX | (solicited || (asked & ABI_NOTIFY_ANY) ? armed : 0);

    if (LIKELY(!(asked & due)))
        return;
    /* Whoever clears a bit acts on it. */
    due &= atomic_fetch_and(&cq->shared->notify, ~due);
    if (due & ABI_NOTIFY_FUTEX)
        syscall(SYS_futex, &cq->shared->notify, FUTEX_WAKE, INT32_MAX, NULL, NULL, 0);
    if ((due & armed) && !source_notify(&cq->notices, cq->handle))
        owe_notice(cq);
}

void cq_notify_filled(struct rnic_core *core)
{
    /* Pairs with the client's fence after it arms: it finds our entries, or we find it armed. */
    atomic_thread_fence(memory_order_seq_cst);
    for (uint32_t i = 0; i < core->filled_cq_count; i++)
        notify(core->filled_cqs[i]);
    core->filled_cq_count = 0;
}

/* Stops at a channel that is still full, whose queue goes to the back. */
void cq_send_owed_notices(struct rnic_client *client)
{
    bool sent = true;
    struct cq *cq;

    pthread_mutex_lock(&client->event_lock);
    for (uint32_t count = 0; sent && count < NOTICE_BATCH && (cq = TAILQ_FIRST(&client->owing)); count++) {
        sent = source_notify(&cq->notices, cq->handle);
        cq->notices_owed -= sent;
        TAILQ_REMOVE(&client->owing, cq, owing_link);
        if (cq->notices_owed > 0)
            TAILQ_INSERT_TAIL(&client->owing, cq, owing_link);
    }
    if (!TAILQ_EMPTY(&client->owing))
        atomic_store(&client->rnic->notices_owed, true);
    pthread_mutex_unlock(&client->event_lock);
}
