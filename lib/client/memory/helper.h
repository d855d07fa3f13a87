/* The library's own threads. They take no signal, and do not keep the process alive. */
#pragma once

#include <stdbool.h>

/* Allocates, so it must not be called under the module's lock. */
bool helper_start(void *(*function)(void *));
void helper_fork_child(void);
