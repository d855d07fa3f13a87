#include "channel.h"

#include <errno.h>
#include <sys/socket.h>
#include <unistd.h>

#include "link_state.h"

int channel_open(struct channel *channel, struct link *link, enum abi_channel_kind kind)
{
    static uint64_t last_serial;
    struct abi_request request = {.op = ABI_CHANNEL_CREATE, .channel = kind};
    struct abi_fds returned = {0};
    struct abi_reply reply;

    registry_lock();
    int error = link_exchange(link, &request, &reply, &returned);
    if (!error)
        error = object_adopt(&channel->object, link, OBJECT_CHANNEL, reply.handle);
    else if (reply.handle && !reply.error) /* it was made, but this process has no descriptor to spare */
        (void)link_command(link, (struct abi_request){.op = ABI_CHANNEL_DESTROY, .handle = reply.handle});
    channel->fd = returned.fds[0];
    channel->serial = ++last_serial;
    if (error)
        abi_fds_close(&returned);
    registry_unlock();
    return error;
}

int channel_close(struct channel *channel)
{
    int error = object_destroy(&channel->object);

    if (!error)
        close(channel->fd);
    return error;
}

static bool is_still_open(const struct channel *copy)
{
    registry_lock();
    struct object *found = object_find(copy->object.link, OBJECT_CHANNEL, copy->object.handle);
    bool open = found && CONTAINER_OF(found, struct channel, object)->serial == copy->serial;
    registry_unlock();
    return open;
}

int channel_read(const struct channel *channel, void *message, size_t length)
{
    const struct channel copy = *channel; /* another thread may destroy it while this one waits */

    if (link_health(copy.object.link) != LINK_ALIVE)
        return EIO;
    ssize_t received = read(copy.fd, message, length);
    if (received == (ssize_t)length)
        return 0;
    if (received < 0 && errno != ECONNRESET)
        return errno;
    if (is_still_open(&copy)) {
        link_mark_dead(copy.object.link);
        return EIO;
    }
    /* A kernel's channel leaves its reader asleep when it is destroyed, and rping counts on that. */
    pause();
    return EINTR;
}

int channel_next_event(const struct channel *channel, struct abi_event *event)
{
    struct abi_request request = {.op = ABI_CHANNEL_NEXT, .handle = channel->object.handle};
    struct link *link = channel->object.link;
    struct abi_reply reply;
    uint8_t token;
    int error;

    do {
        error = channel_read(channel, &token, sizeof(token));
        if (error)
            return error;
        registry_lock();
        error = link_exchange(link, &request, &reply, NULL);
        if (error)
            registry_unlock();
    } while (error == ENOENT);
    *event = reply.event;
    return error;
}

void channel_drop_token(const struct channel *channel)
{
    uint8_t token;

    (void)recv(channel->fd, &token, sizeof(token), MSG_DONTWAIT);
}
