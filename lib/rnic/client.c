#include "client.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "connect/cm.h"
#include "core.h"
#include "memory/region.h"
#include "memory/window.h"
#include "queue/cq.h"
#include "queue/qp.h"

/* While a large client is cleaned up, the cores get to serve the others, and to send the resets so far. */
#define CLOSE_BATCH    256U
#define CLOSE_PAUSE_US 200

static const enum quota quota_of[OBJECT_KINDS] = {
    [OBJECT_ID] = QUOTA_connections, [OBJECT_QP] = QUOTA_qps, [OBJECT_SRQ] = QUOTA_srqs,
    [OBJECT_CQ] = QUOTA_cqs,         [OBJECT_PD] = QUOTA_pds, [OBJECT_CHANNEL] = QUOTA_channels,
};

static bool reserve_handle(struct rnic_client *client, enum object_kind kind)
{
    struct handle_table *table = &client->objects[kind];

    if (kind != OBJECT_QP || !handle_table_full(table))
        return handle_reserve(table);
    if (handle_next(table) >= ABI_QP_HANDLES)
        return false;
    cores_pause(client->rnic);
    bool reserved = handle_reserve(table);
    cores_resume(client->rnic);
    return reserved;
}

void *client_allocate(struct rnic_client *client, enum object_kind kind, size_t bytes)
{
    if (!quota_take(client, quota_of[kind], 1))
        return NULL;
    void *object = reserve_handle(client, kind) ? calloc(1, bytes) : NULL;
    if (!object)
        quota_give_back(client, quota_of[kind], 1);
    return object;
}

uint32_t client_publish(struct rnic_client *client, enum object_kind kind, void *object)
{
    return handle_add(&client->objects[kind], object);
}

void client_free(struct rnic_client *client, enum object_kind kind, uint32_t handle, void *object)
{
    if (handle)
        handle_remove(&client->objects[kind], handle);
    quota_give_back(client, quota_of[kind], 1);
    free(object);
}

void *client_shared(const struct rnic_client *client, uint64_t offset, uint64_t bytes)
{
    if (offset % CACHE_LINE_BYTES != 0 || offset < ABI_ARENA_FIRST_FREE || offset > ABI_ARENA_BYTES ||
        bytes > ABI_ARENA_BYTES - offset)
        return NULL;
    return client->arena + offset;
}

void *client_ring(const struct rnic_client *client, const struct abi_ring *ring, uint32_t slots_max,
                  size_t stride)
{
    if (ring->slots == 0 || ring->slots > slots_max || !powerof2(ring->slots))
        return NULL;
    return client_shared(client, ring->offset, ring->slots * stride);
}

static int open_arena(struct rnic_client *client, struct abi_fds *returned)
{
    int fd = memfd_create("weft-queues", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    void *arena = MAP_FAILED;

    if (fd < 0)
        return errno;
    if (ftruncate(fd, ABI_ARENA_BYTES) == 0 &&
        fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) == 0)
        arena = mmap(NULL, ABI_ARENA_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, fd, 0);
    if (arena == MAP_FAILED) {
        close(fd);
        return ENOMEM;
    }
    madvise(arena, ABI_ARENA_BYTES, MADV_DONTDUMP);
    client->arena = arena;
    returned->fds[returned->count++] = fd;
    return 0;
}

static void take_seats(struct rnic_client *client)
{
    for (uint32_t i = 0; i < client->rnic->core_count; i++) {
        struct rnic_core *core = client->rnic->cores[i];
        struct seat *seat = &client->seats[i];

        *seat = (struct seat){.bell = (struct abi_doorbell *)client->arena + i, .client = client};
        TAILQ_INIT(&seat->srq_waiters);
        /* The core may be asleep. If it is not, this costs the client one needless wake-up. */
        atomic_store(&seat->bell->asleep, !client->rnic->config.never_sleep);
        core_borrow(core);
        TAILQ_INSERT_TAIL(&core->seats, seat, link);
        core_return(core);
    }
}

static struct abi_device describe_device(const struct rnic *rnic)
{
    const struct rnic_limits *limits = &rnic->config.limits;

    return (struct abi_device){
        .core_count = rnic->core_count,
        .never_sleep = rnic->config.never_sleep,
        .max_qp = (uint32_t)MIN(limits->qps, ABI_QP_HANDLES - 1),
        .max_cq = (uint32_t)MIN(limits->cqs, INT32_MAX),
        .max_mr = (uint32_t)MIN(limits->mrs, 1U << (NAME_BITS - 1)),
        .max_pd = (uint32_t)MIN(limits->pds, INT32_MAX),
        .max_srq = (uint32_t)MIN(limits->srqs, INT32_MAX),
        .max_mr_bytes = limits->registered_bytes,
    };
}

static int admit(struct rnic_client *client, const struct abi_fds *passed, struct abi_fds *returned)
{
    if (!passed || passed->count != 1)
        return EBADF;
    if (!quota_join(client))
        return ENOMEM;
    int error = indirect_open(&client->memory, passed->fds[0]);
    if (!error) {
        error = open_arena(client, returned);
        if (error)
            indirect_close(&client->memory);
    }
    if (error)
        quota_leave(client);
    return error;
}

static void start_reply(struct abi_reply *reply, struct abi_fds *returned)
{
    memset(reply, 0, sizeof(*reply)); /* padding too: it goes to another process */
    reply->version = ABI_VERSION;
    returned->count = 0;
}

int rnic_client_open(struct rnic *rnic, const struct rnic_identity *identity, const struct abi_fds *passed,
                     struct abi_reply *reply, struct abi_fds *returned, uint64_t now_ns,
                     struct rnic_client **opened)
{
    struct rnic_client *client =
        aligned_alloc(CACHE_LINE_BYTES, sizeof(*client) + rnic->core_count * sizeof(struct seat));

    device_set_time(rnic, now_ns);
    start_reply(reply, returned);
    if (!client)
        return reply->error = ENOMEM;
    *client =
        (struct rnic_client){.rnic = rnic, .identity = *identity, .event_lock = PTHREAD_MUTEX_INITIALIZER};
    TAILQ_INIT(&client->owing);
    client->identity.name[sizeof(client->identity.name) - 1] = '\0';
    reply->error = admit(client, passed, returned);
    if (reply->error) {
        free(client);
        return reply->error;
    }
    take_seats(client);
    TAILQ_INSERT_TAIL(&rnic->clients, client, link);
    reply->device = describe_device(rnic);
    *opened = client;
    return 0;
}

static int query_port(struct call *call)
{
    const struct rnic *rnic = call->client->rnic;
    const struct tcp_config *config = &rnic->config.tcp;
    struct abi_port *port = &call->reply->port;

    memcpy(port->mac, config->mac, sizeof(port->mac));
    port->link_up = rnic->link_up;
    port->mtu = config->mtu;
    port->address_count = MIN(config->address_count, ABI_ADDRESSES_MAX);
    for (uint32_t i = 0; i < port->address_count; i++)
        port->addresses[i] = config->addresses[i].addr;
    if (port->address_count == 0)
        port->addresses[port->address_count++] = ip_addr_from_v4(htobe32(INADDR_LOOPBACK));
    return 0;
}

static int pd_alloc(struct call *call)
{
    struct pd *pd = client_allocate(call->client, OBJECT_PD, sizeof(*pd));

    if (!pd)
        return ENOMEM;
    call->reply->handle = client_publish(call->client, OBJECT_PD, pd);
    return 0;
}

static int pd_free(struct call *call)
{
    struct pd *pd = call->object;

    if (pd->users > 0)
        return EBUSY;
    client_free(call->client, OBJECT_PD, call->request->handle, pd);
    return 0;
}

#define NO_OBJECT OBJECT_KINDS

static const struct {
    int (*handle)(struct call *call);
    enum object_kind acts_on;
} handlers[ABI_OP_COUNT] = {
    [ABI_QUERY_PORT] = {query_port, NO_OBJECT},
    [ABI_PD_ALLOC] = {pd_alloc, NO_OBJECT},
    [ABI_PD_FREE] = {pd_free, OBJECT_PD},
    [ABI_MR_REGISTER] = {region_register, NO_OBJECT},
    [ABI_MR_DEREGISTER] = {region_deregister, NO_OBJECT},
    [ABI_MR_DETACH] = {region_detach, NO_OBJECT},
    [ABI_MR_REVOKE] = {region_revoke, NO_OBJECT},
    [ABI_MEMORY_PAUSE] = {region_pause_all, NO_OBJECT},
    [ABI_MEMORY_RESUME] = {region_resume_all, NO_OBJECT},
    [ABI_MW_ALLOC] = {window_alloc, NO_OBJECT},
    [ABI_MW_FREE] = {window_free, NO_OBJECT},
    [ABI_CHANNEL_CREATE] = {channel_create, NO_OBJECT},
    [ABI_CHANNEL_DESTROY] = {channel_destroy, OBJECT_CHANNEL},
    [ABI_CHANNEL_NEXT] = {channel_next, OBJECT_CHANNEL},
    [ABI_CQ_CREATE] = {cq_create, NO_OBJECT},
    [ABI_CQ_RESIZE] = {cq_resize, OBJECT_CQ},
    [ABI_CQ_DESTROY] = {cq_destroy, OBJECT_CQ},
    [ABI_SRQ_CREATE] = {srq_create, NO_OBJECT},
    [ABI_SRQ_ARM] = {srq_arm, OBJECT_SRQ},
    [ABI_SRQ_QUERY] = {srq_query, OBJECT_SRQ},
    [ABI_SRQ_DESTROY] = {srq_destroy, OBJECT_SRQ},
    [ABI_QP_CREATE] = {qp_create, NO_OBJECT},
    [ABI_QP_MODIFY] = {qp_modify, OBJECT_QP},
    [ABI_QP_QUERY] = {qp_query, OBJECT_QP},
    [ABI_QP_DESTROY] = {qp_destroy, OBJECT_QP},
    [ABI_ID_CREATE] = {cm_create, NO_OBJECT},
    [ABI_ID_DESTROY] = {cm_destroy, OBJECT_ID},
    [ABI_ID_MIGRATE] = {cm_migrate, OBJECT_ID},
    [ABI_ID_SET_OPTION] = {cm_set_option, OBJECT_ID},
    [ABI_ID_BIND] = {cm_bind, OBJECT_ID},
    [ABI_ID_RESOLVE_ADDR] = {cm_resolve_addr, OBJECT_ID},
    [ABI_ID_RESOLVE_ROUTE] = {cm_resolve_route, OBJECT_ID},
    [ABI_ID_LISTEN] = {cm_listen, OBJECT_ID},
    [ABI_ID_CONNECT] = {cm_connect, OBJECT_ID},
    [ABI_ID_ACCEPT] = {cm_accept, OBJECT_ID},
    [ABI_ID_REJECT] = {cm_reject, OBJECT_ID},
    [ABI_ID_DISCONNECT] = {cm_disconnect, OBJECT_ID},
};

static int dispatch(struct call *call)
{
    uint32_t op = call->request->op;

    if (op >= ABI_OP_COUNT || !handlers[op].handle)
        return EOPNOTSUPP;
    if (handlers[op].acts_on != NO_OBJECT) {
        call->object = client_find(call->client, handlers[op].acts_on, call->request->handle);
        if (!call->object)
            return EINVAL;
    }
    return handlers[op].handle(call);
}

void rnic_client_request(struct rnic_client *client, const struct abi_request *request,
                         const struct abi_fds *passed, struct abi_reply *reply, struct abi_fds *returned,
                         uint64_t now_ns)
{
    device_set_time(client->rnic, now_ns);
    start_reply(reply, returned);
    reply->error = dispatch(&(struct call){client, request, passed, reply, returned, NULL});
}

static void leave_seats(struct rnic_client *client)
{
    cores_pause(client->rnic);
    client->memory.pauses++; /* its connections must not fail one by one on memory that is gone */
    for (uint32_t i = 0; i < client->rnic->core_count; i++)
        TAILQ_REMOVE(&client->rnic->cores[i]->seats, &client->seats[i], link);
    cores_resume(client->rnic);
}

static void destroy_all(struct rnic_client *client, enum object_kind kind, int (*destroy)(struct call *call))
{
    struct abi_reply unread;

    for (uint32_t handle = 1; handle <= client->objects[kind].highest; handle++) {
        struct call call = {.client = client,
                            .request = &(struct abi_request){.handle = handle},
                            .reply = &unread,
                            .object = client_find(client, kind, handle)};

        if (call.object)
            destroy(&call);
        if (call.object && kind == OBJECT_QP && handle % CLOSE_BATCH == 0)
            usleep(CLOSE_PAUSE_US);
    }
}

void rnic_client_close(struct rnic_client *client, uint64_t now_ns)
{
    device_set_time(client->rnic, now_ns);
    leave_seats(client);
    destroy_all(client, OBJECT_QP, qp_destroy_abruptly);
    destroy_all(client, OBJECT_ID, cm_destroy);
    destroy_all(client, OBJECT_SRQ, srq_destroy);
    destroy_all(client, OBJECT_CQ, cq_destroy);
    region_free_all(client);
    destroy_all(client, OBJECT_PD, pd_free);
    destroy_all(client, OBJECT_CHANNEL, channel_destroy);

    for (uint32_t kind = 0; kind < OBJECT_KINDS; kind++)
        handle_table_free(&client->objects[kind]);
    munmap(client->arena, ABI_ARENA_BYTES);
    indirect_close(&client->memory);
    TAILQ_REMOVE(&client->rnic->clients, client, link);
    quota_leave(client);
    free(client);
}
