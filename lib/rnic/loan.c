/* Who holds a core: its own thread, or for a moment the control thread. */
#include "core.h"

#include <rte_pause.h>
#include <sched.h>

/* A turn lasts microseconds, so the other thread usually lets go before a sleep would pay. */
#define LOCK_SPINS 400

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

    core_settle(core);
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

void rnic_with_cores_paused(struct rnic *rnic, void (*work)(void *argument), void *argument)
{
    cores_pause(rnic);
    work(argument);
    cores_resume(rnic);
}
