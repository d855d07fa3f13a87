/* The daemon's reports, as text for people. */
#pragma once

#include <jansson.h>
#include <stdio.h>

/* A line for each field of a status report. */
void table_print_status(FILE *file, json_t *status);
/* The counters of each layer, then a row for each connection. */
void table_print_stats(FILE *file, json_t *values);
