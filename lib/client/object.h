/* What the daemon's objects have in common on this side: a handle, and events that name it. */
#pragma once

#include <sys/queue.h>

#include <abi/socket.h>

struct link;

enum object_kind {
    OBJECT_CHANNEL,
    OBJECT_CQ,
    OBJECT_SRQ,
    OBJECT_QP,
    OBJECT_ID,
    OBJECT_KINDS_WITH_EVENTS,
};

struct object {
    struct link *link;
    uint32_t handle;
    enum object_kind kind;
    int64_t unacknowledged; /* events that the program holds; under the events lock */
};

struct handle_table {
    struct object **objects;
    uint32_t capacity;
};

/*
 * The daemon reuses handles. So the registry is held from a request that makes, frees or names one until the
 * tables agree with it. A thread may take it again, and cannot be cancelled while it holds it.
 */
void registry_lock(void);
void registry_unlock(void);

/* Enters a handle that the daemon has made, or gives it back and fails. Needs the registry. */
int object_adopt(struct object *object, struct link *link, enum object_kind kind, uint32_t handle);
/* Sends the request and adopts the handle in its reply. */
int object_create(struct object *object, struct link *link, enum object_kind kind,
                  struct abi_request *request, struct abi_reply *reply);
/* Sends a request that may take events off a channel. Needs the registry. */
int object_command(struct object *object, struct abi_request request);
/* No event names the object afterwards. With the daemon gone, this succeeds. */
int object_destroy(struct object *object);

/* NULL if the handle is free. Needs the registry. */
struct object *object_find(const struct link *link, enum object_kind kind, uint32_t handle);
/* As object_find(), but needs no lock, and counts an event that the program must acknowledge. */
struct object *object_hold(struct link *link, enum object_kind kind, uint32_t handle);
void object_acknowledge(struct object *object, uint32_t events);
void object_await_acknowledgements(struct object *object);

void object_fork_prepare(void);
void object_fork_parent(void);
void object_fork_child(void);
