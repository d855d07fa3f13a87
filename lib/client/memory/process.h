/* What else in this process uses a piece of memory. When it cannot tell, each answer is the cautious one. */
#pragma once

#include "system.h"

/* The watcher touches none of the program's memory, so it does not count as one of its threads. */
void process_set_watcher(pid_t thread_id);
bool process_has_other_threads(void);
/* How many threads are left once the first has ended; 0 until then. */
uint64_t process_threads_after_first(void);
bool process_is_stack(struct range range);
/* Whether the calling thread would stop itself by write-protecting range. */
bool process_runs_on(struct range range);
/*
 * Whether io_uring or a real RDMA device holds any page, and so would keep the old one. Finding out may mean
 * looking at each descriptor, which is given up after this many.
 */
bool process_has_pinned_pages(size_t descriptors_max);

/* The pages that may move for a region: those inside it, and its edges if glibc mapped them for it. */
struct range process_own_pages(struct range region);
