#include <errno.h>
#include <infiniband/verbs.h>
#include <pthread.h>

#include "../link.h"
#include "keys.h"
#include "memory.h"
#include "record.h"

#define WRITING_ACCESS                                                                                       \
    (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND)

struct memory_region {
    uint64_t generation;
    struct key_entry entry;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t generation;

int memory_register(const struct abi_mr_params *params, struct memory_region **region, uint32_t *key)
{
    struct abi_request request = {.op = ABI_MR_REGISTER, .mr = *params};
    struct range range = {params->range.address, params->range.address + params->range.length};
    struct abi_reply reply;

    if (range.end < range.start || range.end > UINTPTR_MAX - page_bytes())
        return EINVAL;
    if (!range_is_empty(range) &&
        !system_advise(range_rounded_out(range, page_bytes()),
                       params->access & WRITING_ACCESS ? MADV_POPULATE_WRITE : MADV_POPULATE_READ))
        return EFAULT;
    request.mr.direct = (struct abi_range){0};
    pthread_mutex_lock(&lock);
    struct memory_region *made = record_get();
    int error = made ? link_call(&request, NULL, &reply, NULL) : ENOMEM;
    if (!error) {
        made->generation = generation;
        made->entry.pd = params->pd;
        made->entry.iova = params->iova;
        made->entry.range = range;
        keys_add(&made->entry, reply.handle);
        *region = made;
        *key = reply.handle;
    } else if (made) {
        record_put(made);
    }
    pthread_mutex_unlock(&lock);
    return error;
}

int memory_deregister(struct memory_region *region)
{
    struct abi_request request = {.op = ABI_MR_DEREGISTER, .handle = region->entry.key};
    struct abi_reply reply;

    pthread_mutex_lock(&lock);
    bool own = region->generation == generation;
    bool busy = own && link_call(&request, NULL, &reply, NULL) == EBUSY;
    if (own && !busy)
        keys_remove(&region->entry);
    if (!busy)
        record_put(region);
    pthread_mutex_unlock(&lock);
    return busy ? EBUSY : 0;
}

void memory_fork_prepare(void)
{
    pthread_mutex_lock(&lock);
}

void memory_fork_parent(void)
{
    pthread_mutex_unlock(&lock);
}

void memory_fork_child(void)
{
    generation++;
    keys_clear();
    pthread_mutex_unlock(&lock);
}
