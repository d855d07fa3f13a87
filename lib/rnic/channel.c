#include "channel.h"

#include <rdma/rdma_cma.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include <base/log.h>

#include "client.h"
#include "connect/cm.h"

/* More than any object raises in one life, so only a client that loops without reading loses any. */
#define EVENTS_PER_SOURCE_MAX 32U

struct event {
    TAILQ_ENTRY(event) in_channel;
    STAILQ_ENTRY(event) in_source;
    struct event_source *source;
    struct abi_event body;
};

struct channel {
    struct rnic_client *client;
    enum abi_channel_kind kind;
    int fd;
    uint32_t handle;
    uint32_t users;
    bool token_sent;
    TAILQ_HEAD(, event) events;
    struct event_source port; /* events of the whole device */
};

int channel_create(struct call *call)
{
    uint32_t kind = call->request->channel;
    int ends[2];

    if (kind < ABI_CHANNEL_COMPLETION || kind > ABI_CHANNEL_CM)
        return EINVAL;
    struct channel *channel = client_allocate(call->client, OBJECT_CHANNEL, sizeof(*channel));
    if (!channel)
        return ENOMEM;
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
        log_warning("no channel for " CLIENT_FORMAT ": %s", CLIENT_ARGUMENTS(call->client), strerror(errno));
        client_free(call->client, OBJECT_CHANNEL, 0, channel);
        return ENOMEM;
    }
    shutdown(ends[0], SHUT_RD);
    *channel = (struct channel){.client = call->client, .kind = kind, .fd = ends[0], .port.channel = channel};
    TAILQ_INIT(&channel->events);
    STAILQ_INIT(&channel->port.events);
    call->reply->handle = channel->handle = client_publish(call->client, OBJECT_CHANNEL, channel);
    call->returned->fds[call->returned->count++] = ends[1];
    return 0;
}

static bool write_to(const struct channel *channel, const void *bytes, size_t length)
{
    /* A closed or broken channel has no reader to wait for. */
    return send(channel->fd, bytes, length, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0 || errno != EAGAIN;
}

static void offer_token(struct channel *channel)
{
    if (!channel->token_sent && !TAILQ_EMPTY(&channel->events))
        channel->token_sent = write_to(channel, "", 1);
}

/* A source's events are in its channel's order, so this is also the first of them in the channel. */
static void drop_first(struct event_source *source)
{
    struct event *event = STAILQ_FIRST(&source->events);

    STAILQ_REMOVE_HEAD(&source->events, in_source);
    TAILQ_REMOVE(&source->channel->events, event, in_channel);
    source->waiting--;
    free(event);
}

int channel_destroy(struct call *call)
{
    struct channel *channel = call->object;

    if (channel->users > 0)
        return EBUSY;
    while (channel->port.waiting > 0)
        drop_first(&channel->port);
    close(channel->fd);
    client_free(call->client, OBJECT_CHANNEL, channel->handle, channel);
    return 0;
}

int channel_next(struct call *call)
{
    struct channel *channel = call->object;

    pthread_mutex_lock(&call->client->event_lock);
    const struct event *event = TAILQ_FIRST(&channel->events);
    bool found = event != NULL;
    if (found) {
        call->reply->event = event->body;
        drop_first(event->source);
    }
    channel->token_sent = false;
    offer_token(channel);
    pthread_mutex_unlock(&call->client->event_lock);

    if (found && channel->kind == ABI_CHANNEL_CM && call->reply->event.type == RDMA_CM_EVENT_CONNECT_REQUEST)
        cm_request_fetched(client_find(call->client, OBJECT_ID, call->reply->event.handle));
    return found ? 0 : ENOENT;
}

bool channel_valid(const struct rnic_client *client, uint32_t handle, enum abi_channel_kind kind)
{
    const struct channel *channel = client_find(client, OBJECT_CHANNEL, handle);

    return channel ? channel->kind == kind : handle == 0;
}

void channel_broadcast(struct rnic_client *client, enum ibv_event_type type)
{
    for (uint32_t handle = 1; handle <= client->objects[OBJECT_CHANNEL].highest; handle++) {
        struct channel *channel = client_find(client, OBJECT_CHANNEL, handle);

        if (channel && channel->kind == ABI_CHANNEL_ASYNC)
            source_raise_async(&channel->port, type, 0);
    }
}

void source_attach(struct event_source *source, struct rnic_client *client, uint32_t handle)
{
    *source = (struct event_source){.channel = client_find(client, OBJECT_CHANNEL, handle)};
    STAILQ_INIT(&source->events);
    if (source->channel)
        source->channel->users++;
}

uint32_t source_channel(const struct event_source *source)
{
    return source->channel->handle;
}

static void leave(struct channel *channel, struct call *call)
{
    channel->users--;
    if (channel->token_sent && TAILQ_EMPTY(&channel->events)) {
        channel->token_sent = false;
        call->reply->emptied_channel = channel->handle;
    }
}

void source_detach(struct event_source *source, struct call *call)
{
    if (!source->channel)
        return;
    pthread_mutex_lock(&call->client->event_lock);
    while (source->waiting > 0)
        drop_first(source);
    leave(source->channel, call);
    pthread_mutex_unlock(&call->client->event_lock);
}

void source_move(struct event_source *source, struct call *call, uint32_t handle)
{
    struct channel *from = source->channel;
    struct channel *to = client_find(call->client, OBJECT_CHANNEL, handle);
    struct event *event;

    if (to == from)
        return;
    pthread_mutex_lock(&call->client->event_lock);
    STAILQ_FOREACH(event, &source->events, in_source) {
        TAILQ_REMOVE(&from->events, event, in_channel);
        TAILQ_INSERT_TAIL(&to->events, event, in_channel);
    }
    source->channel = to;
    to->users++;
    offer_token(to);
    leave(from, call);
    pthread_mutex_unlock(&call->client->event_lock);
}

void source_raise(struct event_source *source, const struct abi_event *body)
{
    struct channel *channel = source->channel;

    if (!channel)
        return;
    pthread_mutex_lock(&channel->client->event_lock);
    struct event *event = source->waiting < EVENTS_PER_SOURCE_MAX ? malloc(sizeof(*event)) : NULL;
    if (event) {
        *event = (struct event){.source = source, .body = *body};
        TAILQ_INSERT_TAIL(&channel->events, event, in_channel);
        STAILQ_INSERT_TAIL(&source->events, event, in_source);
        source->waiting++;
        offer_token(channel);
    } else {
        log_debug(CLIENT_FORMAT " reads no events, and loses one", CLIENT_ARGUMENTS(channel->client));
    }
    pthread_mutex_unlock(&channel->client->event_lock);
}

void source_raise_async(struct event_source *source, enum ibv_event_type type, uint32_t handle)
{
    source_raise(source, &(struct abi_event){.type = type, .handle = handle});
}

bool source_notify(const struct event_source *source, uint32_t handle)
{
    return !source->channel || write_to(source->channel, &handle, sizeof(handle));
}
