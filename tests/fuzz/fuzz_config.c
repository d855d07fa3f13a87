/*
 * Configuration files and assignments. What is accepted must be written back in a form that reads the same.
 */
#include <stdlib.h>

#include <config/config.h>

#include "input.h"

static void require(bool holds, const char *what, const char *text)
{
    if (holds)
        return;
    (void)fprintf(stderr, "%s:\n%s\n", what, text);
    abort();
}

static bool read_text(struct config *config, const void *text, size_t length, struct config_error *error)
{
    FILE *file = fmemopen((void *)text, length, "r");
    bool accepted = config_read(config, file, "fuzz.conf", error);

    (void)fclose(file);
    return accepted;
}

static char *write_text(const struct config *config)
{
    char *text;
    size_t length;
    FILE *file = open_memstream(&text, &length);

    config_write(config, file);
    (void)fclose(file);
    return text;
}

static void check_outcome(const struct config *config, bool accepted, struct config_error *error)
{
    struct config again;

    if (!accepted || !config_check(config, error)) {
        require(error->text[0] != '\0', "refused without a reason", "");
        return;
    }

    char *first = write_text(config);
    config_init(&again);
    require(read_text(&again, first, strlen(first), error), error->text, first);

    char *second = write_text(&again);
    require(strcmp(first, second) == 0, first, second);
    free(first);
    free(second);
}

/* Gives one of the real keys, whichever they are, a value from the input. */
static bool set_known_key(struct config *config, struct span input, struct config_error *error)
{
    char *defaults = write_text(config);
    char section[32] = "";
    char name[64] = "";
    char key[sizeof(section) + sizeof(name)];
    char *rest = defaults;
    int skip = input_byte(&input) % 64;

    for (char *line; skip >= 0 && (line = strsep(&rest, "\n"));) {
        if (sscanf(line, "[%31[^]]", section) != 1)
            skip -= sscanf(line, "%63[a-z_0-9]", name) == 1;
    }
    (void)snprintf(key, sizeof(key), "%s.%s", section, name);

    char *value = strndup((const char *)input.data, input.length);
    bool accepted = config_set(config, key, value, error);
    free(value);
    free(defaults);
    return accepted;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct span input = input_open(data, size);
    char *assignment = strndup((const char *)data, size);
    struct config_error errors[3] = {0};
    struct config config;

    config_init(&config);
    check_outcome(&config, read_text(&config, data, size, &errors[0]), &errors[0]);
    config_init(&config);
    check_outcome(&config, config_assign(&config, assignment, &errors[1]), &errors[1]);
    config_init(&config);
    check_outcome(&config, set_known_key(&config, input, &errors[2]), &errors[2]);
    free(assignment);
    return 0;
}
