/* Namespaces with no names: each lasts only while the test, or a program of the test's, holds it. */
#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "private.h"

static struct netns *home;

/* Leaves the calling thread in the new namespace. */
static struct netns *netns_unshare(void)
{
    struct netns *netns = calloc(1, sizeof(*netns));

    must(unshare(CLONE_NEWNET) == 0, "%m");
    netns->fd = open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC);
    must(netns->fd >= 0, "%m");
    netns->path = text("/proc/%d/fd/%d", getpid(), netns->fd);
    shell(netns, "ip link set lo up");
    return netns;
}

void network_make_private(void)
{
    home = netns_unshare();
    /* libfabric, and getaddrinfo() with AI_ADDRCONFIG, want an address that is not loopback's. */
    shell(home, "ip link add host0 up type veth peer name host1 && ip link set host1 up && "
                "ip address add " HOST_ADDRESS "/24 dev host0");
}

struct netns *netns_create(void)
{
    skip_unless_root();
    harness_enter();
    struct netns *netns = netns_unshare();
    netns_enter(NULL);
    return netns;
}

void netns_enter(const struct netns *netns)
{
    harness_enter();
    if (netns == NULL)
        netns = home;
    if (netns != NULL)
        must(setns(netns->fd, CLONE_NEWNET) == 0, "%m");
}

void veth_create(const struct netns *a, const char *name_a, const struct netns *b, const char *name_b,
                 int mtu)
{
    skip_unless_root();
    harness_enter();
    shell(a, "ip link add name %s mtu %d up type veth peer name %s mtu %d netns %s", name_a, mtu, name_b, mtu,
          (b != NULL ? b : home)->path);
    shell(b, "ip link set dev %s up", name_b);
}

static void unshare_mounts(void)
{
    must(unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0, "%m");
}

void hide_system_daemon(void)
{
    if (access(SYSTEM_DIRECTORY, F_OK) != 0 || geteuid() != 0)
        return;
    unshare_mounts();
    must(mount("tmpfs", SYSTEM_DIRECTORY, "tmpfs", 0, "mode=755") == 0, "%m");
}

/* Covers a directory that others cannot enter with an open one, in which only the build directory remains. */
static void expose_build_through(const char *closed)
{
    char path[] = BUILD_DIR "/";

    unshare_mounts();
    int build_fd = open(BUILD_DIR, O_PATH | O_CLOEXEC);
    must(mount("tmpfs", closed, "tmpfs", 0, "mode=755") == 0, "%m");
    umask(022);
    for (char *slash = path + strlen(closed); (slash = strchr(slash + 1, '/')) != NULL; *slash = '/') {
        *slash = '\0';
        must(mkdir(path, 0755) == 0, "%s: %m", path);
    }
    must(mount(text("/proc/self/fd/%d", build_fd), BUILD_DIR, NULL, MS_BIND, NULL) == 0, "%m");
    close(build_fd);
}

void become_unprivileged(void)
{
    char path[] = BUILD_DIR;
    struct stat status;

    if (geteuid() != 0)
        return;
    for (char *slash = path; (slash = strchr(slash + 1, '/')) != NULL; *slash = '/') {
        *slash = '\0';
        if (stat(path, &status) == 0 && (status.st_mode & S_IXOTH) == 0) {
            expose_build_through(path);
            break;
        }
    }
    must(setgroups(0, NULL) == 0 && setgid(UNPRIVILEGED_ID) == 0 && setuid(UNPRIVILEGED_ID) == 0, "%m");
    prctl(PR_SET_DUMPABLE, 1); /* as after an exec; otherwise /proc/self/mem stays root's */
}
