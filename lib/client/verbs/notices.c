#include "notices.h"

#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

void notices_init(struct notices *notices)
{
    *notices = (struct notices){.lock = PTHREAD_MUTEX_INITIALIZER};
}

void notices_free(struct notices *notices)
{
    free(notices->stand_ins);
}

/* Handles are reused, but notices with the same one are alike, so it does not matter which has a stand-in. */
static uint32_t resolve(struct notices *notices, uint32_t written)
{
    for (size_t i = 0; i < notices->count; i++) {
        struct stand_in found = notices->stand_ins[i];

        if (found.written == written) {
            notices->stand_ins[i] = notices->stand_ins[--notices->count];
            return found.meant;
        }
    }
    return written;
}

uint32_t notices_resolve(struct notices *notices, uint32_t written)
{
    pthread_mutex_lock(&notices->lock);
    uint32_t meant = resolve(notices, written);
    pthread_mutex_unlock(&notices->lock);
    return meant;
}

static size_t count_in_socket(int fd, uint32_t handle)
{
    int bytes = 0;
    uint32_t *waiting = ioctl(fd, FIONREAD, &bytes) == 0 && bytes > 0 ? malloc((size_t)bytes) : NULL;
    ssize_t seen_bytes = waiting ? recv(fd, waiting, (size_t)bytes, MSG_PEEK | MSG_DONTWAIT) : 0;
    size_t count = 0;

    for (ssize_t i = 0; i < seen_bytes / (ssize_t)sizeof(*waiting); i++)
        count += waiting[i] == handle;
    free(waiting);
    return count;
}

/* Makes every notice for the queue stand for nothing. */
static void cancel(struct notices *notices, int fd, uint32_t handle)
{
    size_t unclaimed = count_in_socket(fd, handle);

    for (size_t i = 0; i < notices->count; i++) {
        if (notices->stand_ins[i].meant == handle)
            notices->stand_ins[i].meant = 0;
        if (notices->stand_ins[i].written == handle && unclaimed > 0)
            unclaimed--;
    }
    struct stand_in *grown =
        unclaimed ? reallocarray(notices->stand_ins, notices->count + unclaimed, sizeof(*grown)) : NULL;
    if (!grown)
        return;
    notices->stand_ins = grown;
    while (unclaimed-- > 0)
        grown[notices->count++] = (struct stand_in){.written = handle};
}

static struct stand_in *find_vacant(struct notices *notices)
{
    for (size_t i = 0; i < notices->count; i++)
        if (!notices->stand_ins[i].meant)
            return &notices->stand_ins[i];
    return NULL;
}

void notices_withdraw(struct notices *notices, int fd, uint32_t handle)
{
    uint32_t written;

    pthread_mutex_lock(&notices->lock);
    cancel(notices, fd, handle);
    while (find_vacant(notices) && recv(fd, &written, sizeof(written), MSG_DONTWAIT) == sizeof(written)) {
        uint32_t meant = resolve(notices, written);

        /* Resolving uses up a vacant place only when it gives 0. */
        if (meant)
            find_vacant(notices)->meant = meant;
    }
    pthread_mutex_unlock(&notices->lock);
}
