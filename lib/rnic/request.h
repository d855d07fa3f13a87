/* A client's control requests, and the table that sends each to its handler. */
#pragma once

#include <abi/socket.h>

struct rnic_client;

/* One request being answered. A handler returns 0 or an errno. */
struct call {
    struct rnic_client *client;
    const struct abi_request *request;
    const struct abi_fds *passed;
    struct abi_reply *reply;
    struct abi_fds *returned;
    void *object; /* what request->handle names, for the requests that act on one */
};

void request_start_reply(struct abi_reply *reply, struct abi_fds *returned);
