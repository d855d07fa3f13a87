/* One core's IP layer. It knows nothing of connections, and reaches the stack above only by its upcalls. */
#pragma once

#include "hash.h"
#include "neighbour.h"

/* An ICMP error about a TCP segment that claims to be ours. */
struct ip_error {
    struct ip_endpoint local, remote;
    uint32_t seq;
    int code;     /* EMSGSIZE, ECONNREFUSED or EHOSTUNREACH */
    uint32_t mtu; /* with EMSGSIZE */
};

struct ip_upcalls {
    /* NULL if there is none. */
    struct rte_mbuf *(*alloc_frame)(struct ip_layer *ip);
    /* Takes the frame, for the wire. */
    void (*emit)(struct ip_layer *ip, struct rte_mbuf *frame);
    void (*error)(struct ip_layer *ip, const struct ip_error *error);
};

/* All that it points to is lent by the stack. */
struct ip_layer {
    const struct ip_upcalls *upcalls;
    const struct tcp_config *config;
    const struct ip_hash_keys *hash_keys;
    const uint64_t *now_ns;
    struct timer_wheel *wheel;
    struct tcp_counters *counters;
    bool answers; /* every core hears a request, and one replies */
    struct neighbour_table neighbours;
};

/* A path that answers a packet by the way it came, so that strangers cost no neighbour entry. */
static inline void ip_path_back(const struct ip_layer *ip, const struct packet *packet, enum tcp_route route,
                                struct path *path)
{
    path_init(path, ip->config,
              &(struct path_params){.source = &packet->destination,
                                    .destination = &packet->source,
                                    .mac = packet->ether->src_addr.addr_bytes,
                                    .route = route,
                                    .protocol = packet->protocol,
                                    .hop_limit = PATH_HOP_LIMIT});
    path->generation = ip->neighbours.generation;
}
