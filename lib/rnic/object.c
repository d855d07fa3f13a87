/* A client's objects: their handles, and what they count against. */
#include "client.h"

#include <stdlib.h>

#include "core.h"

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
