#include "store.h"

#include <linux/memfd.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>

/*
 * A store's first page goes a quarter of the way into its span, and others may join it in the first half.
 * The second half, 128 TiB, is there to be grown into.
 */
#define SPAN_BYTES   (UINT64_C(1) << 48)
#define STORES_MAX   (INT64_MAX / SPAN_BYTES)
#define SPARSE_BYTES (STORES_MAX * SPAN_BYTES)

static struct store sparse = {.fd = -1}; /* the whole file */
static struct store stores[STORES_MAX];
static size_t next_store;
static struct range_tree stores_by_leftovers;

/* Sizing or writing a file past the limit raises SIGXFSZ. Mapping, reading and erasing do not. */
static bool file_size_is_allowed(uint64_t bytes)
{
    struct rlimit limit;

    return getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur >= bytes;
}

bool stores_are_writable(void)
{
    return file_size_is_allowed(SPARSE_BYTES);
}

static bool store_open(struct store *store, unsigned flags, uint64_t bytes)
{
    struct stat status;

    if (!file_size_is_allowed(bytes))
        return false;
    int fd = memfd_create("weft-pages", MFD_CLOEXEC | MFD_ALLOW_SEALING | flags);
    if (fd < 0)
        return false;
    if (ftruncate(fd, (off_t)bytes) != 0 || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) != 0 ||
        fstat(fd, &status) != 0) {
        close(fd);
        return false;
    }
    *store = (struct store){.fd = fd,
                            .device = status.st_dev,
                            .inode = status.st_ino,
                            .page_bytes = page_bytes(),
                            .span = {0, bytes}};
    return true;
}

struct store *store_find_free(uintptr_t address)
{
    if (sparse.fd < 0 && !store_open(&sparse, 0, SPARSE_BYTES))
        return NULL;
    for (size_t tried = 0; tried < STORES_MAX; tried++) {
        size_t index = next_store++ % STORES_MAX;
        struct store *store = &stores[index];

        if (store->holders > 0)
            continue;
        *store = sparse;
        store->span = range_at(index * SPAN_BYTES, SPAN_BYTES);
        store->base = address - (store->span.start + SPAN_BYTES / 4);
        return store;
    }
    return NULL;
}

bool store_map_huge(struct store *store, size_t bytes)
{
    struct store huge;

    if (!store_open(&huge, MFD_HUGETLB | MFD_HUGE_2MB, bytes))
        return false;
    huge.page_bytes = HUGE_PAGE_BYTES;
    huge.base = system_map(range_at(0, bytes), MAP_SHARED, huge.fd, 0);
    if (!huge.base) {
        close(huge.fd);
        return false;
    }
    *store = huge;
    return true;
}

void store_hold(struct store *store)
{
    store->holders++;
}

void store_release(struct store *store)
{
    if (--store->holders > 0)
        return;
    store_clear_leftovers(store);
    store_erase(store, range_at(store->base + store->span.start, range_bytes(store->span)));
}

void stores_fork_child(void)
{
    if (sparse.fd >= 0)
        close(sparse.fd);
    sparse.fd = -1;
    memset(stores, 0, MIN(next_store, STORES_MAX) * sizeof(*stores));
    next_store = 0;
    stores_by_leftovers.root = NULL;
}

bool store_has_room_for(const struct store *store, struct range range)
{
    struct range room = range_at(store->span.start, SPAN_BYTES / 2);

    return store->fd == sparse.fd && range_holds(room, range.start - store->base) &&
           range_holds(room, range.end - store->base);
}

static bool shows_file_of(const struct store *store, const struct mapping *piece)
{
    return piece->shared && piece->device == store->device && piece->inode == store->inode;
}

struct store *store_shown_by(const struct mapping *piece)
{
    uint64_t index = piece->file_offset / SPAN_BYTES;

    return index < MIN(next_store, STORES_MAX) && shows_file_of(&sparse, piece) ? &stores[index] : NULL;
}

bool store_backs(const struct store *store, const struct mapping *piece, uintptr_t origin)
{
    return shows_file_of(store, piece) && piece->file_offset == origin - store->base;
}

/* Direct calls, since a sanitizer would object to the red zones on the pages. */
static bool transfer(long call, const struct store *store, struct range range, uintptr_t memory)
{
    while (!range_is_empty(range)) {
        long done = syscall(call, store->fd, memory, range_bytes(range), range.start - store->base);

        if (done <= 0)
            return false;
        range.start += (size_t)done;
        memory += (size_t)done;
    }
    return true;
}

bool store_write(const struct store *store, struct range range)
{
    return stores_are_writable() && transfer(SYS_pwrite64, store, range, range.start);
}

bool store_read(const struct store *store, struct range range, uintptr_t to)
{
    return transfer(SYS_pread64, store, range, to);
}

bool store_map(const struct store *store, struct range range)
{
    if (!system_map(range, MAP_SHARED | MAP_FIXED, store->fd, range.start - store->base))
        return false;
    /*
     * A fence, so that realloc() copies the block to private memory: the kernel will not grow a range that
     * spans two mappings, and this harmless advice makes the first page one.
     */
    system_advise(range_at(range.start, page_bytes()), MADV_RANDOM);
    return true;
}

void store_erase(const struct store *store, struct range range)
{
    if (!range_is_empty(range))
        fallocate(store->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)(range.start - store->base),
                  (off_t)range_bytes(range));
}

void store_add_leftovers(struct store *store, struct range range)
{
    struct range old = store->leftovers.range;

    if (!range_is_empty(old))
        range = (struct range){MIN(old.start, range.start), MAX(old.end, range.end)};
    store_clear_leftovers(store);
    store->leftovers.range = range;
    range_tree_insert(&stores_by_leftovers, &store->leftovers);
}

void store_clear_leftovers(struct store *store)
{
    if (!range_is_empty(store->leftovers.range))
        range_tree_remove(&stores_by_leftovers, &store->leftovers);
    store->leftovers.range = (struct range){0};
}

struct store *store_next_with_leftovers(struct range range, const struct store *after)
{
    struct range_node *node = range_tree_next(&stores_by_leftovers, range, after ? &after->leftovers : NULL);

    return node ? CONTAINER_OF(node, struct store, leftovers) : NULL;
}
