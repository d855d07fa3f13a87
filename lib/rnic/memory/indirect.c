#include "memory/indirect.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <linux/magic.h>
#include <rte_pause.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <base/clock.h>
#include <base/log.h>

#include "client.h"
#include "core.h"
#include "memory/porter.h"

#define STALL_NS       NS_PER_MS
#define STALLS_ALLOWED 3U
#define SUSPICION_NS   (2 * NS_PER_S)
#define SLOW_NS        (10 * NS_PER_S)

#define ATOMIC_LOCKS 512U /* one for each word of a page: a word's offset is the same in every mapping */
#define ATOMIC_SPINS 1000

/* Other files of /proc act on the writer's privileges, which the client must not borrow. */
static bool is_process_memory(int fd)
{
    struct statfs filesystem;
    char link[32];
    char target[64] = "";

    (void)snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    return (fcntl(fd, F_GETFL) & (O_ACCMODE | O_PATH)) == O_RDWR &&
           readlink(link, target, sizeof(target) - 1) > 0 &&
           fnmatch("/proc/+([0-9])?(/task/+([0-9]))/mem", target, FNM_EXTMATCH) == 0 &&
           fstatfs(fd, &filesystem) == 0 && filesystem.f_type == PROC_SUPER_MAGIC;
}

int indirect_open(struct indirect_memory *memory, int fd)
{
    if (!is_process_memory(fd))
        return EBADF;
    memory->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return memory->fd < 0 ? ENOMEM : 0;
}

void indirect_close(struct indirect_memory *memory)
{
    if (memory->porter)
        porter_dismiss(memory->porter);
    close(memory->fd);
}

bool indirect_quiesce(struct indirect_memory *memory)
{
    memory->draining = memory->porter && porter_busy(memory->porter);
    return !memory->draining;
}

struct stopwatch {
    uint64_t start_ns;
    long sleeps; /* -1: not counted */
};

static long thread_sleeps(void)
{
    struct rusage usage;

    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

/* A long call may only have been preempted. Telling costs two more system calls, so only suspects pay. */
static struct stopwatch stopwatch_start(const struct rnic_core *core, const struct rnic_client *client)
{
    bool suspect =
        core->now_ns < atomic_load_explicit(&client->memory.suspect_until_ns, memory_order_relaxed);

    return (struct stopwatch){clock_now_ns(), suspect ? thread_sleeps() : -1};
}

static void stopwatch_stop(struct rnic_core *core, struct rnic_client *client, struct stopwatch watch)
{
    struct indirect_memory *memory = &client->memory;
    uint64_t took_ns = clock_now_ns() - watch.start_ns;

    if (LIKELY(took_ns < STALL_NS))
        return;
    atomic_store(&memory->suspect_until_ns, core->now_ns + took_ns + SUSPICION_NS);
    if (watch.sleeps < 0) {
        atomic_store(&memory->stalls, 0);
        return;
    }
    if (thread_sleeps() == watch.sleeps)
        return;
    core->counters.memory_stalls++;
    if (atomic_fetch_add(&memory->stalls, 1) + 1 < STALLS_ALLOWED)
        return;
    log_info("the memory of " CLIENT_FORMAT " keeps stalling core %u, and is served off it for a while",
             CLIENT_ARGUMENTS(client), core->index);
    atomic_store(&memory->slow_until_ns, core->now_ns + took_ns + SLOW_NS);
    atomic_store(&memory->suspect_until_ns, core->now_ns + took_ns + SLOW_NS + SUSPICION_NS);
}

bool indirect_read(struct rnic_core *core, struct rnic_client *client, uint64_t address, void *to,
                   uint32_t length)
{
    struct stopwatch watch = stopwatch_start(core, client);
    ssize_t moved = pread(client->memory.fd, to, length, (off_t)address);

    stopwatch_stop(core, client, watch);
    return moved == (ssize_t)length;
}

/* The kernel writes one piece after another, so the order of placement holds. */
bool indirect_flush(struct rnic_core *core, struct rnic_client *client)
{
    struct indirect_batch *batch = &core->batch;

    if (batch->count == 0)
        return true;
    struct stopwatch watch = stopwatch_start(core, client);
    ssize_t moved = pwritev(client->memory.fd, batch->pieces, (int)batch->count, (off_t)batch->address);
    stopwatch_stop(core, client, watch);
    batch->count = 0;
    return moved == (ssize_t)(batch->end - batch->address);
}

bool indirect_write(struct rnic_core *core, struct rnic_client *client, uint64_t address, struct span bytes)
{
    struct indirect_batch *batch = &core->batch;

    if ((address != batch->end || batch->count == ARRAY_COUNT(batch->pieces)) &&
        !indirect_flush(core, client))
        return false;
    if (batch->count == 0)
        batch->address = address;
    batch->pieces[batch->count++] = (struct iovec){(void *)bytes.data, bytes.length};
    batch->end = address + bytes.length;
    return true;
}

static enum move_result apply_locked(int memory_fd, const struct extent *word,
                                     const struct rdmap_atomic *atomic, uint64_t *original)
{
    if (word->direct) {
        _Atomic uint64_t *shared = (_Atomic uint64_t *)(void *)word->direct;

        /* The client's own CPU may be changing the word too, and without end. */
        *original = atomic_load(shared);
        for (int spin = 0; spin < ATOMIC_SPINS; spin++)
            if (atomic_compare_exchange_strong(shared, original, rdmap_atomic_apply(atomic, *original)))
                return MOVE_DONE;
        return MOVE_AGAIN;
    }
    if (pread(memory_fd, original, sizeof(*original), (off_t)word->address) != sizeof(*original))
        return MOVE_FAULT;
    uint64_t result = rdmap_atomic_apply(atomic, *original);
    if (result != *original &&
        pwrite(memory_fd, &result, sizeof(result), (off_t)word->address) != sizeof(result))
        return MOVE_FAULT;
    return MOVE_DONE;
}

enum move_result atomic_apply(int memory_fd, const struct extent *word, const struct rdmap_atomic *atomic,
                              uint64_t *original)
{
    static _Atomic bool locks[ATOMIC_LOCKS];
    _Atomic bool *lock = &locks[word->address / sizeof(uint64_t) % ATOMIC_LOCKS];

    /* The holder may be stuck in a slow client's memory, so nobody waits long. */
    for (int spin = 0; atomic_exchange_explicit(lock, true, memory_order_acquire); spin++) {
        if (spin == ATOMIC_SPINS)
            return MOVE_AGAIN;
        rte_pause();
    }
    enum move_result result = apply_locked(memory_fd, word, atomic, original);
    atomic_store_explicit(lock, false, memory_order_release);
    return result;
}

enum move_result indirect_atomic(struct rnic_core *core, struct rnic_client *client,
                                 const struct extent *word, const struct rdmap_atomic *atomic,
                                 uint64_t *original)
{
    if (word->direct)
        return atomic_apply(-1, word, atomic, original);
    struct stopwatch watch = stopwatch_start(core, client);
    enum move_result result = atomic_apply(client->memory.fd, word, atomic, original);
    stopwatch_stop(core, client, watch);
    return result;
}
