/* A process that outlives a test, however the test ends, and removes what it left. */
#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/pidfd.h>
#include <unistd.h>

#include "private.h"

#define TEST_LIMIT_S 300

static void await_end(int test_pidfd, int limits_fd)
{
    struct pollfd fds[] = {{.fd = test_pidfd, .events = POLLIN}, {.fd = limits_fd, .events = POLLIN}};
    unsigned limit_s = TEST_LIMIT_S;

    while (poll(fds, 2, (int)limit_s * 1000) != 0) {
        if (fds[0].revents != 0)
            return;
        if (read(limits_fd, &limit_s, sizeof(limit_s)) <= 0)
            fds[1].fd = -1;
    }
    fprintf(stderr, "killing a test that is still running after %u s\n", limit_s);
    pidfd_send_signal(test_pidfd, SIGKILL, NULL, 0);
}

/* The daemon that `weft run` starts keeps only the second variable. */
static bool is_marked(const char *environ_path, const char *scratch)
{
    char *owner = text(OWNER_VARIABLE "=%s", scratch);
    char *runtime = text("XDG_RUNTIME_DIR=%s/", scratch);
    FILE *file = fopen(environ_path, "re");
    char *variable = NULL;
    size_t capacity = 0;
    bool found = false;

    while (file != NULL && !found && getdelim(&variable, &capacity, '\0', file) > 0)
        found = strcmp(variable, owner) == 0 || strncmp(variable, runtime, strlen(runtime)) == 0;
    free(variable);
    free(owner);
    free(runtime);
    if (file != NULL)
        fclose(file);
    return found;
}

/* The mark finds even a daemon that has left the test's session. Returns how many there were. */
static unsigned kill_descendants(const char *scratch)
{
    unsigned killed = 0;
    glob_t found;

    if (glob("/proc/[0-9]*/environ", GLOB_NOSORT, NULL, &found) != 0)
        return 0;
    for (size_t i = 0; i < found.gl_pathc; i++)
        if (is_marked(found.gl_pathv[i], scratch))
            killed += kill((pid_t)strtol(found.gl_pathv[i] + strlen("/proc/"), NULL, 10), SIGKILL) == 0;
    globfree(&found);
    return killed;
}

static void print_outputs(const char *scratch)
{
    glob_t found;

    if (glob(text("%s/output.*", scratch), 0, NULL, &found) != 0)
        return;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *output = read_text(found.gl_pathv[i]);

        if (*output != '\0')
            fprintf(stderr, "--- %s\n%s", found.gl_pathv[i], output);
    }
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    remove(path);
    return 0;
}

int janitor_start(const char *scratch)
{
    int test_pidfd = pidfd_open(getpid(), 0);
    int limits[2];

    must(test_pidfd >= 0 && pipe2(limits, O_CLOEXEC) == 0, "%m");
    pid_t pid = fork();
    must(pid >= 0, "%m");
    if (pid > 0) {
        close(test_pidfd);
        close(limits[0]);
        return limits[1];
    }

    /* Out of reach of a signal to the test's group. Standard error stays open, so the runner waits for us. */
    setsid();
    signal(SIGPIPE, SIG_IGN);
    dup2(test_pidfd, STDIN_FILENO);
    dup2(limits[0], STDOUT_FILENO);
    closefrom(STDERR_FILENO + 1);
    await_end(STDIN_FILENO, STDOUT_FILENO);
    for (int round = 0; round < 500 && kill_descendants(scratch) > 0; round++)
        sleep_ms(10);
    if (getenv("WEFT_TEST_VERBOSE") != NULL)
        print_outputs(scratch);
    nftw(scratch, remove_entry, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
    _exit(EXIT_SUCCESS);
}
