#include "privilege.h"

#include <dirent.h>
#include <errno.h>
#include <grp.h>
#include <pwd.h>
#include <signal.h>
#include <stdlib.h>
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

/* For the calling thread; safe in a signal handler. Without no_new_privs, root regains all at an exec. */
static bool keep_only(uint64_t kept)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3];

    if (capget(&header, sets) != 0)
        return false;
    for (size_t word = 0; word < ARRAY_COUNT(sets); word++) {
        uint32_t permitted = sets[word].permitted & (uint32_t)(kept >> 32 * word);

        sets[word] = (struct __user_cap_data_struct){.effective = permitted, .permitted = permitted};
    }
    return capset(&header, sets) == 0 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0;
}

static void keep_nothing(int signal_number)
{
    int saved_errno = errno;

    (void)signal_number;
    if (!keep_only(0))
        abort();
    errno = saved_errno;
}

/*
 * Capabilities belong to a thread, and DPDK has started some of its own, which libpsx does not see. Each
 * takes this signal before it next runs anything else.
 */
static bool strip_other_threads(void)
{
    struct sigaction action = {.sa_handler = keep_nothing, .sa_flags = SA_RESTART};
    DIR *threads = sigaction(SIGRTMIN, &action, NULL) == 0 ? opendir("/proc/self/task") : NULL;

    if (!threads)
        return false;
    for (const struct dirent *entry; (entry = readdir(threads));) {
        pid_t thread = (pid_t)strtol(entry->d_name, NULL, 10);

        if (thread > 0 && thread != gettid())
            tgkill(getpid(), thread, SIGRTMIN);
    }
    closedir(threads);
    return true;
}

/* The C library changes every thread. Only this one keeps its capabilities through the change. */
static bool change_user(uid_t uid, gid_t gid)
{
    return prctl(PR_SET_KEEPCAPS, 1, 0, 0, 0) == 0 && setgroups(0, NULL) == 0 &&
           setresgid(gid, gid, gid) == 0 && setresuid(uid, uid, uid) == 0;
}

bool privilege_drop(const struct accounts *accounts, uint64_t kept)
{
    if (accounts->uid != accounts->starter && !change_user(accounts->uid, accounts->gid)) {
        log_error("daemon.user: cannot become user %u: %s; only root may change user", accounts->uid,
                  strerror(errno));
        return false;
    }
    if (!strip_other_threads() || !keep_only(kept)) {
        log_error("cannot drop capabilities: %s", strerror(errno));
        return false;
    }
    return true;
}
