#include "memory/mapping.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client.h"

/* Below the kernel's default vm.max_map_count, and so shared that no one user takes all. */
#define MAPPINGS_MAX          49152U
#define MAPPINGS_PER_USER_MAX 24576U

/*
 * A sealed memfd cannot shrink, but its owner can punch a hole, and a huge page may not be had again. The
 * client has thrown those bytes away, so blank memory takes their place. The kernel refuses to split a huge
 * page's mapping, which is how its size is found.
 */
static void on_bus_error(int number, siginfo_t *info, void *context)
{
    static const size_t page_sizes[] = {(size_t)1 << 21, (size_t)1 << 30};
    int saved_errno = errno;
    size_t size = (size_t)getpagesize();

    (void)context;
    for (size_t i = 0; info->si_code == BUS_ADRERR && i <= ARRAY_COUNT(page_sizes); i++) {
        uint8_t *page = (uint8_t *)info->si_addr - (uintptr_t)info->si_addr % size;

        if (mmap(page, size, PROT_READ | PROT_WRITE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
                 -1, 0) != MAP_FAILED) {
            errno = saved_errno;
            return;
        }
        if (errno != EINVAL || i == ARRAY_COUNT(page_sizes))
            break;
        size = page_sizes[i];
    }
    (void)signal(number, SIG_DFL);
    (void)raise(number);
}

void mapping_guard_install(void)
{
    sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO}, NULL);
}

int mapping_open(struct rnic_client *client, int fd, uint64_t offset, uint64_t length, uint8_t **mapped)
{
    int seals = fcntl(fd, F_GET_SEALS);
    struct stat status;

    *mapped = NULL;
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &status) != 0)
        return EBADF;
    uint64_t page = (uint64_t)getpagesize();
    if (offset % page != 0 || length % page != 0 || offset > (uint64_t)status.st_size ||
        length > (uint64_t)status.st_size - offset)
        return EINVAL;
    if (client->rnic->mappings >= MAPPINGS_MAX || client->user->mappings >= MAPPINGS_PER_USER_MAX)
        return 0;

    uint8_t *memory =
        mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, fd, (off_t)offset);
    if (memory == MAP_FAILED)
        return 0;
    /* This fails where the window ends inside a huge page, and so would unmapping it by this length. */
    if (madvise(memory, length, MADV_DONTDUMP) != 0) {
        munmap(memory, round_up(length, (size_t)status.st_blksize));
        return 0;
    }
    client->rnic->mappings++;
    client->user->mappings++;
    *mapped = memory;
    return 0;
}

void mapping_close(struct rnic_client *client, uint8_t *mapped, uint64_t length)
{
    if (!mapped)
        return;
    munmap(mapped, length);
    client->rnic->mappings--;
    client->user->mappings--;
}
