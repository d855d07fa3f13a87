#include <criterion/criterion.h>

#include "prometheus.h"
#include "table.h"

#define JSON(...) #__VA_ARGS__

/* clang-format off */
static const char report_text[] = JSON({
    "values": {
        "device": {"qps": 3},
        "ddp": {"sent_bytes": 1536},
        "connections": [
            {"pid": 7, "uid": 1000, "program": "a\"b\\x0a", "rtt_ns": 2500, "sent_bytes": 3145728},
            {"pid": 123456, "uid": 1000, "program": "a\"b\\x0a", "rtt_ns": 999, "sent_bytes": 0},
            {"pid": 9, "uid": 0, "program": "rping"}]},
    "metrics": [
        {"layer": "device", "name": "qps", "type": "gauge", "help": "Queue pairs"},
        {"layer": "ddp", "name": "sent_bytes", "type": "counter", "help": "Payload sent"}],
    "status": {"link_up": true, "companion": null, "addresses": ["192.0.2.1/24", "fd00::1/64"]}});
/* clang-format on */

static char text[4096];

/* Prints a part of one report, or with no part the whole. */
static void print(void (*printer)(FILE *, json_t *), const char *part)
{
    json_t *report = json_loads(report_text, 0, NULL);
    FILE *file = fmemopen(text, sizeof(text), "w");

    cr_assert_not_null(report);
    printer(file, part ? json_object_get(report, part) : report);
    fclose(file);
    json_decref(report);
}

Test(reports, metrics_have_types_and_quoted_labels)
{
    print(prometheus_print, NULL);
    cr_assert_str_eq(text, "# HELP weft_device_qps Queue pairs\n"
                           "# TYPE weft_device_qps gauge\n"
                           "weft_device_qps 3\n"
                           "# HELP weft_ddp_sent_bytes_total Payload sent\n"
                           "# TYPE weft_ddp_sent_bytes_total counter\n"
                           "weft_ddp_sent_bytes_total 1536\n"
                           "# HELP weft_program_connections Connection ends, by user and program\n"
                           "# TYPE weft_program_connections gauge\n"
                           "weft_program_connections{uid=\"1000\",program=\"a\\\"b\\\\x0a\"} 2\n"
                           "weft_program_connections{uid=\"0\",program=\"rping\"} 1\n");
}

Test(reports, the_table_lines_up_and_gives_units)
{
    print(table_print_stats, "values");
    cr_expect(strstr(text, "ddp\n  sent_bytes                 1.5KiB\n"), "%s", text);
    cr_expect(strstr(text, "\n   PID  PROGRAM  QP"), "%s", text);
    cr_expect(strstr(text, "\n     7  a\"b\\x0a   -"), "%s", text);
    cr_expect(strstr(text, "\n123456  a\"b\\x0a   -"), "%s", text);
    cr_expect(strstr(text, " 2.5us ") && strstr(text, " 999ns ") && strstr(text, " 3.0MiB "), "%s", text);
}

Test(reports, status_has_a_line_for_each_field)
{
    print(table_print_status, "status");
    cr_assert_str_eq(text, "link_up                yes\n"
                           "companion              -\n"
                           "addresses              192.0.2.1/24 fd00::1/64\n");
}
