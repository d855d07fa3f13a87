/*
 * One DPDK port, of any kind, with its pool of frames. A process opens one, once, and that starts DPDK.
 * One thread at a time may receive on a queue, and one may send on it. The rest is for the control thread.
 */
#pragma once

#include <base/ip_addr.h>
#include <base/util.h>
#include <port/spec.h>

#include <rte_ethdev.h>

#define PORT_QUEUES_MAX 64U

struct port_params {
    struct port_spec spec;
    uint16_t mtu; /* 0 for the port's own */
    const struct ip_prefix *addresses;
    uint32_t address_count;
    uint32_t core_count;
    uint64_t memory_bytes; /* of frames that the user may keep */
    uint32_t spare_frames; /* more, for those on their way to and from the port */
    /* RSS is set to a key of this word repeated, and to queue = hash % rss_table_size % queue_count. */
    uint16_t rss_key_word;
    uint32_t rss_table_size;
};

/* Read only. */
struct port {
    const struct port_driver *driver;
    uint16_t id;
    uint16_t queue_count; /* may be fewer or more than the cores */
    bool attached;        /* the rings exist; changes only while the cores are paused */
    _Atomic bool link_up;

    struct port_spec spec;
    const char *driver_name;
    uint16_t mtu;
    uint8_t mac[RTE_ETHER_ADDR_LEN];
    bool tx_checksum_offload;
    struct rte_mempool *frames;
    uint32_t keepable_frames;      /* what memory_bytes came to */
    uint64_t capabilities;         /* that port_close() needs: a bit for each CAP_ number */
    int wake_fds[PORT_QUEUES_MAX]; /* to be polled edge-triggered and never read; -1 for none */
    int control_fd;                /* readable when port_service() has work; -1 for none */
};

/* NULL on failure, with everything as it was found. */
struct port *port_open(const struct port_params *params, struct port_error *error);
/* Frees the pool too. */
void port_close(struct port *port);

static inline uint32_t port_receive(const struct port *port, uint16_t queue, struct rte_mbuf **frames,
                                    uint16_t room)
{
    return LIKELY(port->attached) ? rte_eth_rx_burst(port->id, queue, frames, room) : 0;
}

/* Takes as many as fit, and leaves them unchanged. Others may hold references to them. */
uint32_t port_send(struct port *port, uint16_t queue, struct rte_mbuf **frames, uint16_t count);
/* For the sender, when it falls idle: pushes out and frees what the driver is still sitting on. */
void port_reclaim(struct port *port, uint16_t queue);

/*
 * Asks for wake_fds[queue] to fire when a frame arrives; receive once more before sleeping on it. False if
 * that cannot be promised, and the sleeper must keep looking. Call port_disarm() afterwards in either case.
 */
bool port_arm(struct port *port, uint16_t queue);
void port_disarm(struct port *port, uint16_t queue);

/* Runs work while no thread is using the port's queues. */
struct port_pause {
    void (*run)(void *context, void (*work)(void *argument), void *argument);
    void *context;
};

/* Follows the link, and reconnects. Returns when it is next due, or NEVER_NS. */
uint64_t port_service(struct port *port, const struct port_pause *pause, uint64_t now_ns);
/* Frames that arrived and were lost before port_receive(). */
uint64_t port_rx_dropped(struct port *port);
