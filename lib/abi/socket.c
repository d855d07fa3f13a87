#include <abi/socket.h>

#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <base/log.h>

#define RETRY_PAUSE_US 1000

union rights_buffer {
    struct cmsghdr header;
    uint8_t bytes[CMSG_SPACE(sizeof(int) * ABI_FDS_MAX)];
};

void abi_fds_close(struct abi_fds *fds)
{
    while (fds->count > 0)
        close(fds->fds[--fds->count]);
}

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

static const char *named_socket(void)
{
    const char *path = secure_getenv("WEFT_SOCKET");

    return path && *path ? path : NULL;
}

int abi_connect(int *socket_fd, char path[static ABI_SOCKET_PATH_BYTES])
{
    const char *named = named_socket();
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
    else if (named_socket())
        log_error("no daemon at %s (from WEFT_SOCKET): %s; start one with: weftd --socket %s", path,
                  strerror(error), path);
    else
        log_error("no daemon at %s or %s: %s; start one with weftd, or use: weft run -- PROGRAM",
                  ABI_SYSTEM_SOCKET, path, strerror(error));
}

int abi_send(int socket_fd, const void *message, size_t length, const struct abi_fds *fds)
{
    union rights_buffer rights = {.bytes = {0}};
    struct iovec data = {.iov_base = (void *)message, .iov_len = length};
    struct msghdr header = {.msg_iov = &data, .msg_iovlen = 1};

    if (fds && fds->count > 0) {
        size_t bytes = fds->count * sizeof(int);

        rights.header =
            (struct cmsghdr){.cmsg_len = CMSG_LEN(bytes), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(&rights.header), fds->fds, bytes);
        header.msg_control = &rights;
        header.msg_controllen = CMSG_SPACE(bytes);
    }
    if (TEMP_FAILURE_RETRY(sendmsg(socket_fd, &header, MSG_NOSIGNAL)) >= 0)
        return 0;
    return errno == EPIPE ? ECONNRESET : errno;
}

int abi_receive(int socket_fd, void *message, size_t length, struct abi_fds *fds)
{
    union rights_buffer rights;
    struct abi_fds unwanted;
    struct abi_fds *into = fds ? fds : &unwanted;
    struct iovec data = {.iov_base = message, .iov_len = length};
    struct msghdr header = {.msg_iov = &data,
                            .msg_iovlen = 1,
                            .msg_control = &rights,
                            .msg_controllen = CMSG_LEN(sizeof(into->fds))};

    into->count = 0;
    ssize_t received = TEMP_FAILURE_RETRY(recvmsg(socket_fd, &header, MSG_CMSG_CLOEXEC));
    if (received < 0)
        return errno;
    const struct cmsghdr *passed = CMSG_FIRSTHDR(&header);
    if (passed && passed->cmsg_level == SOL_SOCKET && passed->cmsg_type == SCM_RIGHTS) {
        into->count = (uint32_t)((passed->cmsg_len - CMSG_LEN(0)) / sizeof(int));
        memcpy(into->fds, CMSG_DATA(passed), into->count * sizeof(int));
    }
    memset((uint8_t *)message + received, 0, length - (size_t)received);

    int error = 0;
    if (received == 0)
        error = ECONNRESET;
    else if ((size_t)received != length || (header.msg_flags & MSG_TRUNC))
        error = EBADMSG;
    else if (header.msg_flags & MSG_CTRUNC)
        error = EMFILE;
    if (error || !fds)
        abi_fds_close(into);
    return error;
}

int abi_call(int socket_fd, struct abi_request *request, const struct abi_fds *passed,
             struct abi_reply *reply, struct abi_fds *returned)
{
    request->version = ABI_VERSION;
    for (;;) {
        int error = abi_send(socket_fd, request, sizeof(*request), passed);

        if (error)
            return error;
        error = abi_receive(socket_fd, reply, sizeof(*reply), returned);
        if ((!error || error == EBADMSG) && reply->version != ABI_VERSION) {
            log_error("this program speaks ABI version %u but the daemon speaks %u; restart the older one",
                      ABI_VERSION, reply->version);
            return EPROTONOSUPPORT;
        }
        if (error || reply->error != EAGAIN)
            return error ? error : reply->error;
        usleep(RETRY_PAUSE_US);
    }
}
