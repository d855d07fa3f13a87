/*
 * Eager placement: tagged payload that arrives beyond a hole goes to memory at once, and is only counted in
 * its turn. A message's last segment always waits, so its last byte still lands last, and completions keep
 * their order.
 */
#pragma once

#include <base/span.h>

/* As TCP's arrived_ahead() and skipped(). */
uint64_t ahead_on_arrived(void *owner, uint64_t offset, struct span payload);
void ahead_on_skipped(void *owner, uint32_t length, uint64_t bits);
