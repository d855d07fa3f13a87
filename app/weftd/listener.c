#include "listener.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <abi/socket.h>

/* A daemon that was killed holds its lock until the kernel has taken its memory apart. */
#define LOCK_TRIES    300
#define LOCK_PAUSE_US 10000

static bool is_user_socket(const char *path)
{
    char user_socket[ABI_SOCKET_PATH_BYTES];

    abi_user_socket(user_socket);
    return strcmp(path, user_socket) == 0;
}

/* The directories of the two default sockets are the daemon's to make. */
static bool make_directory(const char *path)
{
    int error = 0;

    if (is_user_socket(path))
        return abi_make_user_directory(path);
    if (strcmp(path, ABI_SYSTEM_SOCKET) == 0) {
        mode_t mask = umask(0);

        error = mkdir(dirname(strdupa(path)), 0755) == 0 || errno == EEXIST ? 0 : errno;
        umask(mask);
    }
    if (error)
        log_error("cannot make the directory of %s: %s", path, strerror(error));
    return !error;
}

static int try_lock(struct listener *listener)
{
    struct stat held;
    struct stat named;
    int fd = open(listener->lock_path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
    int error = 0;

    if (fd < 0)
        return errno;
    if (flock(fd, LOCK_EX | LOCK_NB) != 0)
        error = errno;
    else if (fstat(fd, &held) != 0 || stat(listener->lock_path, &named) != 0 || held.st_ino != named.st_ino)
        error = EWOULDBLOCK; /* its last holder removed it after we opened it */
    if (error)
        close(fd);
    else
        listener->lock_fd = fd;
    return error;
}

static bool remove_stale_socket(const char *path)
{
    struct stat status;
    int fd = -1;

    if (lstat(path, &status) != 0)
        return true;
    if (!S_ISSOCK(status.st_mode)) {
        log_error("%s exists and is not a socket; choose another --socket", path);
        return false;
    }
    /* A dying daemon may drop its lock a moment before its socket. */
    for (int tries = 0; tries < LOCK_TRIES; tries++, usleep(LOCK_PAUSE_US)) {
        int error = abi_connect_path(path, &fd);

        if (error == ECONNREFUSED) {
            unlink(path);
            return true;
        }
        if (error)
            break;
        close(fd);
    }
    log_error("another program is listening at %s; choose another --socket", path);
    return false;
}

bool listener_claim(struct listener *listener, const char *path)
{
    *listener = (struct listener){.path = path, .lock_fd = -1, .fd = -1};
    (void)snprintf(listener->lock_path, sizeof(listener->lock_path), "%s.lock", path);
    if (!make_directory(path))
        return false;

    int error = try_lock(listener);
    for (int tries = 0; error == EWOULDBLOCK && tries < LOCK_TRIES; tries++) {
        usleep(LOCK_PAUSE_US);
        error = try_lock(listener);
    }
    if (error == EWOULDBLOCK)
        log_error("a daemon is already running at %s; stop it, or choose another --socket", path);
    else if (error)
        log_error("cannot make %s: %s; choose another --socket", listener->lock_path, strerror(error));
    if (error)
        return false;
    if (remove_stale_socket(path))
        return true;
    listener_release(listener);
    return false;
}

bool listener_listen(struct listener *listener, gid_t group)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    memcpy(address.sun_path, listener->path, strlen(listener->path));
    mode_t mask = umask(group == NO_GROUP ? 0177 : 0117);
    bool bound = fd >= 0 && bind(fd, (const struct sockaddr *)&address, sizeof(address)) == 0;
    umask(mask);
    /* Nobody can connect before listen(), so the file's first group is admitted to nothing. */
    if (bound && (group == NO_GROUP || lchown(listener->path, (uid_t)-1, group) == 0) &&
        listen(fd, SOMAXCONN) == 0) {
        listener->fd = fd;
        return true;
    }
    log_error("cannot %s %s: %s", bound ? "give daemon.group the socket" : "listen at", listener->path,
              strerror(errno));
    if (bound)
        unlink(listener->path);
    if (fd >= 0)
        close(fd);
    return false;
}

/* After a change of user the files may have to stay. They hinder neither a client nor the next daemon. */
void listener_stop(struct listener *listener)
{
    if (listener->fd < 0)
        return;
    unlink(listener->path);
    close(listener->fd);
    listener->fd = -1;
}

void listener_release(struct listener *listener)
{
    listener_stop(listener);
    unlink(listener->lock_path);
    close(listener->lock_fd);
}
