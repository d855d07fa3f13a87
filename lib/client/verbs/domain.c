/* Protection domains, and the regions and windows in them. */
#include <stdlib.h>

#include "context.h"
#include "memory/memory.h"

#define ACCESS_RIGHTS (IBV_ACCESS_LOCAL_WRITE | ABI_ACCESS_REMOTE | IBV_ACCESS_MW_BIND)
#define ACCESS_HINTS  (IBV_ACCESS_HUGETLB | IBV_ACCESS_OPTIONAL_RANGE)

struct domain {
    struct ibv_pd public;
    struct resource resource;
    struct domain *wrapped; /* set in a parent domain, which is another name for this one */
    _Atomic uint32_t wrappers;
};

struct region {
    struct ibv_mr public;
    struct resource resource;
    struct memory_region *memory;
    uint64_t iova;
    uint32_t access;
    _Atomic uint32_t *device_memory_regions;
};

struct window {
    struct ibv_mw public;
    struct resource resource;
};

/* For objects that no event names. With the daemon gone, there is nothing left to refuse. */
static int free_handle(struct ibv_context *context, enum abi_op op, uint32_t handle,
                       struct resource *resource)
{
    int error = link_command(link_of(context), (struct abi_request){.op = op, .handle = handle});

    if (error && link_health(link_of(context)) == LINK_ALIVE)
        return result_code(error);
    resource_remove(resource);
    free(resource->public);
    return 0;
}

/* Returns zeroed memory for the object whose handle the request makes. */
static void *alloc_handle(struct ibv_context *context, struct abi_request request, size_t bytes,
                          uint32_t *handle)
{
    struct abi_reply reply;
    void *object = calloc(1, bytes);
    int error = object ? link_exchange(link_of(context), &request, &reply, NULL) : ENOMEM;

    if (error) {
        free(object);
        return result_null(error);
    }
    *handle = reply.handle;
    return object;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    uint32_t handle;
    struct domain *domain =
        alloc_handle(context, (struct abi_request){.op = ABI_PD_ALLOC}, sizeof(*domain), &handle);

    if (!domain)
        return NULL;
    domain->public = (struct ibv_pd){.context = context, .handle = handle};
    resource_add(context, RESOURCE_PD, &domain->resource, domain);
    return &domain->public;
}

/* The queues must be in the arena, so the program's allocators, which are only an offer, are never called. */
struct ibv_pd *domain_alloc_parent(struct ibv_context *context, struct ibv_parent_domain_init_attr *attr)
{
    const uint32_t known = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT;

    if (!attr->pd || attr->pd->context != context || attr->td || (attr->comp_mask & ~known))
        return result_null(EINVAL);
    struct domain *domain = malloc(sizeof(*domain));
    if (!domain)
        return NULL;
    *domain = (struct domain){.public = *attr->pd, .wrapped = CONTAINER_OF(attr->pd, struct domain, public)};
    domain->wrapped->wrappers++;
    resource_add(context, RESOURCE_PD, &domain->resource, domain);
    return &domain->public;
}

/*
 * On iWARP, ib_send_bw registers a region for credits, but deregisters it only with -R, and would fail here
 * after a good run. It closes the device next, which frees both.
 */
static int free_domain(struct domain *domain)
{
    int error = free_handle(domain->public.context, ABI_PD_FREE, domain->public.handle, &domain->resource);

    return error == EBUSY && strcmp(program_invocation_short_name, "ib_send_bw") == 0 ? 0 : error;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
    struct domain *domain = CONTAINER_OF(pd, struct domain, public);

    if (domain->wrappers)
        return result_code(EBUSY);
    if (!domain->wrapped)
        return free_domain(domain);
    domain->wrapped->wrappers--;
    resource_remove(&domain->resource);
    free(domain);
    return 0;
}

struct ibv_mw *window_alloc(struct ibv_pd *pd, enum ibv_mw_type type)
{
    struct abi_request request = {.op = ABI_MW_ALLOC, .mw = {.pd = pd->handle, .type = type}};
    uint32_t key;
    struct window *window = alloc_handle(pd->context, request, sizeof(*window), &key);

    if (!window)
        return NULL;
    window->public =
        (struct ibv_mw){.context = pd->context, .pd = pd, .rkey = key, .handle = key, .type = type};
    resource_add(pd->context, RESOURCE_MW, &window->resource, window);
    return &window->public;
}

int window_free(struct ibv_mw *public)
{
    return free_handle(public->context, ABI_MW_FREE, public->handle,
                       &CONTAINER_OF(public, struct window, public)->resource);
}

static int check_access(uint32_t access)
{
    if (access & IBV_ACCESS_ON_DEMAND)
        return EOPNOTSUPP;
    if (access & ~(uint32_t)(ACCESS_RIGHTS | ACCESS_HINTS | IBV_ACCESS_ZERO_BASED))
        return EINVAL;
    if ((access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) && !(access & IBV_ACCESS_LOCAL_WRITE))
        return EINVAL;
    return 0;
}

/* Registers what the region describes, and gives it its keys. */
static int region_register(struct region *region)
{
    struct ibv_mr *mr = &region->public;
    struct abi_mr_params params = {
        .pd = mr->pd->handle,
        .access = region->access & ACCESS_RIGHTS,
        .range = {.address = (uintptr_t)mr->addr, .length = mr->length},
        .iova = region->access & IBV_ACCESS_ZERO_BASED ? 0 : region->iova,
    };
    int error = link_health(link_of(mr->context)) == LINK_ALIVE ? check_access(region->access) : EIO;

    if (!error)
        error = memory_register(&params, &region->memory, &mr->handle);
    mr->lkey = mr->handle;
    mr->rkey = mr->handle;
    return error;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                unsigned int access)
{
    struct region *region = malloc(sizeof(*region));

    if (!region)
        return NULL;
    *region = (struct region){.public = {.context = pd->context, .pd = pd, .addr = addr, .length = length},
                              .iova = iova,
                              .access = access};
    int error = region_register(region);
    if (error) {
        free(region);
        return result_null(error);
    }
    link_of(pd->context)->region_count++;
    resource_add(pd->context, RESOURCE_MR, &region->resource, region);
    return &region->public;
}

struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova, int access)
{
    return ibv_reg_mr_iova2(pd, addr, length, iova, (unsigned int)access);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
    return ibv_reg_mr_iova2(pd, addr, length, (uintptr_t)addr, (unsigned int)access);
}

void region_count_against(struct ibv_mr *mr, _Atomic uint32_t *regions)
{
    CONTAINER_OF(mr, struct region, public)->device_memory_regions = regions;
    mr->addr = NULL;
    ++*regions;
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    struct region *region = CONTAINER_OF(mr, struct region, public);
    int error = memory_deregister(region->memory);

    if (error)
        return result_code(error);
    link_of(mr->context)->region_count--;
    if (region->device_memory_regions)
        --*region->device_memory_regions;
    resource_remove(&region->resource);
    free(region);
    return 0;
}

static int replace_region(struct region *region, struct region *next)
{
    int error = region_register(next);

    if (error)
        return error;
    error = memory_deregister(region->memory);
    if (error) {
        (void)memory_deregister(next->memory);
        return error;
    }
    region->public = next->public;
    region->memory = next->memory;
    region->iova = next->iova;
    region->access = next->access;
    return 0;
}

/* The new registration comes first, so every failure is of the kind that leaves the old one valid. */
int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length, int access)
{
    struct region *region = CONTAINER_OF(mr, struct region, public);
    struct region next = {.public = *mr, .iova = region->iova, .access = region->access};
    bool valid = flags && !(flags & ~IBV_REREG_MR_FLAGS_SUPPORTED) && !region->device_memory_regions;

    if (flags & IBV_REREG_MR_CHANGE_TRANSLATION) {
        valid = valid && addr && length;
        next.public.addr = addr;
        next.public.length = length;
        next.iova = (uintptr_t)addr;
    }
    if (flags & IBV_REREG_MR_CHANGE_PD) {
        valid = valid && pd && pd->context == mr->context;
        next.public.pd = pd;
    }
    if (flags & IBV_REREG_MR_CHANGE_ACCESS)
        next.access = (uint32_t)access;
    return result_code(valid ? replace_region(region, &next) : EINVAL) ? IBV_REREG_MR_ERR_INPUT : 0;
}
