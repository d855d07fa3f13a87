/* The running daemon, as its control thread sees it. */
#pragma once

#include <dataplane/dataplane.h>

#include "privilege.h"

struct daemon {
    const struct config *config;
    struct accounts accounts;
    struct dataplane *dataplane;
    uint64_t started_ns;
};

static inline bool daemon_is_owned_by(const struct daemon *daemon, uid_t uid)
{
    return uid == 0 || uid == daemon->accounts.starter;
}
