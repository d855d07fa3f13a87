#include "memory/region.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core.h"
#include "memory/mapping.h"

#define ACCESS_KNOWN                                                                                         \
    (ABI_ACCESS_REMOTE | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND | IBV_ACCESS_ZERO_BASED |               \
     IBV_ACCESS_HUGETLB)

static uint32_t reserve_name(struct rnic_client *client)
{
    if (!name_table_full(&client->keys))
        return name_reserve(&client->keys, client->rnic);
    cores_pause(client->rnic);
    uint32_t name = name_reserve(&client->keys, client->rnic);
    cores_resume(client->rnic);
    return name;
}

void *keyed_allocate(struct rnic_client *client, struct pd *pd, size_t bytes, uint32_t *key)
{
    if (!quota_take(client, QUOTA_mrs, 1))
        return NULL;
    uint32_t name = reserve_name(client);
    struct keyed *keyed = name ? calloc(1, bytes) : NULL;
    if (!keyed) {
        quota_give_back(client, QUOTA_mrs, 1);
        return NULL;
    }
    *keyed = (struct keyed){.named.name = name, .pd = pd};
    pd->users++;
    *key = name << ABI_KEY_TAG_BITS | (uint8_t)device_random(client->rnic);
    return keyed;
}

void keyed_free(struct rnic_client *client, struct keyed *keyed)
{
    keyed->pd->users--;
    quota_give_back(client, QUOTA_mrs, 1);
    free(keyed);
}

static uint64_t end_of(const struct abi_range *range)
{
    return range->address + range->length;
}

/* Addresses serve as offsets in /proc/self/mem, so they must fit an off_t. */
static bool range_valid(const struct abi_range *range)
{
    return range->address <= INT64_MAX && range->length <= INT64_MAX - range->address;
}

static bool params_valid(const struct abi_mr_params *params)
{
    uint64_t page = (uint64_t)getpagesize();

    if ((params->access & ~(uint32_t)ACCESS_KNOWN) ||
        (access_needs_write(params->access) && !(params->access & IBV_ACCESS_LOCAL_WRITE)))
        return false;
    if (!range_valid(&params->range) || params->range.length > UINT64_MAX - params->iova)
        return false;
    return params->direct.length == 0 || (range_valid(&params->direct) && params->direct.address % page == 0);
}

/* Maps no more than the region's own pages, however large a window the client offers. */
static int map_window(struct call *call, struct region *region)
{
    const struct abi_mr_params *params = &call->request->mr;
    struct stat file;

    if (params->direct.length == 0)
        return 0;
    if (!call->passed || call->passed->count != 1 || fstat(call->passed->fds[0], &file) != 0)
        return EBADF;
    uint64_t page = (uint64_t)MAX(file.st_blksize, getpagesize()); /* huge pages are mapped whole */
    uint64_t first = MAX(params->direct.address, params->range.address / page * page);
    uint64_t end = MIN(end_of(&params->direct), round_up(end_of(&params->range), page));
    if (first >= end || params->direct_offset > INT64_MAX)
        return EINVAL;
    int error =
        mapping_open(call->client, call->passed->fds[0],
                     params->direct_offset + (first - params->direct.address), end - first, &region->mapped);
    if (region->mapped)
        region->direct = (struct abi_range){first, end - first};
    return error;
}

static void free_region(struct rnic_client *client, struct region *region)
{
    mapping_close(client, region->mapped, region->direct.length);
    quota_give_back(client, QUOTA_registered_bytes, region->range.length);
    keyed_free(client, &region->keyed);
}

int region_register(struct call *call)
{
    const struct abi_mr_params *params = &call->request->mr;
    struct rnic_client *client = call->client;
    struct pd *pd = client_find(client, OBJECT_PD, params->pd);
    uint32_t key;

    if (!pd || !params_valid(params))
        return EINVAL;
    if (!quota_take(client, QUOTA_registered_bytes, params->range.length))
        return ENOMEM;
    struct region *region = keyed_allocate(client, pd, sizeof(*region), &key);
    if (!region) {
        quota_give_back(client, QUOTA_registered_bytes, params->range.length);
        return ENOMEM;
    }
    region->key = key;
    region->access = params->access;
    region->iova = params->access & IBV_ACCESS_ZERO_BASED ? 0 : params->iova;
    region->range = params->range;
    int error = map_window(call, region);
    if (error) {
        free_region(client, region);
        return error;
    }
    name_add(&client->keys, &region->keyed.named);
    call->reply->handle = key;
    call->reply->mr.direct = region->mapped != NULL;
    return 0;
}

/* Pauses the cores at a moment when nothing is touching the client's memory. False means ask again. */
static bool pause_access(struct rnic_client *client)
{
    cores_pause(client->rnic);
    if (indirect_quiesce(&client->memory))
        return true;
    cores_resume(client->rnic);
    return false;
}

int region_deregister(struct call *call)
{
    struct rnic_client *client = call->client;
    struct region *region = region_find(client, call->request->handle);

    if (!region)
        return EINVAL;
    if (!pause_access(client))
        return EAGAIN;
    bool busy = atomic_load(&region->windows) > 0;
    if (!busy)
        name_remove(&client->keys, &region->keyed.named);
    cores_resume(client->rnic);
    if (busy)
        return EBUSY;
    free_region(client, region);
    return 0;
}

int region_detach(struct call *call)
{
    struct region *region = region_find(call->client, call->request->handle);

    if (!region)
        return EINVAL;
    uint8_t *mapped = region->mapped;
    uint64_t length = region->direct.length;
    cores_pause(call->client->rnic);
    region->mapped = NULL;
    region->direct = (struct abi_range){0};
    cores_resume(call->client->rnic);
    mapping_close(call->client, mapped, length);
    return 0;
}

int region_revoke(struct call *call)
{
    const struct abi_range *gone = &call->request->range;
    struct region *region = region_find(call->client, call->request->handle);

    if (!region || !range_valid(gone) || gone->length == 0)
        return EINVAL;
    if (!pause_access(call->client))
        return EAGAIN;
    const struct abi_range *before = region->lost.length > 0 ? &region->lost : gone;
    uint64_t first = MIN(before->address, gone->address);
    region->lost = (struct abi_range){first, MAX(end_of(before), end_of(gone)) - first};
    cores_resume(call->client->rnic);
    return 0;
}

int region_pause_all(struct call *call)
{
    if (!pause_access(call->client))
        return EAGAIN;
    call->client->memory.pauses++;
    cores_resume(call->client->rnic);
    return 0;
}

int region_resume_all(struct call *call)
{
    if (call->client->memory.pauses == 0)
        return EINVAL;
    cores_pause(call->client->rnic);
    call->client->memory.pauses--;
    cores_resume(call->client->rnic);
    return 0;
}

void region_free_all(struct rnic_client *client)
{
    for (uint32_t i = 0; i < client->keys.capacity; i++) {
        struct keyed *keyed = (struct keyed *)client->keys.slots[i];

        if (keyed && keyed->is_window)
            keyed_free(client, keyed);
        else if (keyed)
            free_region(client, (struct region *)keyed);
    }
    name_table_free(&client->keys);
}
