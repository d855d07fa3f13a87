/* Values that are numbers, with units. The arithmetic is exact: nothing is rounded or wraps. */
#include "key.h"

#include <ctype.h>
#include <inttypes.h>

#define FRACTION_DIGITS_MAX 12
#define NUMBER_TEXT_BYTES   32
#define KIB                 UINT64_C(1024)

struct unit {
    const char *names; /* separated by spaces; the first is canonical */
    uint64_t scale;
    bool written; /* the canonical spelling may use it */
};

struct quantity {
    const struct unit *units; /* the written ones largest first; ends with no name */
    const char *example;
    bool needs_unit;
};

static const struct quantity counts = {
    .units = (const struct unit[]){{"k ki", KIB, false}, {"m mi", KIB << 10, false}, {0}},
    .example = "a whole number",
};

static const struct quantity sizes = {
    .units = (const struct unit[]){{"TiB t ti", KIB << 30, true},
                                   {"GiB g gi", KIB << 20, true},
                                   {"MiB m mi", KIB << 10, true},
                                   {"KiB k ki", KIB, true},
                                   {"tb", 1000000000000, false},
                                   {"gb", 1000000000, false},
                                   {"mb", 1000000, false},
                                   {"kb", 1000, false},
                                   {"b byte bytes", 1, false},
                                   {0}},
    .example = "a size such as 64k or 2 MiB",
};

static const struct quantity durations = {
    .units = (const struct unit[]){{"h hr hour hours", 3600 * NS_PER_S, true},
                                   {"min m mins minute minutes", 60 * NS_PER_S, true},
                                   {"s sec secs second seconds", NS_PER_S, true},
                                   {"ms msec", NS_PER_MS, true},
                                   {"us usec µs μs", NS_PER_US, true},
                                   {"ns nsec", 1, true},
                                   {0}},
    .example = "a time with its unit, such as 200ms or 1.5s",
    .needs_unit = true,
};

uint64_t field_load(const struct key *key, const void *field)
{
    switch (key->size) {
    case sizeof(uint8_t):
        return *(const uint8_t *)field;
    case sizeof(uint16_t):
        return *(const uint16_t *)field;
    case sizeof(uint32_t):
        return *(const uint32_t *)field;
    default:
        return *(const uint64_t *)field;
    }
}

void field_store(const struct key *key, void *field, uint64_t value)
{
    switch (key->size) {
    case sizeof(uint8_t):
        *(uint8_t *)field = (uint8_t)value;
        break;
    case sizeof(uint16_t):
        *(uint16_t *)field = (uint16_t)value;
        break;
    case sizeof(uint32_t):
        *(uint32_t *)field = (uint32_t)value;
        break;
    default:
        *(uint64_t *)field = value;
    }
}

static const struct quantity *quantity_of(const struct key *key)
{
    if (key->type == &value_count)
        return &counts;
    return key->type == &value_bytes ? &sizes : &durations;
}

static bool is_one_of(const char *word, const char *names)
{
    while (*names) {
        size_t length = strcspn(names, " ");

        if (length == strlen(word) && strncasecmp(names, word, length) == 0)
            return true;
        names += length + (names[length] == ' ');
    }
    return false;
}

/* 0 for an unknown unit. */
static uint64_t unit_scale(const struct quantity *quantity, const char *name)
{
    for (const struct unit *unit = quantity->units; unit->names; unit++) {
        if (is_one_of(name, unit->names))
            return unit->scale;
    }
    return 0;
}

/* Saturates just above UINT64_MAX, which is out of every key's range. */
static const char *read_digits(const char *text, __uint128_t *value)
{
    for (*value = 0; isdigit((uint8_t)*text); text++)
        *value = MIN(*value * 10 + (uint8_t)(*text - '0'), (__uint128_t)UINT64_MAX + 1);
    return text;
}

static bool read_quantity(const struct quantity *quantity, const char *text, __uint128_t *value)
{
    __uint128_t fraction = 0;
    uint64_t denominator = 1;
    const char *rest = read_digits(text, value);
    bool has_digits = rest > text;

    if (*rest == '.') {
        const char *first = rest + 1;

        rest = read_digits(first, &fraction);
        has_digits = rest > first && rest - first <= FRACTION_DIGITS_MAX;
        for (; has_digits && first < rest; first++)
            denominator *= 10;
    }
    if (!has_digits)
        return false;
    rest += strspn(rest, " \t");
    /* A bare 1.000 is one to some people and a thousand to others. */
    if (*rest == '\0')
        return denominator == 1 && (!quantity->needs_unit || *value == 0);

    uint64_t scale = unit_scale(quantity, rest);
    *value = *value * scale + fraction * scale / denominator;
    return scale != 0 && fraction * scale % denominator == 0;
}

static const char *spell(const struct key *key, uint64_t value, char text[static NUMBER_TEXT_BYTES])
{
    const struct unit *unit = quantity_of(key)->units;

    if (value == 0)
        return key->zero ? key->zero : "0";
    if (value == UINT64_MAX)
        return "unlimited";
    while (unit->names && !(unit->written && value % unit->scale == 0))
        unit++;
    if (unit->names)
        (void)snprintf(text, NUMBER_TEXT_BYTES, "%" PRIu64 "%.*s", value / unit->scale,
                       (int)strcspn(unit->names, " "), unit->names);
    else
        (void)snprintf(text, NUMBER_TEXT_BYTES, "%" PRIu64, value);
    return text;
}

static bool means_zero(const struct key *key, const char *text)
{
    static const char nothing[] = "never none off no false";

    return key->zero && is_one_of(text, is_one_of(key->zero, nothing) ? nothing : key->zero);
}

static bool parse_number(const struct key *key, const char *text, void *field, struct config_error *error)
{
    const char *comma = key->zero ? ", or " : "";
    const char *zero = key->zero ? key->zero : "";
    __uint128_t value = 0;
    char min[NUMBER_TEXT_BYTES];
    char max[NUMBER_TEXT_BYTES];

    if (key->max == UINT64_MAX && is_one_of(text, "unlimited"))
        value = UINT64_MAX;
    else if (!means_zero(key, text) && !read_quantity(quantity_of(key), text, &value))
        return config_fail(error, "found '%.80s', expected %s%s%s", text, quantity_of(key)->example, comma,
                           zero);
    if ((value < key->min || value > key->max) && !(value == 0 && key->zero))
        return config_fail(error, "found '%.80s', expected %s to %s%s%s", text, spell(key, key->min, min),
                           spell(key, key->max, max), comma, zero);
    field_store(key, field, (uint64_t)value);
    return true;
}

static void format_number(const struct key *key, const void *field, FILE *file)
{
    char text[NUMBER_TEXT_BYTES];

    (void)fputs(spell(key, field_load(key, field), text), file);
}

const struct value_type value_count = {.parse = parse_number, .format = format_number};
const struct value_type value_bytes = {.parse = parse_number, .format = format_number};
const struct value_type value_duration = {.parse = parse_number, .format = format_number};
