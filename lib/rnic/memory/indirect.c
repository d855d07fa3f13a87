#include "memory/indirect.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "memory/porter.h"
#include "memory/stall.h"

/* Other files of /proc act on the writer's privileges, which the client must not borrow. */
static bool is_process_memory(int fd)
{
    struct statfs filesystem;
    char link[32];
    char target[64] = "";

    (void)snprintf(link, sizeof(link), "/proc/self/fd/%d", fd);
    return (fcntl(fd, F_GETFL) & (O_ACCMODE | O_PATH)) == O_RDWR &&
           readlink(link, target, sizeof(target) - 1) > 0 &&
           fnmatch("/proc/+([0-9])?(/task/+([0-9]))/mem", target, FNM_EXTMATCH) == 0 &&
           fstatfs(fd, &filesystem) == 0 && filesystem.f_type == PROC_SUPER_MAGIC;
}

int indirect_open(struct indirect_memory *memory, int fd)
{
    if (!is_process_memory(fd))
        return EBADF;
    memory->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    return memory->fd < 0 ? ENOMEM : 0;
}

void indirect_close(struct indirect_memory *memory)
{
    if (memory->porter)
        porter_dismiss(memory->porter);
    close(memory->fd);
}

bool indirect_quiesce(struct indirect_memory *memory)
{
    memory->draining = memory->porter && porter_busy(memory->porter);
    return !memory->draining;
}

bool indirect_read(struct rnic_core *core, struct rnic_client *client, uint64_t address, void *to,
                   uint32_t length)
{
    struct stopwatch watch = stopwatch_start(core, client);
    ssize_t moved = pread(client->memory.fd, to, length, (off_t)address);

    stopwatch_stop(core, client, watch);
    return moved == (ssize_t)length;
}

/* The kernel writes one piece after another, so the order of placement holds. */
bool indirect_flush(struct rnic_core *core, struct rnic_client *client)
{
    struct indirect_batch *batch = &core->batch;

    if (batch->count == 0)
        return true;
    struct stopwatch watch = stopwatch_start(core, client);
    ssize_t moved = pwritev(client->memory.fd, batch->pieces, (int)batch->count, (off_t)batch->address);
    stopwatch_stop(core, client, watch);
    batch->count = 0;
    return moved == (ssize_t)(batch->end - batch->address);
}

bool indirect_write(struct rnic_core *core, struct rnic_client *client, uint64_t address, struct span bytes)
{
    struct indirect_batch *batch = &core->batch;

    if ((address != batch->end || batch->count == ARRAY_COUNT(batch->pieces)) &&
        !indirect_flush(core, client))
        return false;
    if (batch->count == 0)
        batch->address = address;
    batch->pieces[batch->count++] = (struct iovec){(void *)bytes.data, bytes.length};
    batch->end = address + bytes.length;
    return true;
}

enum move_result indirect_atomic(struct rnic_core *core, struct rnic_client *client,
                                 const struct extent *word, const struct rdmap_atomic *atomic,
                                 uint64_t *original)
{
    if (word->direct)
        return atomic_apply(-1, word, atomic, original);
    struct stopwatch watch = stopwatch_start(core, client);
    enum move_result result = atomic_apply(client->memory.fd, word, atomic, original);
    stopwatch_stop(core, client, watch);
    return result;
}
