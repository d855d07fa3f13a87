/* What the harness's own files share. */
#pragma once

#include <stdarg.h>
#include <stdio.h>

#include <harness/harness.h>

/* The text that a printf-like function's own arguments make. */
#define FORMATTED(format)                                                                                    \
    ({                                                                                                       \
        va_list arguments;                                                                                   \
        va_start(arguments, format);                                                                         \
        char *formatted = text_from_list(format, arguments);                                                 \
        va_end(arguments);                                                                                   \
        formatted;                                                                                           \
    })

/* Every program that a test starts inherits this variable, whose value is the test's scratch directory. */
#define OWNER_VARIABLE "WEFT_TEST_SCRATCH"

#define SYSTEM_DIRECTORY "/run/weft"

char *text_from_list(const char *format, va_list arguments);

/* Forks a process that cleans up after this one. Returns a pipe that takes new time limits, in seconds. */
int janitor_start(const char *scratch);

void daemons_print_logs(void);

void network_make_private(void);

/* For a child: keeps it from finding a daemon that is installed on this machine. Needs root. */
void hide_system_daemon(void);
/* For a child: gives up root, keeping the build directory within reach. */
void become_unprivileged(void);
