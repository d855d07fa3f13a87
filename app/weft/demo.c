/* weft demo */
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <base/clock.h>
#include <base/log.h>

#include "autostart.h"
#include "command.h"
#include "environment.h"
#include "installation.h"

#define LISTEN_PATIENCE_NS (20 * NS_PER_S)
#define POLL_PAUSE_US      10000

struct perftest {
    const char *title, *program, *size, *iterations;
};

static const struct perftest perftests[] = {
    {"Bandwidth of 1 MiB Writes", "ib_write_bw", "1048576", "2000"},
    {"Latency of 8-byte Sends, one way", "ib_send_lat", "8", "10000"},
};

static pid_t start(const char *const *arguments, int output_fd)
{
    (void)fflush(stdout);
    pid_t pid = fork();

    if (pid < 0)
        log_error("cannot run %s: %s", arguments[0], strerror(errno));
    if (pid != 0)
        return pid;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (output_fd != STDOUT_FILENO) {
        dup2(output_fd, STDOUT_FILENO);
        dup2(output_fd, STDERR_FILENO);
    }
    execvp(arguments[0], (char *const *)arguments);
    log_error("cannot run %s: %s%s", arguments[0], strerror(errno),
              strchr(arguments[0], '/') ? "" : "; it comes with: apt install perftest");
    _exit(EXIT_FAILURE);
}

static bool succeeds(pid_t pid)
{
    int status = 0;

    return pid > 0 && waitpid(pid, &status, 0) == pid && status == 0;
}

static bool copy_file(const char *path)
{
    char *program = installation_find(PART_COPY);

    printf("\nCopying %s into another process, and back\n", path ? path : "64 MiB of random bytes");
    bool copied = program && succeeds(start((const char *[]){program, path, NULL}, STDOUT_FILENO));
    free(program);
    return copied;
}

static json_int_t count_listeners(const struct admin *admin)
{
    json_t *status = admin_report(admin, ABI_ADMIN_STATUS);
    json_int_t count = json_integer_value(json_object_get(status, "listeners"));

    json_decref(status);
    return count;
}

/* False if the server has ended. */
static bool await_listener(const struct admin *admin, pid_t server, json_int_t listeners_before)
{
    uint64_t deadline_ns = clock_now_ns() + LISTEN_PATIENCE_NS;

    while (count_listeners(admin) <= listeners_before && clock_now_ns() < deadline_ns) {
        if (waitpid(server, NULL, WNOHANG) != 0)
            return false;
        usleep(POLL_PAUSE_US);
    }
    return true;
}

/* perftest's result is a heading and one row, among much else. After a failure all of it matters. */
static void print_output(FILE *output, bool all)
{
    char line[512];
    int lines_left = 0;

    rewind(output);
    while (fgets(line, sizeof(line), output)) {
        if (strstr(line, "#bytes"))
            lines_left = 2;
        if (all || lines_left-- > 0)
            (void)fprintf(all ? stderr : stdout, " %s", line);
    }
}

static bool run_pair(const struct admin *admin, const struct perftest *test, int server_fd, int client_fd)
{
    char port[8];
    const char *arguments[] = {test->program, "-R",       "-F", "--report_gbits",
                               "-s",          test->size, "-n", test->iterations,
                               "-p",          port,       NULL, NULL};
    json_int_t listeners = count_listeners(admin);

    /* Not perftest's usual port, so that two demonstrations can run at once. */
    (void)snprintf(port, sizeof(port), "%d", 20000 + getpid() % 10000);
    pid_t server = start(arguments, server_fd);
    if (server < 0 || !await_listener(admin, server, listeners))
        return false;
    arguments[ARRAY_COUNT(arguments) - 2] = "127.0.0.1";
    bool measured = succeeds(start(arguments, client_fd));
    if (!measured)
        kill(server, SIGKILL);
    return succeeds(server) && measured;
}

static bool measure(const struct admin *admin, const struct perftest *test)
{
    FILE *server = fdopen(memfd_create("server", MFD_CLOEXEC), "r");
    FILE *client = fdopen(memfd_create("client", MFD_CLOEXEC), "r");

    if (!server || !client) {
        log_error("cannot keep the output of %s: %s", test->program, strerror(errno));
        exit(EXIT_FAILURE);
    }
    printf("\n%s: stock %s -R\n", test->title, test->program);
    bool measured = run_pair(admin, test, fileno(server), fileno(client));
    if (!measured)
        print_output(server, true);
    print_output(client, !measured);
    (void)fclose(server);
    (void)fclose(client);
    return measured;
}

static int demo_main(const struct command *command, int argc, char **argv)
{
    static const struct option options[] = {COMMON_OPTIONS};
    struct admin admin;

    command_next_option(command, argc, argv, "h", options);
    command_limit_operands(command, argc, argv, 1);
    const char *path = argv[optind];
    if (path && access(path, R_OK) != 0) {
        log_error("cannot read %s: %s", path, strerror(errno));
        return EXIT_FAILURE;
    }
    (void)signal(SIGCHLD, SIG_DFL);
    if (!autostart_connect(&admin) || !environment_enter())
        return EXIT_FAILURE;
    printf("weft0 is served by the daemon at %s\n", admin.path);

    bool passed = copy_file(path);
    for (size_t i = 0; passed && i < ARRAY_COUNT(perftests); i++)
        passed = measure(&admin, &perftests[i]);
    if (passed)
        puts("\nNext, your own program: weft run -- PROGRAM");
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command command_demo = {
    .name = "demo",
    .arguments = "[FILE]",
    .summary = "Copy a file by RDMA, and show bandwidth and latency",
    .details =
        "Writes FILE, or random bytes, into another process by RDMA Write, fetches it back by RDMA Read and\n"
        "compares, then runs stock perftest. FILE is only read. Like weft run, it starts a daemon if need "
        "be.\n",
    .main = demo_main,
};
