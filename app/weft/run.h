/* The environment that puts a program on Weft. */
#pragma once

#include <stdbool.h>

/* Changes this process's own, keeping what the user has set. Logs why it fails. */
bool run_prepare_environment(void);
