#include "queue/srq.h"

#include "memory/arena.h"
#include "memory/domain.h"

bool srq_take(struct srq *srq, bool shared_by_cores, struct receive *receive)
{
    if (!receive_ring_take(&srq->ring, shared_by_cores, receive))
        return false;
    uint32_t limit = atomic_load_explicit(&srq->limit, memory_order_relaxed);
    if (limit > 0 && !receive_ring_has(&srq->ring, atomic_load(&srq->ring.taken) + limit - 1) &&
        atomic_exchange(&srq->limit, 0) > 0)
        source_raise_async(&srq->async, IBV_EVENT_SRQ_LIMIT_REACHED, srq->handle);
    return true;
}

int srq_create(struct call *call)
{
    const struct abi_srq_params *params = &call->request->srq;
    struct rnic_client *client = call->client;
    struct srq wanted = {
        .shared = arena_find(client, params->state_offset, sizeof(struct abi_srq_state)),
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
