#include "memory/stall.h"

#include <sys/resource.h>

#include <base/clock.h>
#include <base/log.h>

#define STALL_NS       NS_PER_MS
#define STALLS_ALLOWED 3U
#define SUSPICION_NS   (2 * NS_PER_S)
#define SLOW_NS        (10 * NS_PER_S)

static long thread_sleeps(void)
{
    struct rusage usage;

    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

/* A long call may only have been preempted. Telling costs two more system calls, so only suspects pay. */
struct stopwatch stopwatch_start(const struct rnic_core *core, const struct rnic_client *client)
{
    bool suspect =
        core->now_ns < atomic_load_explicit(&client->memory.suspect_until_ns, memory_order_relaxed);

    return (struct stopwatch){clock_now_ns(), suspect ? thread_sleeps() : -1};
}

void stopwatch_stop(struct rnic_core *core, struct rnic_client *client, struct stopwatch watch)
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
