#include <base/pool.h>

#include <sys/mman.h>

#define SMALL_POOL_BYTES ((size_t)2 << 20)

bool pool_init(struct pool *pool, size_t object_bytes, uint32_t capacity)
{
    *pool = (struct pool){.object_bytes = round_up(object_bytes, CACHE_LINE_BYTES), .capacity = capacity};
    void *memory = mmap(NULL, pool->object_bytes * capacity, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    pool->memory = memory == MAP_FAILED ? NULL : memory;
    /* A pool that grows large is visited at random, and small pages would miss in the TLB every time. */
    if (pool->memory && capacity > 1 && pool->object_bytes * capacity > SMALL_POOL_BYTES)
        madvise(pool->memory + SMALL_POOL_BYTES, pool->object_bytes * capacity - SMALL_POOL_BYTES,
                MADV_HUGEPAGE);
    return pool->memory != NULL;
}

void pool_destroy(struct pool *pool)
{
    if (!pool->memory)
        return;
    ASAN_UNPOISON_MEMORY_REGION(pool->memory, pool->object_bytes * pool->touched);
    munmap(pool->memory, pool->object_bytes * pool->capacity);
    pool->memory = NULL;
}

void pool_trim(struct pool *pool)
{
    if (pool->in_use > 0 || pool->touched == 0)
        return;
    ASAN_UNPOISON_MEMORY_REGION(pool->memory, pool->object_bytes * pool->touched);
    madvise(pool->memory, pool->object_bytes * pool->touched, MADV_DONTNEED);
    pool->free_list = NULL;
    pool->touched = 0;
}
