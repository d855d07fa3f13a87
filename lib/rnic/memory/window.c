#include "memory/window.h"

#include <iwarp/ddp.h>

#include "core.h"
#include "queue/qp.h"

struct window {
    struct keyed keyed;
    enum ibv_mw_type type;
    pthread_mutex_t lock;
    uint32_t key;
    uint32_t qp_number; /* type 2 serves only the queue pair that bound it */
    struct grant grant; /* no region while unbound */
};

static struct window *window_find(const struct rnic_client *client, uint32_t key)
{
    struct keyed *keyed = keyed_find(client, key);

    return keyed && keyed->is_window ? (struct window *)keyed : NULL;
}

static void set_grant(struct window *window, const struct grant *grant)
{
    if (grant->region)
        atomic_fetch_add(&grant->region->windows, 1);
    if (window->grant.region)
        atomic_fetch_sub(&window->grant.region->windows, 1);
    window->grant = *grant;
}

int window_alloc(struct call *call)
{
    struct pd *pd = client_find(call->client, OBJECT_PD, call->request->mw.pd);
    uint32_t type = call->request->mw.type;

    if (!pd || (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2))
        return EINVAL;
    struct window *window = keyed_allocate(call->client, pd, sizeof(*window), &call->reply->handle);
    if (!window)
        return ENOMEM;
    window->keyed.is_window = true;
    window->type = type;
    window->key = call->reply->handle;
    pthread_mutex_init(&window->lock, NULL);
    name_add(&call->client->keys, &window->keyed.named);
    return 0;
}

int window_free(struct call *call)
{
    struct window *window = window_find(call->client, call->request->handle);

    if (!window)
        return EINVAL;
    cores_pause(call->client->rnic);
    name_remove(&call->client->keys, &window->keyed.named);
    cores_resume(call->client->rnic);
    set_grant(window, &(struct grant){0});
    keyed_free(call->client, &window->keyed);
    return 0;
}

/* An empty binding grants nothing, which is how a type 1 window is unbound. */
static bool grant_for(const struct qp *qp, const struct abi_bind *bind, struct grant *grant)
{
    struct region *region = region_find(qp->client, bind->region_key);

    *grant = (struct grant){0};
    if (bind->length == 0)
        return bind->window_type == IBV_MW_TYPE_1;
    if (!region || region->keyed.pd != qp->pd || !(region->access & IBV_ACCESS_MW_BIND) ||
        (access_needs_write(bind->access) && !(region->access & IBV_ACCESS_LOCAL_WRITE)) ||
        ddp_check_range(region->iova, region->range.length, bind->address, bind->length) != TERM_NONE)
        return false;
    *grant = (struct grant){
        .region = region,
        .access = bind->access & ABI_ACCESS_REMOTE,
        .iova = bind->access & IBV_ACCESS_ZERO_BASED ? 0 : bind->address,
        .length = bind->length,
        .address = region->range.address + (bind->address - region->iova),
    };
    return true;
}

bool window_bind(const struct qp *qp, const struct abi_bind *bind)
{
    struct window *window = window_find(qp->client, bind->window_key);
    struct grant grant;

    if (!window || window->keyed.pd != qp->pd || window->type != bind->window_type ||
        !grant_for(qp, bind, &grant))
        return false;
    pthread_mutex_lock(&window->lock);
    bool available = window->type == IBV_MW_TYPE_1 || !window->grant.region;
    if (available) {
        set_grant(window, &grant);
        window->key = bind->window_key;
        window->qp_number = qp_number(qp);
    }
    pthread_mutex_unlock(&window->lock);
    return available;
}

static bool bound_for(const struct window *window, const struct qp *qp, uint32_t key)
{
    return window->grant.region && window->key == key &&
           (window->type == IBV_MW_TYPE_1 || window->qp_number == qp_number(qp));
}

static struct window *find_invalidatable(const struct qp *qp, uint32_t key)
{
    struct window *window = window_find(qp->client, key);

    return window && window->type == IBV_MW_TYPE_2 && window->keyed.pd == qp->pd ? window : NULL;
}

bool window_can_invalidate(const struct qp *qp, uint32_t key)
{
    struct window *window = find_invalidatable(qp, key);
    struct grant grant;

    return window && window_grant(&window->keyed, qp, key, &grant);
}

bool window_invalidate(const struct qp *qp, uint32_t key, bool by_peer)
{
    struct window *window = find_invalidatable(qp, key);

    if (!window)
        return false;
    pthread_mutex_lock(&window->lock);
    bool allowed = by_peer ? bound_for(window, qp, key) : window->key == key;
    if (allowed)
        set_grant(window, &(struct grant){0});
    pthread_mutex_unlock(&window->lock);
    return allowed;
}

bool window_grant(struct keyed *keyed, const struct qp *qp, uint32_t key, struct grant *grant)
{
    struct window *window = (struct window *)keyed;

    pthread_mutex_lock(&window->lock);
    bool bound = bound_for(window, qp, key);
    *grant = window->grant;
    pthread_mutex_unlock(&window->lock);
    return bound;
}
