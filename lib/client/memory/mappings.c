#include "mappings.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>

/* The PROCMAP_QUERY ioctl of Linux 6.11, which Debian 12's headers lack. */
struct map_query {
    uint64_t size, flags, address;
    uint64_t start, end, permissions, page_bytes, file_offset, inode;
    uint32_t device_major, device_minor, name_bytes, build_id_bytes;
    uint64_t name_address, build_id_address;
};
#define MAP_QUERY            _IOWR('f', 17, struct map_query)
#define MAP_QUERY_OR_NEXT    0x10U
#define MAP_QUERY_PROTECTION 0x07U /* the same bits as PROT_* */
#define MAP_QUERY_SHARED     0x08U

/* Without that ioctl each look-up reads the whole list: keep it short, unless the copy costs more. */
#define SHORT_LIST_MAPPINGS   2048U
#define WORTH_LONG_LIST_BYTES ((size_t)4 << 20)
/* Counting reads the whole list, so its cost is spread: this many lines for each request. */
#define LINES_PER_REQUEST 2U

static _Atomic bool text_only;

static struct {
    uint32_t limit; /* vm.max_map_count */
    uint32_t counted;
    uint32_t granted_since;
    uint32_t requests_since;
} census;

void mappings_open(struct mappings *walk)
{
    walk->fd = open("/proc/thread-self/maps", O_RDONLY | O_CLOEXEC);
    walk->failed = walk->fd < 0;
    walk->latest = (struct mapping){0};
    walk->taken = walk->filled = 0;
}

void mappings_close(struct mappings *walk)
{
    if (walk->fd >= 0)
        close(walk->fd);
}

static bool refill(struct mappings *walk)
{
    ssize_t length = read(walk->fd, walk->text, sizeof(walk->text));

    walk->failed |= length < 0;
    walk->taken = 0;
    walk->filled = length < 0 ? 0 : (size_t)length;
    return length > 0;
}

/* Keeps as much of the next line as fits. */
static bool read_line(struct mappings *walk, char *line, size_t capacity)
{
    size_t kept = 0;

    while (walk->taken < walk->filled || refill(walk)) {
        const char *start = walk->text + walk->taken;
        const char *newline = memchr(start, '\n', walk->filled - walk->taken);
        size_t length = newline ? (size_t)(newline - start) + 1 : walk->filled - walk->taken;
        size_t wanted = MIN(length, capacity - 1 - kept);

        memcpy(line + kept, start, wanted);
        kept += wanted;
        line[kept] = '\0';
        walk->taken += length;
        if (newline)
            return true;
    }
    return false;
}

/* "start-end rwxp offset major:minor inode name" */
static bool find_in_text(struct mappings *walk, uintptr_t address)
{
    struct mapping *found = &walk->latest;
    char line[128];
    char *at;

    do {
        if (!read_line(walk, line, sizeof(line)))
            return false;
        found->range.start = strtoul(line, &at, 16);
        found->range.end = strtoul(at + 1, &at, 16);
    } while (found->range.end <= address);

    found->protection =
        (at[1] == 'r' ? PROT_READ : 0) | (at[2] == 'w' ? PROT_WRITE : 0) | (at[3] == 'x' ? PROT_EXEC : 0);
    found->shared = at[4] == 's';
    found->file_offset = strtoull(at + 5, &at, 16);
    unsigned device_major = (unsigned)strtoul(at, &at, 16);
    unsigned device_minor = (unsigned)strtoul(at + 1, &at, 16);
    found->device = makedev(device_major, device_minor);
    found->inode = strtoull(at, NULL, 10);
    return true;
}

/* The first mapping that ends after address. */
static bool find(struct mappings *walk, uintptr_t address)
{
    struct map_query query = {.size = sizeof(query), .flags = MAP_QUERY_OR_NEXT, .address = address};

    if (text_only)
        return walk->latest.range.end > address || find_in_text(walk, address);
    if (ioctl(walk->fd, MAP_QUERY, &query) != 0) {
        text_only = errno != ENOENT;
        return text_only && find_in_text(walk, address);
    }
    walk->latest = (struct mapping){
        .range = {query.start, query.end},
        .protection = (int)(query.permissions & MAP_QUERY_PROTECTION),
        .shared = query.permissions & MAP_QUERY_SHARED,
        .device = makedev(query.device_major, query.device_minor),
        .inode = query.inode,
        .file_offset = query.file_offset,
    };
    return true;
}

bool mappings_take(struct mappings *walk, struct range *rest, struct mapping *piece)
{
    if (walk->failed || range_is_empty(*rest) || !find(walk, rest->start) ||
        walk->latest.range.start >= rest->end)
        return false;
    *piece = walk->latest;
    piece->range = range_common(walk->latest.range, *rest);
    piece->file_offset += piece->range.start - walk->latest.range.start;
    rest->start = piece->range.end;
    return true;
}

static void take_census(void)
{
    struct mappings walk;
    char line[16];

    system_read_file("/proc/sys/vm/max_map_count", line, sizeof(line));
    census.limit = (uint32_t)strtoul(line, NULL, 10);
    census.counted = census.granted_since = census.requests_since = 0;
    mappings_open(&walk);
    while (read_line(&walk, line, sizeof(line)))
        census.counted++;
    mappings_close(&walk);
}

static bool fits(uint32_t count, size_t bytes)
{
    uint32_t ceiling = census.limit / 4;

    if (text_only && bytes < WORTH_LONG_LIST_BYTES)
        ceiling = MIN(ceiling, SHORT_LIST_MAPPINGS);
    return census.counted + census.granted_since + count <= ceiling;
}

bool mappings_can_spare(uint32_t count, size_t bytes)
{
    census.requests_since++;
    if (!fits(count, bytes) && census.requests_since >= census.counted / LINES_PER_REQUEST)
        take_census();
    if (!fits(count, bytes))
        return false;
    census.granted_since += count;
    return true;
}

void mappings_released(void)
{
    census.requests_since++;
}
