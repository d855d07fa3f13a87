/*
 * Closing a descriptor can block for as long as its sender likes: a socket with SO_LINGER and unsent bytes
 * does. A signal ends such a wait, so the control thread takes one every few milliseconds while it serves.
 */
#pragma once

#include <stdbool.h>
#include <time.h>

/* For the calling thread. */
bool watchdog_create(timer_t *watchdog);
void watchdog_set(timer_t watchdog, bool running);
