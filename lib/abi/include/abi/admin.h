/* The requests of the weft command. They need no hello, and may share a link with each other. */
#pragma once

#include <errno.h>
#include <libgen.h>
#include <sys/stat.h>
#include <unistd.h>

#include <abi/socket.h>
#include <base/log.h>

enum abi_admin_op {
    /* These two return a memfd that holds one JSON object, from offset 0. */
    ABI_ADMIN_STATUS = ABI_ADMIN_FIRST,
    /*
     * {"values": what `weft stats --json` prints, "metrics": [{"layer", "name", "type", "help"}]}. Only root
     * and the daemon's owner see other users' connections.
     */
    ABI_ADMIN_STATS,

    /* The rest fail with EPERM for all but root and the daemon's owner. */
    ABI_ADMIN_CAPTURE_START, /* passes a pipe for pcapng. EBUSY if a capture is running. It ends with the link
                              */
    ABI_ADMIN_CAPTURE_STOP,  /* -> admin, by enum abi_capture_result */
    ABI_ADMIN_HOLD,          /* the daemon counts as in use until the calling process ends, exec or not */
};

enum abi_capture_result {
    ABI_CAPTURE_FRAMES,
    ABI_CAPTURE_DROPPED,
    ABI_CAPTURE_ERROR, /* errno of the write that ended it early, or 0 */
};

/* Makes the directory of abi_user_socket(), or logs why not. It may be in /tmp, where anyone could be first.
 */
static inline bool abi_make_user_directory(const char *socket_path)
{
    const char *directory = dirname(strdupa(socket_path));
    struct stat status;

    if ((mkdir(directory, 0700) != 0 && errno != EEXIST) || lstat(directory, &status) != 0) {
        log_error("cannot make %s: %s", directory, strerror(errno));
        return false;
    }
    if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH))) {
        log_error("%s is not a directory of yours alone; remove it, or set XDG_RUNTIME_DIR", directory);
        return false;
    }
    return true;
}
