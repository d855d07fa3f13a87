/* Daemons on real ports, and the traffic that shows that they work. */
#pragma once

#include <base/util.h>
#include <harness/harness.h>

#include <criterion/parameterized.h> /* only works after criterion.h */

#define SERVER_V4 "10.77.0.1"
#define CLIENT_V4 "10.77.0.2"
#define SERVER_V6 "fd77::1"
#define CLIENT_V6 "fd77::2"

/* Parameters are copied between processes, so they hold no pointer. */
struct wire {
    char kind[8];
    int mtu;
};

#define WIRES(...)                                                                                           \
    static struct wire wires[] = {__VA_ARGS__};                                                              \
    return cr_make_param_array(struct wire, wires, ARRAY_COUNT(wires))

/* Returns once the link is up. */
struct daemon *host_start(const struct netns *netns, const char *address, const char *flags);
/* Two namespaces with the addresses above, joined by memif or by a veth pair whose ends are both "wire". */
struct daemon_pair hosts_start(const struct wire *wire, const char *flags);

void expect_rping(struct daemon_pair hosts, const char *address);
void expect_write_bw(struct daemon_pair hosts, const char *address);
/* Three pings that fill the MTU and may not be fragmented, each answered once. */
void expect_full_size_ping(const struct netns *from, const char *address, int mtu);
/* Echoes 256 KiB between kernel sockets. */
void expect_kernel_tcp(const struct netns *server, const struct netns *client, const char *address);
/* A kernel socket, or minus errno. */
int kernel_listen(const struct netns *netns, const char *address, uint16_t port);
