/* Who the daemon is, once its port is open. These log why they fail. */
#pragma once

#include <config/config.h>

#define NO_GROUP ((gid_t)-1)

struct accounts {
    uid_t starter; /* with root, the daemon's owner */
    uid_t uid;     /* to run as */
    gid_t gid;
    gid_t socket_group; /* or NO_GROUP */
};

/* Looks up the names in config, so that a wrong one is found before anything starts. */
bool privilege_find_accounts(const struct config *config, struct accounts *accounts);

/* Every thread becomes accounts->uid and gives up its capabilities. The caller keeps these CAP_ bits. */
bool privilege_drop(const struct accounts *accounts, uint64_t kept);
