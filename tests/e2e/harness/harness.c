/* A test's own surroundings: its scratch directory, its environment and its way of failing. */
#include <errno.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "private.h"

static char scratch[] = "/tmp/weft-test.XXXXXX";
static pid_t test_pid;
static int janitor_fd;

void harness_enter(void)
{
    if (test_pid != 0)
        return;
    test_pid = getpid();
    must(mkdtemp(scratch) != NULL && chmod(scratch, 01777) == 0, "%m");
    janitor_fd = janitor_start(scratch);
    setenv(OWNER_VARIABLE, scratch, 1);
    setenv("PATH",
           text("%s/app/weft:%s/app/weftd:%s/app/bench:%s:/usr/sbin:/sbin", BUILD_DIR, BUILD_DIR, BUILD_DIR,
                getenv("PATH")),
           1);
    unsetenv("WEFT_SOCKET");
    unsetenv("BXFI_MAP"); /* or a Criterion program that the test starts would take itself for a worker */
    if (geteuid() == 0)
        network_make_private();
}

void harness_allow_s(unsigned seconds)
{
    harness_enter();
    must(write(janitor_fd, &seconds, sizeof(seconds)) == sizeof(seconds), "%m");
}

void fail_at(const char *file, int line, const char *condition, const char *detail)
{
    bool in_child = test_pid != 0 && getpid() != test_pid;

    /* Criterion's own messages are short, and reach its runner only from the test's first thread. */
    fprintf(stderr, "%s:%d: failed: %s:%s\n", file, line, condition, detail);
    if (!in_child)
        daemons_print_logs();
    if (!in_child && gettid() == getpid())
        cr_assert_fail("%s:%d: %s", file, line, condition);
    if (in_child)
        _exit(EXIT_FAILURE);
    abort();
}

void skip_unless_root(void)
{
    if (geteuid() != 0)
        cr_skip_test("needs root");
}

void skip_unless_installed(const char *program)
{
    if (run(PLAIN, "sh -c 'command -v %s'", program)->status != 0)
        cr_skip_test("needs %s, which is not installed", program);
}

const char *scratch_path(const char *format, ...)
{
    harness_enter();
    return text("%s/%s", scratch, FORMATTED(format));
}

const char *build_path(const char *name)
{
    return text("%s/%s", BUILD_DIR, name);
}

const char *source_path(const char *name)
{
    return text("%s/%s", SOURCE_DIR, name);
}

char *text_from_list(const char *format, va_list arguments)
{
    char *result;

    if (vasprintf(&result, format, arguments) < 0)
        abort();
    return result;
}

char *text(const char *format, ...)
{
    return FORMATTED(format);
}

/* Tests keep their strings and objects to the end on purpose. */
const char *__asan_default_options(void) // NOLINT(bugprone-reserved-identifier,cert-dcl*)
{
    return "detect_leaks=0";
}

char *read_text(const char *path)
{
    FILE *file = fopen(path, "re");
    char *contents = NULL;
    size_t capacity = 0;

    must(file != NULL, "%s: %m", path);
    ssize_t length = getdelim(&contents, &capacity, '\0', file);
    fclose(file);
    if (length >= 0)
        return contents;
    free(contents);
    return strdup("");
}

void write_text(const char *path, const char *contents)
{
    FILE *file = fopen(path, "we");

    must(file != NULL && fputs(contents, file) >= 0 && fclose(file) == 0, "%s: %m", path);
}

uint16_t unused_port(void)
{
    /* Below the ephemeral range. The pid spreads out tests that, without root, share one network. */
    enum {
        FIRST = 10000,
        COUNT = 20000
    };
    static _Atomic unsigned taken;

    harness_enter();
    for (unsigned tries = 0; tries < COUNT; tries++) {
        uint16_t port = FIRST + ((unsigned)test_pid * 101 + taken++) % COUNT;
        struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
        int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
        bool unused = bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0;

        close(fd);
        if (unused)
            return port;
    }
    fail_at(__FILE__, __LINE__, "a port is free", "");
}

void *shared_memory(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    must(memory != MAP_FAILED, "%m");
    return memory;
}

uint64_t now_ms(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

void sleep_ms(unsigned ms)
{
    struct timespec left = {.tv_sec = ms / 1000, .tv_nsec = ms % 1000 * 1000000L};

    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}
