#include "core.h"

#include <rte_pause.h>
#include <sched.h>
#include <stdlib.h>

#include "queue/cq.h"
#include "queue/scheduler.h"
#include "queue/work.h"
#include "stream/stream.h"

#define WORKS_MAX  (1U << 22)
#define SPILLS_MAX 2048U
/* A turn lasts microseconds, so the other thread usually lets go before a sleep would pay. */
#define LOCK_SPINS 400
#define TRIM_BYTES (1U << 20)

static void emit(void *context, enum tcp_route route, struct rte_mbuf **frames, uint32_t count)
{
    struct rnic_core *core = context;

    core->turn_was_busy = true;
    core->rnic->host.emit(core->rnic->host.context, core->index, route, frames, count);
}

static bool listening(void *context, const struct ip_endpoint *local)
{
    const struct rnic_core *core = context;

    return port_space_listening(core->rnic, local);
}

static const struct tcp_callbacks callbacks = {
    .emit = emit,
    .listening = listening,
    .accepted = stream_on_accepted,
    .connected = stream_on_connected,
    .received = stream_on_received,
    .acked = stream_on_acked,
    .finished = stream_on_finished,
    .closed = stream_on_closed,
    .writable = stream_on_writable,
    .window_changed = stream_on_writable,
    .prefetch = stream_on_prefetch,
    .arrived_ahead = stream_on_arrived_ahead,
    .skipped = stream_on_skipped,
};

struct rnic_core *core_create(struct rnic *rnic, const struct rnic_params *params, uint32_t index)
{
    struct rnic_core *core = aligned_alloc(CACHE_LINE_BYTES, sizeof(*core));

    if (!core)
        return NULL;
    *core = (struct rnic_core){
        .rnic = rnic, .index = index, .now_ns = params->now_ns, .lock = PTHREAD_MUTEX_INITIALIZER};
    TAILQ_INIT(&core->seats);
    TAILQ_INIT(&core->ready);
    TAILQ_INIT(&core->greeting);
    TAILQ_INIT(&core->arrivals);
    TAILQ_INIT(&core->spilling);
    core->next_pairing_port = (uint16_t)device_random(rnic);
    core->stage = malloc(RUN_BYTES_MAX);
    core->tcp = tcp_stack_create(&(struct tcp_stack_params){
        .config = &rnic->config.tcp,
        .callbacks = &callbacks,
        .context = core,
        .frames = params->frames,
        .frames_budget = params->frames_budget,
        .index = index,
        .now_ns = params->now_ns,
    });
    if (!core->stage || !core->tcp || !pool_init(&core->works, sizeof(struct work), WORKS_MAX) ||
        !pool_init(&core->streams, sizeof(struct stream), rnic->config.tcp.connections_max) ||
        !pool_init(&core->spills, MPA_FPDU_BYTES_MAX, SPILLS_MAX)) {
        core_free(core);
        return NULL;
    }
    core->timers = tcp_timers(core->tcp);
    return core;
}

void core_free(struct rnic_core *core)
{
    stream_forget_all(core);
    if (core->tcp)
        tcp_stack_destroy(core->tcp);
    pool_destroy(&core->spills);
    pool_destroy(&core->streams);
    pool_destroy(&core->works);
    free(core->stage);
    free(core);
}

void rnic_core_acquire(struct rnic_core *core)
{
    for (int spin = 0; spin < LOCK_SPINS; spin++) {
        if (pthread_mutex_trylock(&core->lock) == 0)
            return;
        rte_pause();
    }
    pthread_mutex_lock(&core->lock);
}

void rnic_core_release(struct rnic_core *core)
{
    pthread_mutex_unlock(&core->lock);
}

void rnic_core_lend(struct rnic_core *core)
{
    if (LIKELY(!atomic_load_explicit(&core->wanted, memory_order_relaxed)))
        return;
    rnic_core_release(core);
    /* The control thread may need this very CPU to take the lock. */
    while (atomic_load_explicit(&core->wanted, memory_order_relaxed))
        sched_yield();
    rnic_core_acquire(core);
}

/* Ends a turn or a loan: nothing may then point at a queue or stream that could be freed. */
static void settle(struct rnic_core *core)
{
    if (core->filled_cq_count > 0)
        cq_notify_filled(core);
    if (UNLIKELY(!LIST_EMPTY(&core->dead_streams)))
        stream_free_dead(core);
}

static void hold(struct rnic_core *core)
{
    if (core->borrow_depth++ > 0)
        return;
    atomic_store_explicit(&core->wanted, true, memory_order_relaxed);
    rnic_core_acquire(core);
    atomic_store_explicit(&core->wanted, false, memory_order_relaxed);
}

void core_borrow(struct rnic_core *core)
{
    hold(core);
    if (!core->borrowed_for_work) {
        core->borrowed_for_work = true;
        rnic_core_begin(core, core->rnic->now_ns);
    }
}

void core_return(struct rnic_core *core)
{
    bool worked = core->borrowed_for_work;

    settle(core);
    if (--core->borrow_depth > 0)
        return;
    core->borrowed_for_work = false;
    rnic_core_release(core);
    if (worked)
        core_wake(core);
}

void cores_pause(struct rnic *rnic)
{
    for (uint32_t i = 0; i < rnic->core_count; i++)
        hold(rnic->cores[i]);
}

void cores_resume(struct rnic *rnic)
{
    for (uint32_t i = rnic->core_count; i > 0; i--)
        core_return(rnic->cores[i - 1]);
}

void rnic_core_begin(struct rnic_core *core, uint64_t now_ns)
{
    core->now_ns = MAX(core->now_ns, now_ns);
    core->turn_was_busy = false;
    tcp_advance(core->tcp, core->now_ns);
}

void rnic_core_input(struct rnic_core *core, enum tcp_route route, struct rte_mbuf **frames, uint32_t count)
{
    core->turn_was_busy |= count > 0;
    tcp_input(core->tcp, route, frames, count);
}

bool rnic_core_finish(struct rnic_core *core, bool port_full)
{
    scheduler_collect(core);
    if (!port_full && !TAILQ_EMPTY(&core->ready)) {
        core->turn_was_busy = true;
        scheduler_run(core);
    }
    tcp_flush(core->tcp);
    settle(core);
    return core->turn_was_busy;
}

static void trim(struct pool *pool)
{
    if (pool->touched * pool->object_bytes > TRIM_BYTES)
        pool_trim(pool);
}

uint64_t rnic_core_sleep(struct rnic_core *core)
{
    if (!scheduler_sleep(core))
        return 0;
    trim(&core->streams);
    trim(&core->spills);
    if (core->streams.in_use == 0)
        trim(&core->works);
    return tcp_next_deadline_ns(core->tcp);
}

void rnic_core_wake(struct rnic_core *core)
{
    scheduler_wake(core);
}
