/* The socket's file, and the lock beside it that makes one daemon its owner. These log why they fail. */
#pragma once

#include "privilege.h"

struct listener {
    const char *path;
    char lock_path[ABI_SOCKET_PATH_BYTES + sizeof(".lock")];
    int lock_fd;
    int fd; /* non-blocking; -1 unless listening */
};

/* Takes the lock, and removes the socket that a killed daemon left. path must outlive the listener. */
bool listener_claim(struct listener *listener, const char *path);
/* Admits the daemon's starter, root, and group unless it is NO_GROUP. */
bool listener_listen(struct listener *listener, gid_t group);
/* Stops listening, and keeps the lock. */
void listener_stop(struct listener *listener);
void listener_release(struct listener *listener);
