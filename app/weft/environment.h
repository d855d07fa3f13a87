/* The environment that puts a program on Weft. Both calls change this process's own. */
#pragma once

#include <stdbool.h>

/* Keeps what the user has set. Logs why it fails. */
bool environment_enter(void);
/* For the daemon, some of whose drivers need the stock libibverbs. */
void environment_leave(void);
