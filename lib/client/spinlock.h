/* The lock of one queue: held for nanoseconds, and free of system calls unless its holder was preempted. */
#pragma once

#include <sched.h>
#include <stdatomic.h>

#include <base/util.h>

#define SPINLOCK_SPINS 256U

struct spinlock {
    _Atomic uint32_t held;
};

static inline void spinlock_acquire(struct spinlock *lock)
{
    while (UNLIKELY(atomic_exchange_explicit(&lock->held, 1, memory_order_acquire))) {
        for (uint32_t spins = 0; atomic_load_explicit(&lock->held, memory_order_relaxed); spins++) {
            if (spins >= SPINLOCK_SPINS)
                sched_yield();
        }
    }
}

static inline void spinlock_release(struct spinlock *lock)
{
    atomic_store_explicit(&lock->held, 0, memory_order_release);
}

/* Also a seq_cst fence: the client's half of the handshakes in abi/queues.h. */
static inline void spinlock_release_and_fence(struct spinlock *lock)
{
#ifdef __x86_64__
    (void)atomic_exchange(&lock->held, 0); /* a locked instruction is a full barrier */
#else
    spinlock_release(lock);
    atomic_thread_fence(memory_order_seq_cst);
#endif
}
