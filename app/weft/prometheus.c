#include "prometheus.h"

#include <stdlib.h>
#include <string.h>

#include "command.h"

static void print_heading(FILE *file, const char *name, const char *type, const char *help)
{
    (void)fprintf(file, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, type);
}

static void print_metric(FILE *file, json_t *metric, const json_t *values)
{
    const char *layer = NULL;
    const char *field = NULL;
    const char *type = NULL;
    const char *help = NULL;

    if (json_unpack(metric, "{ss ss ss ss}", "layer", &layer, "name", &field, "type", &type, "help", &help) !=
        0)
        return;
    char *name = format_text("weft_%s_%s%s", layer, field, strcmp(type, "counter") == 0 ? "_total" : "");
    print_heading(file, name, type, help);
    (void)fprintf(file, "%s %" JSON_INTEGER_FORMAT "\n", name,
                  json_integer_value(json_object_get(json_object_get(values, layer), field)));
    free(name);
}

/* The daemon's names are printable ASCII, which JSON and Prometheus quote alike. */
static char *labels_of(const json_t *connection)
{
    char *program = json_dumps(json_object_get(connection, "program"), JSON_ENCODE_ANY);
    char *labels =
        format_text("uid=\"%" JSON_INTEGER_FORMAT "\",program=%s",
                    json_integer_value(json_object_get(connection, "uid")), program ? program : "\"\"");

    free(program);
    return labels;
}

/* A series for each connection would swamp the database, so they are counted by program. */
static void print_programs(FILE *file, const json_t *connections)
{
    json_t *counts = json_object();
    const char *labels;
    json_t *count;

    for (size_t i = 0; i < json_array_size(connections); i++) {
        char *key = labels_of(json_array_get(connections, i));

        json_object_set_new(counts, key, json_integer(json_integer_value(json_object_get(counts, key)) + 1));
        free(key);
    }
    print_heading(file, "weft_program_connections", "gauge", "Connection ends, by user and program");
    json_object_foreach(counts, labels, count)
        (void)fprintf(file, "weft_program_connections{%s} %" JSON_INTEGER_FORMAT "\n", labels,
                      json_integer_value(count));
    json_decref(counts);
}

void prometheus_print(FILE *file, json_t *report)
{
    const json_t *values = json_object_get(report, "values");
    const json_t *metrics = json_object_get(report, "metrics");

    for (size_t i = 0; i < json_array_size(metrics); i++)
        print_metric(file, json_array_get(metrics, i), values);
    print_programs(file, json_object_get(values, "connections"));
}
