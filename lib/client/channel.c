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
    channel->serial = ++last_serial;
    int error = link_exchange(link, &request, &reply, &returned);
    if (!error)
        error = object_adopt(&channel->object, link, OBJECT_CHANNEL, reply.handle);
    else if (reply.handle && !reply.error) /* it was made, but this process has no descriptor to spare */
        (void)link_command(link, (struct abi_request){.op = ABI_CHANNEL_DESTROY, .handle = reply.handle});
    channel->fd = returned.fds[0];
    if (error)
        abi_fds_close(&returned);
    registry_unlock();
    return error;
}

int channel_close(struct channel *channel)
{
    int error = object_destroy(&channel->object);

    if (error)
        return error;
    object_await_acknowledgements(&channel->object);
    close(channel->fd);
    return 0;
}

/* A kernel's channel leaves its reader asleep when it is destroyed, and rping counts on that. */
static int sleep_until_signal(void)
{
    pause();
    return EINTR;
}

static bool is_original(struct object *found, const struct channel *copy)
{
    return found && CONTAINER_OF(found, struct channel, object)->serial == copy->serial;
}

static bool is_still_open(const struct channel *copy)
{
    registry_lock();
    bool open = is_original(object_find(copy->object.link, OBJECT_CHANNEL, copy->object.handle), copy);
    registry_unlock();
    return open;
}

struct channel channel_copy(const struct channel *channel)
{
    return (struct channel){.object = {.link = channel->object.link, .handle = channel->object.handle},
                            .fd = channel->fd,
                            .serial = channel->serial};
}

int channel_read(const struct channel *copy, void *message, size_t length)
{
    if (link_health(copy->object.link) != LINK_ALIVE)
        return EIO;
    ssize_t received = read(copy->fd, message, length);
    if (received == (ssize_t)length)
        return 0;
    if (received < 0 && errno != ECONNRESET)
        return errno;
    if (!is_still_open(copy))
        return sleep_until_signal();
    link_mark_dead(copy->object.link);
    return EIO;
}

int channel_hold(const struct channel *copy)
{
    struct object *found = object_hold(copy->object.link, OBJECT_CHANNEL, copy->object.handle);

    if (is_original(found, copy))
        return 0;
    if (found)
        object_acknowledge(found, 1);
    return sleep_until_signal();
}

void channel_release(struct channel *channel)
{
    object_acknowledge(&channel->object, 1);
}

int channel_next_event(const struct channel *copy, struct abi_event *event)
{
    struct abi_request request = {.op = ABI_CHANNEL_NEXT, .handle = copy->object.handle};
    struct abi_reply reply;
    uint8_t token;
    int error;

    do {
        error = channel_read(copy, &token, sizeof(token));
        if (error)
            return error;
        registry_lock();
        if (!is_still_open(copy)) {
            registry_unlock();
            return sleep_until_signal();
        }
        error = link_exchange(copy->object.link, &request, &reply, NULL);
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
