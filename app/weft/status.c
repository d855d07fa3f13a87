/* weft status */
#include <stdlib.h>

#include "admin.h"
#include "command.h"
#include "table.h"

static int status_main(const struct command *command, int argc, char **argv)
{
    static const struct option options[] = {{"json", no_argument, NULL, 'j'}, COMMON_OPTIONS};
    bool as_json = false;
    struct admin admin;

    while (command_next_option(command, argc, argv, "h", options) != -1)
        as_json = true;
    command_limit_operands(command, argc, argv, 0);

    json_t *status = admin_open(&admin) ? admin_report(&admin, ABI_ADMIN_STATUS) : NULL;
    if (!status)
        return EXIT_FAILURE;
    if (as_json) {
        json_dumpf(status, stdout, JSON_INDENT(2));
        putchar('\n');
    } else {
        table_print_status(stdout, status);
    }
    json_decref(status);
    return EXIT_SUCCESS;
}

const struct command command_status = {
    .name = "status",
    .arguments = "[--json]",
    .summary = "Describe the running daemon",
    .details =
        "Exits with 0 once the daemon serves programs, whether or not its link is up. It starts nothing.\n\n"
        "  --json   print a JSON object\n",
    .main = status_main,
};
