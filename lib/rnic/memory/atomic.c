#include "memory/atomic.h"

#include <rte_pause.h>
#include <stdatomic.h>
#include <unistd.h>

#define ATOMIC_LOCKS 512U /* one for each word of a page: a word's offset is the same in every mapping */
#define ATOMIC_SPINS 1000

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
