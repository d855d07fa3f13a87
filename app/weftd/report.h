/* The JSON of `weft status` and `weft stats`. Its fields are public, so they are only ever added to. */
#pragma once

#include <jansson.h>

#include "daemon.h"

json_t *report_status(const struct daemon *daemon);
/* As ABI_ADMIN_STATS has it, with the connections that viewer may see. */
json_t *report_stats(const struct daemon *daemon, uid_t viewer);
