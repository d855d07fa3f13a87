#include "report.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#define COLUMN_WIDTH_MIN 10

void report_add(json_t *result, const char *name, double value)
{
    json_object_set_new(result, name, json_real(value));
}

void report_add_count(json_t *result, const char *name, uint64_t count)
{
    json_object_set_new(result, name, json_integer((json_int_t)count));
}

static void print_row(json_t *result, bool heading)
{
    const char *name;
    json_t *value;

    json_object_foreach(result, name, value) {
        int width = MAX((int)strlen(name), COLUMN_WIDTH_MIN) + 1;
        double number = json_number_value(value);

        if (heading || json_is_string(value))
            printf("%*s", width, heading ? name : json_string_value(value));
        else
            printf("%*.*f", width, json_is_integer(value) || number >= 1e4 ? 0 : 3, number);
    }
}

void report_print(json_t *result, bool as_json)
{
    static bool has_heading;

    if (as_json) {
        json_dumpf(result, stdout, JSON_REAL_PRECISION(6));
    } else {
        if (!has_heading) {
            print_row(result, true);
            putchar('\n');
        }
        has_heading = true;
        print_row(result, false);
    }
    if (putchar('\n') == EOF || fflush(stdout) != 0)
        err(EXIT_FAILURE, "cannot print the result");
    json_decref(result);
}
