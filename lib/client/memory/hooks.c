/*
 * The C library's calls that change mappings. The watcher learns of a change only afterwards, and never for a
 * mapped file; these act first. Each passes the call on, so that the program's other hooks still see it.
 */
#undef _FILE_OFFSET_BITS /* which would rename mmap() */

#include <dlfcn.h>
#include <errno.h>
#include <stdarg.h>
#include <sys/shm.h>

#include "guard.h"
#include "pages.h"

#define HOOK __attribute__((visibility("default")))

/* The definition that this library hides. */
#define NEXT(name)                                                                                           \
    ({                                                                                                       \
        static void *_Atomic next_;                                                                          \
        if (!next_)                                                                                          \
            next_ = dlsym(RTLD_NEXT, #name);                                                                 \
        (__typeof__(name) *)next_;                                                                           \
    })

static const struct range nothing;

/* Empty where the kernel will refuse the arguments. */
static struct range pages_at(const void *address, size_t length)
{
    struct range range = range_at((uintptr_t)address, round_up(length, page_bytes()));

    return range.start % page_bytes() || range_is_empty(range) ? nothing : range;
}

static void *next_mremap(struct range range, size_t new_length, int flags, uintptr_t destination)
{
    return NEXT(mremap)(pointer_to(range.start), range_bytes(range), new_length, flags,
                        pointer_to(destination));
}

/* The last mapping in range, if all are private, anonymous, alike and adjacent; otherwise nothing. */
static struct range last_of_like_pieces(struct range range)
{
    struct range last = range_at(range.start, 0);
    struct mappings walk;
    struct mapping piece;
    int protection = -1;

    mappings_open(&walk);
    for (struct range rest = range; mappings_take(&walk, &rest, &piece); last = piece.range) {
        if (piece.range.start != last.end || piece.shared || piece.inode ||
            (protection >= 0 && piece.protection != protection))
            break;
        protection = piece.protection;
    }
    mappings_close(&walk);
    return last.end == range.end ? last : nothing;
}

/* Returns how many bytes went. */
static size_t move_pieces(struct range range, uintptr_t destination)
{
    struct mappings walk;
    struct mapping piece;
    size_t moved = 0;

    mappings_open(&walk);
    while (mappings_take(&walk, &range, &piece) &&
           next_mremap(piece.range, range_bytes(piece.range), MREMAP_MAYMOVE | MREMAP_FIXED,
                       destination + moved) != MAP_FAILED)
        moved += range_bytes(piece.range);
    mappings_close(&walk);
    return moved;
}

/*
 * The kernel refuses a range of several mappings, and may not have joined those that registration split. So
 * do to each what was asked for the whole: the last one grows.
 */
static void *remap_in_pieces(struct range range, size_t new_length, int flags, uintptr_t destination)
{
    struct range last = last_of_like_pieces(range);

    errno = EFAULT;
    if (range_is_empty(last) || last.start == range.start || new_length < range_bytes(range) ||
        flags & MREMAP_DONTUNMAP)
        return MAP_FAILED;
    struct range head = {range.start, last.start};
    size_t last_length = new_length - range_bytes(head);
    if (!(flags & MREMAP_FIXED)) {
        if (next_mremap(last, last_length, 0, 0) != MAP_FAILED)
            return pointer_to(range.start);
        destination = flags & MREMAP_MAYMOVE ? system_allocate(new_length) : 0;
        if (!destination)
            return MAP_FAILED;
    }
    size_t moved = move_pieces(head, destination);
    if (moved == range_bytes(head) &&
        next_mremap(last, last_length, MREMAP_MAYMOVE | MREMAP_FIXED, destination + moved) != MAP_FAILED)
        return pointer_to(destination);
    move_pieces(range_at(destination, moved), range.start);
    system_unmap(range_at(destination, new_length));
    errno = ENOMEM;
    return MAP_FAILED;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved

HOOK int munmap(void *address, size_t length)
{
    struct range range = pages_at(address, length);
    struct change change;

    change_begin(&change, range, CHANGE_DISCARDS);
    int result = NEXT(munmap)(address, length);
    change_end(&change, result == 0 ? range : nothing);
    return result;
}

HOOK void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
    if (!(flags & MAP_FIXED))
        return NEXT(mmap)(address, length, protection, flags, fd, offset);

    struct range range = pages_at(address, length);
    struct change change;

    change_begin(&change, range, CHANGE_DISCARDS);
    void *result = NEXT(mmap)(address, length, protection, flags, fd, offset);
    change_end(&change, result == MAP_FAILED ? nothing : range);
    return result;
}

HOOK void *mmap64(void *address, size_t length, int protection, int flags, int fd, off64_t offset)
    __attribute__((alias("mmap")));

HOOK void *mremap(void *address, size_t length, size_t new_length, int flags, ...)
{
    va_list arguments;

    va_start(arguments, flags);
    void *destination = flags & (MREMAP_FIXED | MREMAP_DONTUNMAP) ? va_arg(arguments, void *) : NULL;
    va_end(arguments);

    struct range source = pages_at(address, length);
    struct range replaced = flags & MREMAP_FIXED ? pages_at(destination, new_length) : nothing;
    struct change source_change;
    struct change destination_change;
    void *result = MAP_FAILED;

    bool ready = change_begin(&source_change, source, CHANGE_NEEDS_PRIVATE);
    change_begin(&destination_change, replaced, CHANGE_DISCARDS);
    if (ready)
        result = NEXT(mremap)(address, length, new_length, flags, destination);
    else
        errno = ENOMEM;
    if (result == MAP_FAILED && errno == EFAULT && guard_was_used())
        result = remap_in_pieces(source, new_length, flags, (uintptr_t)destination);
    if (result == address)
        source.start = MIN(source.end, pages_at(address, new_length).end);
    change_end(&destination_change, result == MAP_FAILED ? nothing : replaced);
    change_end(&source_change, result == MAP_FAILED ? nothing : source);
    return result;
}

/* The run of mappings that shows the segment attached at address. */
static struct range segment_at(const void *address)
{
    struct range segment = range_at((uintptr_t)address, 0);
    struct range rest = {segment.start, UINTPTR_MAX};
    struct mappings walk;
    struct mapping piece;

    mappings_open(&walk);
    while (mappings_take(&walk, &rest, &piece) && piece.shared && piece.range.start == segment.end &&
           piece.file_offset == range_bytes(segment))
        segment.end = piece.range.end;
    mappings_close(&walk);
    return segment;
}

HOOK int shmdt(const void *address)
{
    struct range range = guard_was_used() ? segment_at(address) : nothing;
    struct change change;

    change_begin(&change, range, CHANGE_DISCARDS);
    int result = NEXT(shmdt)(address);
    change_end(&change, result == 0 ? range : nothing);
    return result;
}

static bool has_shared_pages(struct range range)
{
    if (!guard_lock_if_used())
        return false;
    bool found = range_tree_first(extents(), range);
    guard_unlock();
    return found;
}

static bool discards_contents(int advice)
{
    return advice == MADV_DONTNEED || advice == MADV_DONTNEED_LOCKED || advice == MADV_FREE;
}

static bool sticks_to_mapping(int advice)
{
    return advice == MADV_DONTFORK || advice == MADV_DOFORK || advice == MADV_DONTDUMP ||
           advice == MADV_DODUMP || advice == MADV_HUGEPAGE || advice == MADV_NOHUGEPAGE ||
           advice == MADV_KEEPONFORK;
}

HOOK int madvise(void *address, size_t length, int advice)
{
    struct range range = pages_at(address, length);
    struct change change;

    if (advice == MADV_WIPEONFORK) {
        change_begin(&change, range, CHANGE_NEEDS_PRIVATE);
        int result = NEXT(madvise)(address, length, advice);
        change_end(&change, nothing);
        return result;
    }
    /* Shared pages cannot be freed lazily, and freeing them at once is one of the allowed outcomes. */
    if (advice == MADV_FREE && has_shared_pages(range))
        advice = MADV_DONTNEED;

    int result = NEXT(madvise)(address, length, advice);
    int saved_errno = errno;
    /* ENOMEM reports a hole, and the rest of the range has been dealt with. */
    bool applied = result == 0 || errno == ENOMEM;
    if (applied && (discards_contents(advice) || sticks_to_mapping(advice)) && guard_lock_if_used()) {
        if (discards_contents(advice))
            pages_zero(range);
        else
            pages_keep_advice(range, advice);
        guard_unlock();
    }
    errno = saved_errno;
    return result;
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
