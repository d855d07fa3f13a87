/* A packet socket on an interface that the kernel goes on using. Weft has a MAC of its own there. */
#include "driver.h"

#include <sys/socket.h>

#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/if_packet.h>

#include <port/netdev.h>

#define SLOT_OVERHEAD_BYTES 96U           /* the kernel's header, Ethernet's and a tag */
#define SLOTS_PER_BLOCK     4U            /* of whole kibibytes, so that blocks are whole pages */
#define RING_BYTES          (3840U << 10) /* both rings fit the usual 8 MiB of lockable memory */

/* Otherwise the interface claims the companion's addresses, in its ARP replies and in its requests. */
static struct {
    enum netdev_conf key;
    uint32_t wanted, found;
    bool changed;
} arp_settings[] = {
    {.key = NETDEV_ARP_IGNORE, .wanted = 1},
    {.key = NETDEV_ARP_ANNOUNCE, .wanted = 2},
};

static uint64_t ring_overflows;

static bool packet_plan(struct port *port, const struct port_params *params, struct port_plan *plan,
                        struct port_error *error)
{
    if (!interface_check(port, params, PORT_MTU_MAX, error))
        return false;
    if (!has_capability(CAP_NET_RAW))
        return port_fail(error, "the packet port needs CAP_NET_RAW; run as root");
    uint32_t slot_bytes = (uint32_t)round_up(MAX(port->mtu, RTE_ETHER_MTU) + SLOT_OVERHEAD_BYTES, 1024);
    uint32_t block_bytes = slot_bytes * SLOTS_PER_BLOCK;

    (void)snprintf(plan->device, sizeof(plan->device),
                   "net_af_packet0,iface=%s,blocksz=%u,framesz=%u,framecnt=%u,qdisc_bypass=0",
                   port->spec.target, block_bytes, slot_bytes, RING_BYTES / block_bytes * SLOTS_PER_BLOCK);
    plan->room_bytes = slot_bytes;
    return true;
}

static bool is_ring_socket(int fd, const struct port *port)
{
    struct sockaddr_ll address = {0};
    socklen_t length = sizeof(address);

    return getsockname(fd, (struct sockaddr *)&address, &length) == 0 && address.sll_family == AF_PACKET &&
           address.sll_ifindex == (int)if_nametoindex(port->spec.target);
}

/* Keeps the host's own traffic out of the ring. The kernel undoes both when the socket closes. */
static bool listen_to_own_mac(const struct port *port, int fd)
{
    const uint8_t *mac = port->mac;
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, (uint32_t)(SKF_AD_OFF + SKF_AD_PKTTYPE)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, PACKET_OUTGOING, 6, 0),
        BPF_STMT(BPF_LD | BPF_H | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JSET | BPF_K, RTE_ETHER_GROUP_ADDR << 8, 3, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, (uint32_t)(mac[0] << 8 | mac[1]), 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 2),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K,
                 (uint32_t)mac[2] << 24 | (uint32_t)(mac[3] << 16 | mac[4] << 8 | mac[5]), 0, 1),
        BPF_STMT(BPF_RET | BPF_K, UINT32_MAX),
        BPF_STMT(BPF_RET | BPF_K, 0),
    };
    struct sock_fprog filter = {ARRAY_COUNT(code), code};
    struct packet_mreq promiscuous = {
        .mr_ifindex = (int)if_nametoindex(port->spec.target),
        .mr_type = PACKET_MR_PROMISC,
    };

    return setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof(filter)) == 0 &&
           setsockopt(fd, SOL_PACKET, PACKET_ADD_MEMBERSHIP, &promiscuous, sizeof(promiscuous)) == 0;
}

/* Without the privilege for this there is no companion either. */
static void quieten_arp(struct port *port)
{
    for (size_t i = 0; i < ARRAY_COUNT(arp_settings); i++) {
        arp_settings[i].changed = netdev_raise_ipv4_conf(port->spec.target, arp_settings[i].key,
                                                         arp_settings[i].wanted, &arp_settings[i].found) &&
                                  arp_settings[i].found < arp_settings[i].wanted;
        if (arp_settings[i].changed)
            port->capabilities |= UINT64_C(1) << CAP_NET_ADMIN;
    }
}

static bool packet_start(struct port *port, struct port_error *error)
{
    int send_buffer_bytes = RING_BYTES;

    if (sockets_find(is_ring_socket, port, port->wake_fds, 1) != 1)
        return port_fail(error, "cannot find the packet socket; is /proc mounted?");
    int fd = port->wake_fds[0];
    if (!listen_to_own_mac(port, fd))
        return port_fail(error, "cannot listen on %s: %s", port->spec.target, strerror(errno));
    /* The driver blocks when this fills before the ring does. */
    if (setsockopt(fd, SOL_SOCKET, SO_SNDBUFFORCE, &send_buffer_bytes, sizeof(send_buffer_bytes)) != 0)
        setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &send_buffer_bytes, sizeof(send_buffer_bytes));
    quieten_arp(port);
    interface_warn_of_offloads(port->spec.target, true);
    return interface_start(port, error);
}

static bool packet_stop(struct port *port)
{
    for (size_t i = 0; i < ARRAY_COUNT(arp_settings); i++)
        if (arp_settings[i].changed)
            netdev_set_ipv4_conf(port->spec.target, arp_settings[i].key, arp_settings[i].found);
    return true;
}

/* Frames that the kernel had no room for stay in the ring until it is told again. */
static void packet_reclaim(struct port *port, uint16_t queue)
{
    send(port->wake_fds[queue], NULL, 0, MSG_DONTWAIT);
}

static uint64_t packet_rx_dropped(struct port *port)
{
    struct tpacket_stats since_last;
    socklen_t length = sizeof(since_last);

    if (getsockopt(port->wake_fds[0], SOL_PACKET, PACKET_STATISTICS, &since_last, &length) == 0)
        ring_overflows += since_last.tp_drops;
    return ring_overflows;
}

const struct port_driver packet_driver = {
    .plan = packet_plan,
    .start = packet_start,
    .stop = packet_stop,
    .remedy = "it needs 8 MiB of lockable memory (ulimit -l), and DPDK's driver (librte-net-af-packet)",
    .reclaim = packet_reclaim,
    .service = interface_service,
    .rx_dropped = packet_rx_dropped,
};
