/* RDMA atomics on a client's memory. */
#pragma once

#include <iwarp/rdmap.h>

#include "memory/extent.h"

/* One operation on an aligned word, exclusive of every other that the device makes on it. For any thread. */
enum move_result atomic_apply(int memory_fd, const struct extent *word, const struct rdmap_atomic *atomic,
                              uint64_t *original);
