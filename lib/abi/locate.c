/* Where the daemon is, and whether it may have a client's memory. */
#include <abi/socket.h>

#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <base/log.h>

/* Namespaces do not share a daemon: a loop port owns the addresses of the one that it started in. */
void abi_user_socket(char path[static ABI_SOCKET_PATH_BYTES])
{
    const char *runtime = secure_getenv("XDG_RUNTIME_DIR");
    struct stat status;
    struct stat network = {0};

    if (!runtime || strlen(runtime) > 64 || stat(runtime, &status) != 0 || status.st_uid != geteuid())
        runtime = "/tmp";
    (void)stat("/proc/self/ns/net", &network);
    (void)snprintf(path, ABI_SOCKET_PATH_BYTES, "%s/weft-%u/%lx.sock", runtime, geteuid(), network.st_ino);
}

/* It may be in /tmp, where anyone could be first. */
bool abi_make_user_directory(const char *socket_path)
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

static bool only_root_may_write(const char *directory)
{
    struct stat status;

    return stat(directory, &status) == 0 && status.st_uid == 0 && !(status.st_mode & (S_IWGRP | S_IWOTH));
}

/* Another user's daemon is trusted only where root put it: in, or one level below, a directory of root's. */
static bool daemon_is_trusted(int socket_fd, const char *path)
{
    struct ucred peer;
    socklen_t length = sizeof(peer);
    char copy[ABI_SOCKET_PATH_BYTES];

    if (getsockopt(socket_fd, SOL_SOCKET, SO_PEERCRED, &peer, &length) != 0)
        return false;
    if (peer.uid == 0 || peer.uid == geteuid())
        return true;
    (void)snprintf(copy, sizeof(copy), "%s", path);
    char *directory = dirname(copy);
    struct stat status;
    if (only_root_may_write(directory))
        return true;
    return path[0] == '/' && lstat(directory, &status) == 0 && status.st_uid == peer.uid &&
           !(status.st_mode & (S_IWGRP | S_IWOTH)) && only_root_may_write(dirname(directory));
}

int abi_connect_path(const char *path, int *socket_fd)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int error = 0;

    if (strlen(path) >= sizeof(address.sun_path))
        return ENAMETOOLONG;
    memcpy(address.sun_path, path, strlen(path));
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return errno;
    if (TEMP_FAILURE_RETRY(connect(fd, (const struct sockaddr *)&address, sizeof(address))) != 0)
        error = errno;
    else if (!daemon_is_trusted(fd, path))
        error = EPERM;
    if (error)
        close(fd);
    else
        *socket_fd = fd;
    return error;
}

const char *abi_named_socket(void)
{
    const char *path = secure_getenv("WEFT_SOCKET");

    return path && *path ? path : NULL;
}

int abi_connect(int *socket_fd, char path[static ABI_SOCKET_PATH_BYTES])
{
    const char *named = abi_named_socket();
    const char *first = named ? named : ABI_SYSTEM_SOCKET;
    int error = abi_connect_path(first, socket_fd);

    (void)snprintf(path, ABI_SOCKET_PATH_BYTES, "%s", first);
    /* A system daemon that refuses us is reported: a private one on loopback would only hide that. */
    if (named || (error != ENOENT && error != ECONNREFUSED))
        return error;
    abi_user_socket(path);
    return abi_connect_path(path, socket_fd);
}

void abi_explain_connect(int error, const char *path)
{
    if (error == EPERM)
        log_error("the daemon at %s runs as another user, so it may not have this program's memory", path);
    else if (error == EACCES)
        log_error("not allowed to use the daemon at %s; join the group that owns that socket", path);
    else if (abi_named_socket())
        log_error("no daemon at %s (from WEFT_SOCKET): %s; start one with: weftd --socket %s", path,
                  strerror(error), path);
    else
        log_error("no daemon at %s or %s: %s; start one with weftd, or use: weft run -- PROGRAM",
                  ABI_SYSTEM_SOCKET, path, strerror(error));
}
