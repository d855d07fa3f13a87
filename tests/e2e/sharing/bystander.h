/* An honest client that checks every byte of its transfers while something else misbehaves. */
#pragma once

#include <stdatomic.h>

#include <harness/verbs.h>

/* In memory that its process shares with the test. */
struct bystander {
    struct daemon *weftd;
    struct process *process;
    struct ibv_mr sink; /* a copy, for its address and keys */
    _Atomic uint64_t rounds;
    _Atomic bool dismissed;
};

struct bystander *bystander_start(struct daemon *weftd);
void bystander_await_progress(struct bystander *bystander);
/* Once the test has closed its own clients: all went well, nothing remains, and the daemon stops cleanly. */
void bystander_finish(struct bystander *bystander);

/* The next of a sequence that WEFT_TEST_SEED picks. */
uint64_t draw(void);
uint64_t draw_below(uint64_t limit);

/* Connects, registers, transfers and frees, without end. */
void busy_client(void *started); /* an atomic_bool in shared memory, set once it has the device open */
