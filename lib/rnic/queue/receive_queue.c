#include "queue/receive_queue.h"

bool receive_ring_init(struct receive_ring *ring, const struct rnic_client *client,
                       const struct abi_ring *params)
{
    if (params->max_sge > ABI_SGE_MAX)
        return false;
    size_t stride = abi_receive_stride(params->max_sge);
    *ring = (struct receive_ring){
        .memory = client_ring(client, params, QUEUE_SLOTS_MAX, stride),
        .slots = params->slots,
        .stride = (uint16_t)stride,
        .max_sge = (uint16_t)params->max_sge,
    };
    return ring->memory != NULL;
}

static const struct abi_receive *slot_of(const struct receive_ring *ring, uint32_t number)
{
    return (const void *)(ring->memory + (size_t)(number & (ring->slots - 1)) * ring->stride);
}

static bool is_posted(const struct receive_ring *ring, uint32_t number)
{
    return atomic_load_explicit(&slot_of(ring, number)->stamp, memory_order_acquire) == abi_stamp(number);
}

static void copy_in(const struct receive_ring *ring, const volatile struct abi_receive *slot,
                    struct receive *receive)
{
    uint32_t count = slot->count;
    uint64_t capacity = 0;

    receive->tag = slot->tag;
    receive->status = count > ring->max_sge ? IBV_WC_LOC_QP_OP_ERR : IBV_WC_SUCCESS;
    for (uint32_t i = 0; i < count && receive->status == IBV_WC_SUCCESS; i++) {
        receive->sges[i] = slot->sges[i];
        capacity += receive->sges[i].length;
    }
    receive->capacity = (uint32_t)MIN(capacity, UINT32_MAX);
}

bool receive_ring_take(struct receive_ring *ring, bool shared_by_cores, struct receive *receive)
{
    uint32_t number = atomic_load_explicit(&ring->taken, memory_order_relaxed);

    for (;;) {
        if (!is_posted(ring, number)) {
            /* Another core may have taken it, and the client reused the slot. */
            uint32_t before = number;
            number = atomic_load(&ring->taken);
            if (number == before)
                return false;
            continue;
        }
        copy_in(ring, slot_of(ring, number), receive);
        if (!shared_by_cores) {
            atomic_store_explicit(&ring->taken, number + 1, memory_order_relaxed);
            break;
        }
        if (atomic_compare_exchange_strong(&ring->taken, &number, number + 1))
            break;
    }
    __builtin_prefetch(slot_of(ring, number + 1));
    receive->taken = true;
    return true;
}

bool srq_take(struct srq *srq, bool shared_by_cores, struct receive *receive)
{
    if (!receive_ring_take(&srq->ring, shared_by_cores, receive))
        return false;
    uint32_t limit = atomic_load_explicit(&srq->limit, memory_order_relaxed);
    if (limit > 0 && !is_posted(&srq->ring, atomic_load(&srq->ring.taken) + limit - 1) &&
        atomic_exchange(&srq->limit, 0) > 0)
        source_raise_async(&srq->async, IBV_EVENT_SRQ_LIMIT_REACHED, srq->handle);
    return true;
}

int srq_create(struct call *call)
{
    const struct abi_srq_params *params = &call->request->srq;
    struct rnic_client *client = call->client;
    struct srq wanted = {
        .shared = client_shared(client, params->state_offset, sizeof(struct abi_srq_state)),
        .pd = client_find(client, OBJECT_PD, params->pd),
        .limit = params->limit,
    };

    if (!wanted.shared || !wanted.pd || !receive_ring_init(&wanted.ring, client, &params->ring) ||
        params->limit > params->ring.slots ||
        !channel_valid(client, params->async_channel, ABI_CHANNEL_ASYNC))
        return EINVAL;
    struct srq *srq = client_allocate(client, OBJECT_SRQ, sizeof(*srq));
    if (!srq)
        return ENOMEM;
    *srq = wanted;
    srq->pd->users++;
    source_attach(&srq->async, client, params->async_channel);
    call->reply->handle = srq->handle = client_publish(client, OBJECT_SRQ, srq);
    return 0;
}

int srq_arm(struct call *call)
{
    struct srq *srq = call->object;

    if (call->request->srq.limit > srq->ring.slots)
        return EINVAL;
    atomic_store(&srq->limit, call->request->srq.limit);
    return 0;
}

int srq_query(struct call *call)
{
    struct srq *srq = call->object;

    call->reply->srq_limit = atomic_load(&srq->limit);
    return 0;
}

int srq_destroy(struct call *call)
{
    struct srq *srq = call->object;

    if (srq->users > 0)
        return EBUSY;
    srq->pd->users--;
    source_detach(&srq->async, call);
    client_free(call->client, OBJECT_SRQ, srq->handle, srq);
    return 0;
}
