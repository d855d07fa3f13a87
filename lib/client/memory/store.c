#include "store.h"

#include <linux/memfd.h>
#include <sys/resource.h>
#include <sys/stat.h>

#define COMMON_BYTES (UINT64_C(1) << 48)

static struct store common = {.fd = -1};

static bool store_open(struct store *store, unsigned flags, uint64_t bytes)
{
    struct rlimit file_size;
    struct stat status;

    /* Passing this limit would raise SIGXFSZ. */
    if (getrlimit(RLIMIT_FSIZE, &file_size) != 0 || file_size.rlim_cur < bytes)
        return false;
    int fd = memfd_create("weft-pages", MFD_CLOEXEC | MFD_ALLOW_SEALING | flags);
    if (fd < 0)
        return false;
    if (ftruncate(fd, (off_t)bytes) != 0 || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) != 0 ||
        fstat(fd, &status) != 0) {
        close(fd);
        return false;
    }
    *store =
        (struct store){.fd = fd, .device = status.st_dev, .inode = status.st_ino, .page_bytes = page_bytes()};
    return true;
}

const struct store *store_common(struct range range)
{
    return range.end <= COMMON_BYTES && (common.fd >= 0 || store_open(&common, 0, COMMON_BYTES)) ? &common
                                                                                                 : NULL;
}

void store_close_common(void)
{
    if (common.fd >= 0)
        close(common.fd);
    common.fd = -1;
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

bool store_backs(const struct store *store, const struct mapping *piece, uintptr_t origin)
{
    return piece->shared && piece->device == store->device && piece->inode == store->inode &&
           piece->file_offset == origin - store->base;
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
    return transfer(SYS_pwrite64, store, range, range.start);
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
     * A fence: grown by mremap(), the mapping would show a neighbour's pages. The kernel will not grow a
     * range that spans two mappings, and realloc() then copies. This harmless advice makes the first page
     * one.
     */
    system_advise(range_at(range.start, page_bytes()), MADV_RANDOM);
    return true;
}

void store_erase(const struct store *store, struct range range)
{
    fallocate(store->fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)(range.start - store->base),
              (off_t)range_bytes(range));
}
