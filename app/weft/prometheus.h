/* Prometheus' text format. */
#pragma once

#include <jansson.h>
#include <stdio.h>

/* report is the whole answer to ABI_ADMIN_STATS. */
void prometheus_print(FILE *file, json_t *report);
