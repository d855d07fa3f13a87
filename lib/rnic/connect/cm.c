#include "connect/cm.h"

#include "core.h"
#include "stream/stream.h"

#define RESOLVE_POLL_NS    NS_PER_MS
#define RESOLVE_BATCH      256U
#define RESOLVE_TIMEOUT_MS 2000U /* where the program gives none */
#define RESOLVE_MS_MAX     60000U
/* Programs ask for backlogs of 0 or 3, and count on a burst being held anyway. */
#define BACKLOG_MIN 4096U

struct cm_id *cm_allocate(struct rnic_client *client, uint32_t channel)
{
    struct cm_id *id = client_allocate(client, OBJECT_ID, sizeof(*id));

    if (!id)
        return NULL;
    id->client = client;
    id->reservation = -1;
    TAILQ_INIT(&id->requests);
    source_attach(&id->events, client, channel);
    id->handle = client_publish(client, OBJECT_ID, id);
    return id;
}

void cm_raise(struct cm_id *id, struct abi_event *event)
{
    event->handle = id->handle;
    event->route = id->route;
    source_raise(&id->events, event);
}

static bool names_channel(const struct call *call)
{
    return call->request->id_channel != 0 &&
           channel_valid(call->client, call->request->id_channel, ABI_CHANNEL_CM);
}

int cm_create(struct call *call)
{
    if (!names_channel(call))
        return EINVAL;
    const struct cm_id *id = cm_allocate(call->client, call->request->id_channel);
    if (!id)
        return ENOMEM;
    call->reply->handle = id->handle;
    return 0;
}

static void destroy(struct cm_id *id, struct call *call)
{
    cm_request_fetched(id);
    cm_abandon_stream(id);
    if (id->state == CM_RESOLVING)
        TAILQ_REMOVE(&id->client->rnic->resolving, id, link);
    port_space_release(id);
    source_detach(&id->events, call);
    client_free(id->client, OBJECT_ID, id->handle, id);
}

int cm_destroy(struct call *call)
{
    struct cm_id *id = call->object;

    while (id->request_count > 0)
        destroy(TAILQ_FIRST(&id->requests), call);
    destroy(id, call);
    return 0;
}

int cm_migrate(struct call *call)
{
    struct cm_id *id = call->object;
    struct cm_id *request;

    if (!names_channel(call))
        return EINVAL;
    /* Its core may be about to raise an event. */
    cores_pause(call->client->rnic);
    TAILQ_FOREACH(request, &id->requests, link)
        source_move(&request->events, call, call->request->id_channel);
    source_move(&id->events, call, call->request->id_channel);
    cores_resume(call->client->rnic);
    return 0;
}

static void set_traffic_class(struct cm_id *id, uint8_t traffic_class)
{
    id->traffic_class = traffic_class;
    if (!id->core)
        return;
    core_borrow(id->core);
    if (id->stream && id->stream->conn)
        tcp_set_traffic_class(id->stream->conn, traffic_class);
    core_return(id->core);
}

int cm_set_option(struct call *call)
{
    const struct abi_option *option = &call->request->option;
    struct cm_id *id = call->object;

    switch (option->name) {
    case RDMA_OPTION_ID_TOS:
        set_traffic_class(id, (uint8_t)option->value);
        return 0;
    case RDMA_OPTION_ID_REUSEADDR:
        if (id->state != CM_IDLE && (!option->value || id->state == CM_LISTENING))
            return EINVAL;
        id->reuse_address = option->value;
        return 0;
    case RDMA_OPTION_ID_AFONLY:
        if (id->state != CM_IDLE && id->state != CM_BOUND)
            return EINVAL;
        id->one_family = option->value;
        return 0;
    case RDMA_OPTION_ID_ACK_TIMEOUT:
        return 0; /* a hint for InfiniBand's fixed timer; TCP measures its own */
    default:
        return EOPNOTSUPP;
    }
}

static int bind_to(struct cm_id *id, const struct ip_endpoint *local, bool claim_port)
{
    if (!ip_addr_is_any(&local->addr) && !tcp_is_local(&id->client->rnic->config.tcp, &local->addr))
        return EADDRNOTAVAIL;
    id->route.local = *local;
    id->port_picked = local->port == 0;
    return claim_port ? port_space_bind(id) : 0;
}

int cm_bind(struct call *call)
{
    struct cm_id *id = call->object;
    int error = id->state == CM_IDLE ? bind_to(id, &call->request->route.local, true) : EINVAL;

    if (error)
        return error;
    id->state = CM_BOUND;
    call->reply->route = id->route;
    return 0;
}

int cm_listen(struct call *call)
{
    struct cm_id *id = call->object;

    if (id->state != CM_BOUND && id->state != CM_LISTENING)
        return EINVAL;
    id->backlog = MAX(call->request->backlog, BACKLOG_MIN);
    return id->state == CM_BOUND ? port_space_listen(id) : 0;
}

static void end_resolving(struct cm_id *id, int error)
{
    TAILQ_REMOVE(&id->client->rnic->resolving, id, link);
    id->state = id->holds_port ? CM_BOUND : CM_IDLE;
    if (!error)
        id->state = CM_ADDR_RESOLVED;
    cm_raise(id, &(struct abi_event){.type = error ? RDMA_CM_EVENT_ADDR_ERROR : RDMA_CM_EVENT_ADDR_RESOLVED,
                                     .status = -error});
}

/* Every core hears a neighbour's answer, so the first can ask for all. */
static void continue_resolving(struct cm_id *id)
{
    struct rnic *rnic = id->client->rnic;
    int error = 0;

    if (!tcp_is_local(&rnic->config.tcp, &id->route.remote.addr)) {
        core_borrow(rnic->cores[0]);
        error = tcp_resolve(rnic->cores[0]->tcp, &id->route.remote.addr);
        core_return(rnic->cores[0]);
    }
    if (error != EINPROGRESS)
        end_resolving(id, error);
    else if (rnic->now_ns >= id->resolve_deadline_ns)
        end_resolving(id, ETIMEDOUT);
}

/* A batch at a time, in rotation, so that many unanswered ids do not hold up the control thread. */
uint64_t cm_service_resolving(struct rnic *rnic)
{
    struct cm_id *last = TAILQ_LAST(&rnic->resolving, cm_id_queue);

    if (!last)
        return NEVER_NS;
    if (rnic->now_ns < rnic->resolve_due_ns)
        return rnic->resolve_due_ns;
    core_borrow(rnic->cores[0]);
    struct cm_id *id = NULL;
    for (uint32_t count = 0; count < RESOLVE_BATCH && id != last; count++) {
        id = TAILQ_FIRST(&rnic->resolving);
        TAILQ_REMOVE(&rnic->resolving, id, link);
        TAILQ_INSERT_TAIL(&rnic->resolving, id, link);
        continue_resolving(id);
    }
    core_return(rnic->cores[0]);
    rnic->resolve_due_ns = rnic->now_ns + RESOLVE_POLL_NS;
    return rnic->resolve_due_ns;
}

/* Fills in what the program left open. As with sockets, a wildcard destination is this host. */
static int complete_route(struct cm_id *id)
{
    struct rnic *rnic = id->client->rnic;
    struct ip_endpoint *local = &id->route.local;
    struct ip_addr *remote = &id->route.remote.addr;
    struct ip_addr source;

    if (ip_addr_is_any(remote) && !ip_addr_is_any(&local->addr))
        *remote = local->addr;
    else if (ip_addr_is_any(remote))
        ip_addr_parse(ip_addr_is_v4(remote) ? "127.0.0.1" : "::1", remote);
    int error = tcp_pick_source(&rnic->config.tcp, remote, &source);
    if (error)
        return error;
    if (ip_addr_is_any(&local->addr))
        local->addr = source;
    if (ip_addr_is_v4(&local->addr) != ip_addr_is_v4(remote) ||
        (ip_addr_is_loopback(&local->addr) && !tcp_is_local(&rnic->config.tcp, remote)))
        return ENETUNREACH;
    if (local->port == 0)
        local->port = port_space_next_outgoing(rnic, &rnic->ports.next_outgoing);
    return 0;
}

int cm_resolve_addr(struct call *call)
{
    const struct abi_route *route = &call->request->route;
    struct cm_id *id = call->object;
    struct rnic *rnic = call->client->rnic;
    int error = id->state == CM_IDLE || id->state == CM_BOUND ? 0 : EINVAL;

    if (id->state == CM_IDLE)
        error = bind_to(id, &route->local, route->local.port != 0);
    if (error)
        return error;
    id->route.remote = route->remote;
    id->state = CM_RESOLVING;
    id->resolve_deadline_ns =
        rnic->now_ns +
        (route->timeout_ms ? MIN(route->timeout_ms, RESOLVE_MS_MAX) : RESOLVE_TIMEOUT_MS) * NS_PER_MS;
    TAILQ_INSERT_TAIL(&rnic->resolving, id, link);
    error = complete_route(id);
    if (error)
        end_resolving(id, error);
    else
        continue_resolving(id);
    call->reply->route = id->route;
    return 0;
}

int cm_resolve_route(struct call *call)
{
    struct cm_id *id = call->object;

    if (id->state != CM_ADDR_RESOLVED)
        return EINVAL;
    id->state = CM_ROUTE_RESOLVED;
    cm_raise(id, &(struct abi_event){.type = RDMA_CM_EVENT_ROUTE_RESOLVED});
    return 0;
}
