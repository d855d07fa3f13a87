#include "privilege.h"

#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <sys/capability.h>
#include <sys/prctl.h>
#include <unistd.h>

bool privilege_find_accounts(const struct config *config, struct accounts *accounts)
{
    *accounts =
        (struct accounts){.starter = geteuid(), .uid = geteuid(), .gid = getegid(), .socket_group = NO_GROUP};
    if (config->user[0] != '\0') {
        const struct passwd *user = getpwnam(config->user);

        if (!user) {
            log_error("daemon.user: there is no user '%s'; add one with: useradd --system %s", config->user,
                      config->user);
            return false;
        }
        accounts->uid = user->pw_uid;
        accounts->gid = user->pw_gid;
    }
    if (config->group[0] != '\0') {
        const struct group *group = getgrnam(config->group);

        if (!group) {
            log_error("daemon.group: there is no group '%s'; add one with: groupadd --system %s",
                      config->group, config->group);
            return false;
        }
        accounts->socket_group = group->gr_gid;
    }
    return true;
}

static bool keep_only(uint64_t kept)
{
    cap_t capabilities = cap_get_proc();

    if (!capabilities)
        return false;
    cap_clear_flag(capabilities, CAP_INHERITABLE);
    for (cap_value_t bit = 0; bit < cap_max_bits(); bit++) {
        if (!(kept >> bit & 1))
            cap_set_flag(capabilities, CAP_PERMITTED, 1, &bit, CAP_CLEAR);
    }
    cap_fill(capabilities, CAP_EFFECTIVE, CAP_PERMITTED);
    bool done = cap_set_proc(capabilities) == 0;
    cap_free(capabilities);
    return done;
}

bool privilege_drop(const struct accounts *accounts, uint64_t kept)
{
    if (accounts->uid != accounts->starter &&
        (cap_setgroups(accounts->gid, 0, NULL) != 0 || cap_setuid(accounts->uid) != 0)) {
        log_error("daemon.user: cannot become user %u: %s; only root may change user", accounts->uid,
                  strerror(errno));
        return false;
    }
    /* Without no_new_privs, root would get everything back from an exec. */
    if (!keep_only(kept) || cap_prctlw(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0, 0) != 0) {
        log_error("cannot drop capabilities: %s", strerror(errno));
        return false;
    }
    return true;
}
