/* Shared-memory rings to another process. */
#include "link.h"

#include <sys/epoll.h>
#include <unistd.h>

static struct memif_bells bells;

static bool memif_plan(struct port *port, const struct port_params *params, struct port_plan *plan,
                       struct port_error *error)
{
    port->mtu = params->mtu ? params->mtu : RTE_ETHER_MTU;
    uint32_t frame_bytes = port_frame_bytes(port);
    /*
     * Each frame fits one buffer, and the ring stays in the last-level cache. A shorter one is slower between
     * cores that share no cache, where the sender must take each line back from the receiver.
     */
    (void)snprintf(plan->device, sizeof(plan->device),
                   "net_memif0,role=%s,socket=%s,socket-abstract=no,bsize=%zu,rsize=9",
                   port->spec.memif_server ? "server" : "client", port->spec.target,
                   round_up(frame_bytes, CACHE_LINE_BYTES) | CACHE_LINE_BYTES);
    port->control_fd = epoll_create1(EPOLL_CLOEXEC);
    if (port->control_fd < 0 || !bell_create(&bells.own, frame_bytes))
        return port_fail(error, "cannot set up the memif port: %s", strerror(errno));
    port->wake_fds[0] = bells.own.event_fd;
    return memif_link_open(port, &bells, error);
}

static bool memif_start(struct port *port, struct port_error *error)
{
    int code = port->spec.memif_server ? rte_eth_dev_start(port->id) : 0;

    return code == 0 || eal_fail(port, "start", code, error);
}

static bool memif_stop(struct port *port)
{
    memif_link_close(port);
    bell_destroy(&bells.peer);
    bell_destroy(&bells.own);
    close(port->control_fd);
    return true;
}

static uint32_t memif_send(struct port *port, uint16_t queue, struct rte_mbuf **frames, uint16_t count)
{
    if (UNLIKELY(!port->attached))
        return 0;
    if (!bells.peer.page)
        return rte_eth_tx_burst(port->id, queue, frames, count);

    /* The driver corrupts its ring if it has to chain buffers. Lose such frames, as a narrower wire would. */
    uint32_t frame_bytes_max = bells.peer.page->frame_bytes_max;
    uint16_t taken = 0;
    while (taken < count) {
        uint16_t fitting = 0;

        while (taken + fitting < count && LIKELY(frames[taken + fitting]->pkt_len <= frame_bytes_max))
            fitting++;
        uint16_t sent = rte_eth_tx_burst(port->id, queue, frames + taken, fitting);
        taken += sent;
        if (sent < fitting || taken == count)
            break;
        rte_pktmbuf_free(frames[taken++]);
    }
    bell_ring(&bells.peer);
    return taken;
}

static bool memif_arm(struct port *port, uint16_t queue, bool armed)
{
    (void)queue;
    bell_set_asleep(&bells.own, armed);
    return !port->attached || bells.peer.page;
}

/* A full ring holds the sender back. */
static uint64_t memif_rx_dropped(struct port *port)
{
    (void)port;
    return 0;
}

const struct port_driver memif_driver = {
    .plan = memif_plan,
    .start = memif_start,
    .stop = memif_stop,
    .remedy = "check the socket's directory, and that DPDK's memif driver (librte-net-memif) is installed",
    .send = memif_send,
    .arm = memif_arm,
    .service = memif_link_service,
    .rx_dropped = memif_rx_dropped,
};
