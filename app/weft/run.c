/* weft run */
#include "run.h"

#include <stdlib.h>

#include <base/util.h>

#include "autostart.h"
#include "command.h"
#include "installation.h"

/* As env(1) has them. */
#define EXIT_WEFT_FAILED    125
#define EXIT_CANNOT_EXECUTE 126
#define EXIT_NOT_FOUND      127

/* libfabric is Open MPI's only way to an iWARP device, and Debian's settings turn it off. */
static const char *const defaults[][2] = {
    {"OMPI_MCA_pml", "cm"},
    {"OMPI_MCA_mtl", "ofi"},
    {"OMPI_MCA_mtl_ofi_provider_include", "verbs;ofi_rxm"},
};

static bool list_contains(const char *list, const char *item)
{
    char *padded_list = format_text(":%s:", list);
    char *padded_item = format_text(":%s:", item);
    bool found = strstr(padded_list, padded_item);

    free(padded_list);
    free(padded_item);
    return found;
}

/* Last, so that a sanitizer's runtime or the user's own interposer stays first. */
static void append_to_list(const char *variable, const char *item)
{
    const char *list = getenv(variable);

    if (list && list_contains(list, item))
        return;
    char *longer = list && *list ? format_text("%s:%s", list, item) : format_text("%s", item);
    setenv(variable, longer, true);
    free(longer);
}

static void preload(char *library)
{
    char *links = installation_links(library);

    append_to_list("LD_LIBRARY_PATH", links);
    free(links);
    if (strchr(library, ' ')) {
        /* A space ends a name in LD_PRELOAD, but not a directory in the search path. */
        append_to_list("LD_PRELOAD", strrchr(library, '/') + 1);
        append_to_list("LD_LIBRARY_PATH", dirname(library));
    } else {
        append_to_list("LD_PRELOAD", library);
    }
}

bool run_prepare_environment(void)
{
    char *library = installation_find(PART_LIBRARY);
    bool usable = library && !strpbrk(library, ":;");

    if (usable)
        preload(library);
    else if (library)
        log_error("the dynamic linker cannot preload %s; move Weft to a path without ':' or ';'", library);
    free(library);
    for (size_t i = 0; i < ARRAY_COUNT(defaults); i++)
        setenv(defaults[i][0], defaults[i][1], false);
    return usable;
}

static int run_main(const struct command *command, int argc, char **argv)
{
    static const struct option options[] = {COMMON_OPTIONS};
    struct admin admin;

    command_next_option(command, argc, argv, "+h", options);
    if (optind == argc)
        command_misused(command, "no program to run");
    if (!autostart_connect(&admin) || !run_prepare_environment())
        return EXIT_WEFT_FAILED;
    execvp(argv[optind], argv + optind);
    log_error("cannot run %s: %s", argv[optind], strerror(errno));
    return errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_EXECUTE;
}

const struct command command_run = {
    .name = "run",
    .arguments = "[--] PROGRAM [ARGUMENT]...",
    .summary = "Run a verbs or rdma_cm program on Weft",
    .details = "PROGRAM takes the place of weft, with the same pid, and it and its children see one RDMA\n"
               "device, weft0. With no daemon and no WEFT_SOCKET, this starts one of your own on the loop\n"
               "port, which exits once it has been unused for a minute.\n\n"
               "The exit status is PROGRAM's, or 125 if Weft is not available, 126 if PROGRAM cannot be\n"
               "run, and 127 if it is not found.\n",
    .main = run_main,
};
