/* The JSON of `weft status` and `weft stats`. Its fields are public, so they are only ever added to. */
#pragma once

#include "daemon.h"

void report_status(const struct daemon *daemon, FILE *file);
/* As ABI_ADMIN_STATS has it, with the connections that viewer may see. */
void report_stats(const struct daemon *daemon, uid_t viewer, FILE *file);
