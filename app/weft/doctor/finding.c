#include "finding.h"

#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

static uint32_t problem_count;

void finding(enum verdict verdict, const char *subject, const char *format, ...)
{
    static const char *const labels[] = {"ok", "note", "PROBLEM"};
    va_list arguments;

    problem_count += verdict == VERDICT_PROBLEM;
    printf("%-9s%-13s", labels[verdict], subject);
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
}

void remedy(const char *format, ...)
{
    va_list arguments;

    printf("%22s$ ", "");
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
}

uint32_t finding_problem_count(void)
{
    return problem_count;
}

int64_t read_number(const char *format, ...)
{
    char path[PATH_MAX];
    char text[32];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(path, sizeof(path), format, arguments);
    va_end(arguments);

    FILE *file = fopen(path, "re");
    if (!file)
        return -1;
    int64_t number = fgets(text, sizeof(text), file) ? strtoll(text, NULL, 0) : -1;
    (void)fclose(file);
    return number;
}
