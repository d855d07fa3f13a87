#include "memory/porter.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#define ATOMIC_RETRY_US 100
#define ERRANDS_MAX     32U /* abandoned ones stay queued behind one that blocks */

struct porter {
    int fd;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    STAILQ_HEAD(, errand) errands; /* the first may be running */
    _Atomic uint32_t errand_count;
    bool dismissed;
};

static bool move_extent(int fd, enum errand_kind kind, const struct extent *extent, uint8_t *bytes)
{
    struct iovec pieces[] = {{bytes, extent->length - 1}, {bytes + extent->length - 1, 1}};
    ssize_t moved = kind == ERRAND_READ ? pread(fd, bytes, extent->length, (off_t)extent->address)
                                        : pwritev(fd, pieces, ARRAY_COUNT(pieces), (off_t)extent->address);

    return moved == (ssize_t)extent->length;
}

static enum move_result run(int fd, struct errand *errand)
{
    enum move_result result = MOVE_DONE;
    uint8_t *bytes = errand->bytes;

    if (errand->kind == ERRAND_ATOMIC) {
        while ((result = atomic_apply(fd, errand->extents.list, &errand->atomic, &errand->original)) ==
               MOVE_AGAIN)
            usleep(ATOMIC_RETRY_US);
        return result;
    }
    for (uint32_t i = 0; i < errand->extents.count; i++) {
        if (!move_extent(fd, errand->kind, &errand->extents.list[i], bytes))
            return MOVE_FAULT;
        bytes += errand->extents.list[i].length;
    }
    return result;
}

static void *serve(void *argument)
{
    struct porter *porter = argument;

    pthread_mutex_lock(&porter->lock);
    while (!porter->dismissed || !STAILQ_EMPTY(&porter->errands)) {
        struct errand *errand = STAILQ_FIRST(&porter->errands);

        if (!errand) {
            pthread_cond_wait(&porter->changed, &porter->lock);
            continue;
        }
        pthread_mutex_unlock(&porter->lock);
        if (atomic_load(&errand->holders) > 1)
            atomic_store(&errand->result, run(porter->fd, errand));
        pthread_mutex_lock(&porter->lock);
        STAILQ_REMOVE_HEAD(&porter->errands, link);
        porter->errand_count--;
        errand_release(&errand);
    }
    pthread_mutex_unlock(&porter->lock);
    close(porter->fd);
    free(porter);
    return NULL;
}

/* The thread would otherwise inherit the one CPU of the core that hires it. */
static bool start_thread(struct porter *porter)
{
    pthread_attr_t attributes;
    pthread_t thread;
    cpu_set_t cpus;

    pthread_attr_init(&attributes);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    if (sched_getaffinity(getpid(), sizeof(cpus), &cpus) == 0)
        pthread_attr_setaffinity_np(&attributes, sizeof(cpus), &cpus);
    bool started = pthread_create(&thread, &attributes, serve, porter) == 0;
    pthread_attr_destroy(&attributes);
    return started;
}

static bool hire(struct indirect_memory *memory)
{
    struct porter *porter = malloc(sizeof(*porter));
    struct porter *none = NULL;

    if (!porter)
        return false;
    *porter = (struct porter){.fd = fcntl(memory->fd, F_DUPFD_CLOEXEC, 0),
                              .lock = PTHREAD_MUTEX_INITIALIZER,
                              .changed = PTHREAD_COND_INITIALIZER};
    STAILQ_INIT(&porter->errands);
    if (porter->fd < 0 || !start_thread(porter)) {
        if (porter->fd >= 0)
            close(porter->fd);
        free(porter);
        return false;
    }
    if (!atomic_compare_exchange_strong(&memory->porter, &none, porter))
        porter_dismiss(porter);
    return true;
}

struct errand *errand_create(struct indirect_memory *memory, enum errand_kind kind,
                             const struct extents *extents)
{
    uint32_t length = 0;

    if (memory->draining || (!memory->porter && !hire(memory)) || memory->porter->errand_count >= ERRANDS_MAX)
        return NULL;
    for (uint32_t i = 0; i < extents->count; i++)
        length += extents->list[i].length;
    struct errand *errand = malloc(sizeof(*errand) + length);
    if (!errand)
        return NULL;
    *errand = (struct errand){.holders = 2, .result = MOVE_AGAIN, .kind = kind, .length = length};
    /* Direct pages are reached by address too: the daemon's mapping may be gone by then. */
    for (uint32_t i = 0; i < extents->count; i++)
        errand->extents.list[errand->extents.count++] =
            (struct extent){.address = extents->list[i].address, .length = extents->list[i].length};
    return errand;
}

void errand_start(struct indirect_memory *memory, struct errand *errand)
{
    struct porter *porter = memory->porter;

    pthread_mutex_lock(&porter->lock);
    STAILQ_INSERT_TAIL(&porter->errands, errand, link);
    porter->errand_count++;
    pthread_cond_signal(&porter->changed);
    pthread_mutex_unlock(&porter->lock);
}

void errand_release(struct errand **errand)
{
    if (*errand && atomic_fetch_sub(&(*errand)->holders, 1) == 1)
        free(*errand);
    *errand = NULL;
}

bool porter_busy(struct porter *porter)
{
    return porter->errand_count > 0;
}

void porter_dismiss(struct porter *porter)
{
    pthread_mutex_lock(&porter->lock);
    porter->dismissed = true;
    pthread_cond_signal(&porter->changed);
    pthread_mutex_unlock(&porter->lock);
}
