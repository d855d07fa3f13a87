/*
 * Storage for this module's bookkeeping, under its lock. malloc() will not do: the thread that is stopped in
 * munmap(), waiting for that lock, may hold the allocator's. A freed record stays mapped, and only its first
 * word changes.
 */
#pragma once

#define RECORD_BYTES 192

/* Not zeroed. NULL when there is no memory. */
void *record_get(void);
void record_put(void *record);
