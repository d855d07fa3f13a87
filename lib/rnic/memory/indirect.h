/*
 * A client's memory through its /proc/self/mem. The client decides how long such a call takes, so one whose
 * calls keep blocking a core is served by a porter thread for a while.
 */
#pragma once

#include <stdatomic.h>
#include <sys/uio.h>

#include "memory/atomic.h"

/* What a system call counts as in a queue pair's budget. */
#define INDIRECT_COST_BYTES 4096U

struct porter;
struct rnic_client;
struct rnic_core;

struct indirect_memory {
    int fd;
    /* Changed while the cores are paused. */
    uint64_t pauses;
    bool draining; /* the porter takes no new errand, so that the control thread gets its quiet moment */
    /* Any core's. */
    _Atomic uint64_t suspect_until_ns, slow_until_ns;
    _Atomic uint32_t stalls;
    struct porter *_Atomic porter;
};

/*
 * Writes to adjoining addresses, gathered into one system call. The bytes must stay put until it is flushed.
 */
struct indirect_batch {
    uint64_t address, end;
    uint32_t count;
    struct iovec pieces[256];
};

/* Keeps a copy of fd, if it is a process's memory. */
int indirect_open(struct indirect_memory *memory, int fd);
void indirect_close(struct indirect_memory *memory);
/* With the cores paused: whether the porter is idle too. If not, it will be soon. */
bool indirect_quiesce(struct indirect_memory *memory);

static inline bool indirect_is_slow(const struct indirect_memory *memory, uint64_t now_ns)
{
    return now_ns < atomic_load_explicit(&memory->slow_until_ns, memory_order_relaxed);
}

/* Each returns false if the memory is not there. */
bool indirect_read(struct rnic_core *core, struct rnic_client *client, uint64_t address, void *to,
                   uint32_t length);
bool indirect_write(struct rnic_core *core, struct rnic_client *client, uint64_t address, struct span bytes);
bool indirect_flush(struct rnic_core *core, struct rnic_client *client);

/* As atomic_apply(), from a core. */
enum move_result indirect_atomic(struct rnic_core *core, struct rnic_client *client,
                                 const struct extent *word, const struct rdmap_atomic *atomic,
                                 uint64_t *original);
