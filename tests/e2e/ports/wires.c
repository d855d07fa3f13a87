#include "wires.h"

#include <errno.h>
#include <netdb.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

struct daemon *host_start(const struct netns *netns, const char *address, const char *flags)
{
    struct daemon *weftd =
        daemon_start((struct daemon_options){.flags = flags, .netns = netns, .address = address});

    daemon_await_status(weftd, "link_up", true);
    return weftd;
}

static struct daemon_options host_options(const struct wire *wire, const struct netns *netns, bool is_server,
                                          const char *flags)
{
    const char *address = is_server ? SERVER_V4 : CLIENT_V4;
    const char *target = strcmp(wire->kind, "memif") == 0
                             ? text("%s:%s", is_server ? "server" : "client", scratch_path("wire"))
                             : "wire";

    return (struct daemon_options){
        .flags = text("--port %s:%s --mtu %d --addr %s/24 --addr %s/64 %s", wire->kind, target, wire->mtu,
                      address, is_server ? SERVER_V6 : CLIENT_V6, flags),
        .netns = netns,
        .address = address,
    };
}

struct daemon_pair hosts_start(const struct wire *wire, const char *flags)
{
    struct netns *server = netns_create();
    struct netns *client = netns_create();
    struct daemon_pair hosts;

    if (strcmp(wire->kind, "memif") != 0)
        veth_create(server, "wire", client, "wire", wire->mtu);
    hosts.server = daemon_start(host_options(wire, server, true, flags));
    hosts.client = daemon_start(host_options(wire, client, false, flags));
    daemon_await_status(hosts.server, "link_up", true);
    daemon_await_status(hosts.client, "link_up", true);
    return hosts;
}

void expect_rping(struct daemon_pair hosts, const char *address)
{
    struct process *server = spawn(ON(hosts.server), "rping -s -a %s -C 5 -S 20000 -V", address);

    daemon_await_listener(hosts.server, server);
    struct process *client = run_ok(ON(hosts.client), "rping -c -a %s -C 5 -S 20000 -V -v", address);
    must(process_printed(client, "rdma-ping-4:"), "%s", process_report(server));
    process_wait_ok(server);
    daemon_await_status(hosts.server, "listeners", 0);
}

void expect_write_bw(struct daemon_pair hosts, const char *address)
{
    const char *command = "ib_write_bw -R -F -s 1048576 -n 16";
    int64_t before = daemon_stat(hosts.server, "port.rx_bytes");
    struct process *server = spawn(ON(hosts.server), "%s", command);

    daemon_await_listener(hosts.server, server);
    run_ok(ON(hosts.client), "%s %s", command, address);
    process_wait_ok(server);
    must(daemon_stat(hosts.server, "port.rx_bytes") - before > 16 << 20);
    daemon_await_status(hosts.server, "listeners", 0);
}

void expect_full_size_ping(const struct netns *from, const char *address, int mtu)
{
    const char *report = shell(from, "ping -c 3 -i 0.05 -w %d -M do -s %d %s", PATIENCE_S,
                               mtu - (strchr(address, ':') ? 48 : 28), address);

    must(!strstr(report, "DUP!") && !strstr(report, "truncated"), "%s", report);
}

static int kernel_socket(const struct netns *netns, const char *address, uint16_t port,
                         int (*attach)(int fd, const struct addrinfo *to))
{
    struct addrinfo *found;

    must(getaddrinfo(address, text("%u", port), &(struct addrinfo){.ai_flags = AI_NUMERICHOST}, &found) == 0);
    netns_enter(netns);
    int fd = socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    netns_enter(NULL);
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    int result = attach(fd, found) == 0 ? fd : -errno;
    if (result < 0)
        close(fd);
    freeaddrinfo(found);
    return result;
}

static int listen_at(int fd, const struct addrinfo *local)
{
    return bind(fd, local->ai_addr, local->ai_addrlen) || listen(fd, 1);
}

static int connect_to(int fd, const struct addrinfo *remote)
{
    return connect(fd, remote->ai_addr, remote->ai_addrlen);
}

int kernel_listen(const struct netns *netns, const char *address, uint16_t port)
{
    return kernel_socket(netns, address, port, listen_at);
}

static void pass_block(int from, int to, uint8_t fill)
{
    uint8_t sent[32768];
    uint8_t received[sizeof(sent)];

    memset(sent, fill, sizeof(sent));
    must(write(from, sent, sizeof(sent)) == sizeof(sent));
    must(recv(to, received, sizeof(received), MSG_WAITALL) == sizeof(received));
    must(memcmp(sent, received, sizeof(sent)) == 0);
}

void expect_kernel_tcp(const struct netns *server, const struct netns *client, const char *address)
{
    uint16_t port = unused_port();
    int listener = kernel_listen(server, address, port);
    int near = kernel_socket(client, address, port, connect_to);

    must(listener >= 0 && near >= 0, "%d and %d", listener, near);
    int far = accept(listener, NULL, NULL);
    for (uint8_t block = 0; block < 8; block++) {
        pass_block(near, far, block);
        pass_block(far, near, block);
    }
    close(far);
    close(near);
    close(listener);
}
