#include "process.h"

#include <dirent.h>
#include <errno.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

#include "mappings.h"

#define STACK_BYTES_MAX    ((size_t)1 << 30)
#define STACK_MAPPINGS_MAX 64U                /* watching splits a stack's mapping */
#define FRAMES_BYTES       ((size_t)16 << 10) /* what this module may use on either side of a frame */

/* The two words before a glibc block. A block with a mapping of its own has exactly this flag in its size. */
struct malloc_header {
    size_t offset_in_mapping;
    size_t size_and_flags;
};
#define MALLOC_FLAGS   7U
#define MALLOC_MMAPPED 2U

/* A directory of /proc whose entries are numbers. opendir() would allocate. */
struct listing {
    int fd;
    ssize_t taken, filled;
    _Alignas(struct dirent64) char entries[1024];
};

static _Atomic pid_t watcher_id;

void process_set_watcher(pid_t thread_id)
{
    watcher_id = thread_id;
}

static bool listing_open(struct listing *listing, const char *path)
{
    listing->taken = listing->filled = 0;
    listing->fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return listing->fd >= 0;
}

/* NULL after the last. */
static const char *listing_next(struct listing *listing)
{
    for (;;) {
        if (listing->taken >= listing->filled) {
            listing->taken = 0;
            listing->filled = getdents64(listing->fd, listing->entries, sizeof(listing->entries));
            if (listing->filled <= 0)
                return NULL;
        }
        const struct dirent64 *entry = (const void *)(listing->entries + listing->taken);

        listing->taken += entry->d_reclen;
        if (entry->d_name[0] != '.')
            return entry->d_name;
    }
}

/* 0 after the last. */
static pid_t threads_next(struct listing *threads)
{
    for (const char *name; (name = listing_next(threads));) {
        pid_t id = (pid_t)strtol(name, NULL, 10);

        if (id != watcher_id)
            return id;
    }
    return 0;
}

bool process_has_other_threads(void)
{
    struct listing threads;

    if (!listing_open(&threads, "/proc/self/task"))
        return true;
    bool alone = threads_next(&threads) == gettid() && threads_next(&threads) == 0;
    close(threads.fd);
    return !alone;
}

/*
 * An address at the top of a thread's stack, or 0. The kernel puts AT_RANDOM on the first stack. glibc puts
 * each other thread's descriptor on its own, and tells the kernel of the robust list in it.
 */
static uintptr_t stack_top(pid_t thread_id)
{
    uintptr_t head = 0;
    size_t length;

    if (thread_id == getpid())
        return getauxval(AT_RANDOM);
    syscall(SYS_get_robust_list, thread_id, &head, &length);
    return head;
}

/* Whether a guard page, a hole or a file lies in range, as none does within a stack. */
static bool is_interrupted(struct range range)
{
    struct mappings walk;
    struct mapping piece;
    bool interrupted = false;

    mappings_open(&walk);
    for (uint32_t i = 0; i < STACK_MAPPINGS_MAX && !interrupted; i++) {
        uintptr_t expected = range.start;

        if (!mappings_take(&walk, &range, &piece))
            break;
        interrupted = piece.range.start != expected || piece.inode != 0 || !(piece.protection & PROT_WRITE);
    }
    mappings_close(&walk);
    return interrupted;
}

bool process_is_stack(struct range range)
{
    struct listing threads;
    uintptr_t nearest_top = UINTPTR_MAX;

    if (!listing_open(&threads, "/proc/self/task"))
        return true;
    for (pid_t id; (id = threads_next(&threads)) != 0;) {
        uintptr_t top = stack_top(id);

        if (top >= range.start)
            nearest_top = MIN(nearest_top, top);
    }
    close(threads.fd);
    return nearest_top - range.start <= STACK_BYTES_MAX &&
           !is_interrupted((struct range){range.start, nearest_top + 1});
}

bool process_runs_on(struct range range)
{
    uintptr_t frame = (uintptr_t)__builtin_frame_address(0);

    return range_overlaps(range, range_at(frame - FRAMES_BYTES, 2 * FRAMES_BYTES)) ||
           range_holds(range, (uintptr_t)&errno) || range_holds(range, (uintptr_t)&watcher_id);
}

/* The number after label, or the largest there is if that is missing. */
static uint64_t field_of(const char *text, const char *label, int base)
{
    const char *field = strstr(text, label);

    return field ? strtoull(field + strlen(label), NULL, base) : UINT64_MAX;
}

/* The first thread stays, as a zombie, until the process ends. */
uint64_t process_threads_after_first(void)
{
    char status[4096];

    system_read_file("/proc/self/status", status, sizeof(status));
    return strstr(status, "\nState:\tZ") ? field_of(status, "\nThreads:", 10) - 1 : 0;
}

static bool is_ring_with_buffers(int directory, const char *descriptor)
{
    char target[32] = "";
    char path[64];
    char details[4096];

    if (readlinkat(directory, descriptor, target, sizeof(target) - 1) < 0 ||
        strcmp(target, "anon_inode:[io_uring]") != 0)
        return false;
    (void)snprintf(path, sizeof(path), "/proc/thread-self/fdinfo/%.16s", descriptor);
    system_read_file(path, details, sizeof(details));
    return field_of(details, "\nUserBufs:", 10) != 0;
}

static bool has_ring_with_buffers(size_t descriptors_max)
{
    struct listing descriptors;
    bool found = false;

    if (!listing_open(&descriptors, "/proc/thread-self/fd"))
        return true;
    for (const char *name; !found && (name = listing_next(&descriptors));)
        found = descriptors_max-- == 0 || is_ring_with_buffers(descriptors.fd, name);
    close(descriptors.fd);
    return found;
}

bool process_has_pinned_pages(size_t descriptors_max)
{
    char status[4096];

    system_read_file("/proc/thread-self/status", status, sizeof(status));
    if (field_of(status, "\nVmPin:", 10) != 0)
        return true;
    /* Newer kernels leave io_uring's buffers out of VmPin for a process that may lock without limit. */
    return field_of(status, "\nCapPrm:", 16) >> CAP_IPC_LOCK & 1 && has_ring_with_buffers(descriptors_max);
}

/* The header is outside the program's block, though on the same page. */
__attribute__((no_sanitize("address", "thread"))) struct range process_own_pages(struct range region)
{
    struct range inner = range_rounded_in(region, page_bytes());
    struct range outer = range_rounded_out(region, page_bytes());

    if (region.start - outer.start < sizeof(struct malloc_header) ||
        region.start % sizeof(struct malloc_header))
        return inner;

    uintptr_t chunk = region.start - sizeof(struct malloc_header);
    const struct malloc_header *header = pointer_to(chunk);
    struct range block = {chunk - header->offset_in_mapping,
                          chunk + (header->size_and_flags & ~(size_t)MALLOC_FLAGS)};
    bool is_block = (header->size_and_flags & MALLOC_FLAGS) == MALLOC_MMAPPED && block.start <= outer.start &&
                    block.start % page_bytes() == 0 && block.end == outer.end;

    /* A single page cannot be fenced against realloc()'s mremap(). */
    return is_block && range_bytes(outer) > page_bytes() ? outer : inner;
}
