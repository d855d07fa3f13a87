/*
 * A thread that makes one slow client's memory accesses, so that only that client waits for them. A core
 * hands it an errand, and asks after it by timer. The porter holds no pointer to anything else, and may
 * outlive its client.
 */
#pragma once

#include <sys/queue.h>

#include "memory/indirect.h"

enum errand_kind {
    ERRAND_READ,
    ERRAND_WRITE, /* its last byte lands last */
    ERRAND_ATOMIC,
};

struct errand {
    STAILQ_ENTRY(errand) link;
    _Atomic uint32_t holders;
    _Atomic enum move_result result; /* MOVE_AGAIN until it has run */
    enum errand_kind kind;
    struct extents extents;
    struct rdmap_atomic atomic;
    uint64_t original;
    uint32_t length;
    uint8_t bytes[];
};

/* NULL if the porter cannot take one now. Fill in bytes or atomic, then start it. */
struct errand *errand_create(struct indirect_memory *memory, enum errand_kind kind,
                             const struct extents *extents);
void errand_start(struct indirect_memory *memory, struct errand *errand);
/* Lets go of *errand, if there is one, whether or not it has run. */
void errand_release(struct errand **errand);

bool porter_busy(struct porter *porter);
void porter_dismiss(struct porter *porter);
