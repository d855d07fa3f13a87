/* A result is a flat JSON object. The table has the same fields, under the same names. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

void report_add(json_t *result, const char *name, double value);
void report_add_count(json_t *result, const char *name, uint64_t count);
/* Frees the result. The first row of a table brings its heading. */
void report_print(json_t *result, bool as_json);
