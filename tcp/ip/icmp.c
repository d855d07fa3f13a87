/* Echo, and the errors that concern TCP (RFC 792, 4443). */
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>

#include <crc/crc.h>

#include "../conn.h"
#include "control.h"
#include "route.h"

#define ICMP_CHECKSUM_OFFSET 2U
#define QUOTED_TCP_BYTES     8U /* the ports and the sequence number */

void icmp_send(struct tcp_stack *stack, const struct path *path, struct rte_mbuf *frame, uint32_t length)
{
    uint8_t *message = rte_pktmbuf_mtod_offset(frame, uint8_t *, path->l4_offset);
    uint32_t pseudo_sum =
        path_is_v6(path) ? (uint32_t)path->pseudo_sum + rte_cpu_to_be_16((uint16_t)length) : 0;

    store_be16(message + ICMP_CHECKSUM_OFFSET, 0);
    uint16_t checksum = (uint16_t)~checksum_fold(pseudo_sum + checksum_sum(message, length));

    memcpy(message + ICMP_CHECKSUM_OFFSET, &checksum, sizeof(checksum));
    path_close(path, frame, length, 0);
    tcp_emit(stack, TCP_ROUTE_WIRE, frame);
}

static void answer_echo(struct tcp_stack *stack, const struct packet *packet)
{
    struct path path;

    if (stack->index != 0 ||
        packet->l4_length + (packet->is_v6 ? IPV6_BYTES : IPV4_BYTES) > stack->config.mtu)
        return;
    struct rte_mbuf *frame = tcp_frame_alloc(stack);

    if (!frame)
        return;
    tcp_path_back(stack, packet, TCP_ROUTE_WIRE, &path);
    uint8_t *message = path_open(&path, frame);
    const void *request = rte_pktmbuf_read(packet->frame, packet->l4_offset, packet->l4_length, message);

    if (request && request != message)
        memcpy(message, request, packet->l4_length);
    message[0] = packet->is_v6 ? ICMP6_ECHO_REPLY : ICMP_ECHOREPLY;
    icmp_send(stack, &path, frame, packet->l4_length);
}

/* The connection whose segment an error quotes, if that segment is in flight (RFC 5927 4.1). */
static struct tcp_conn *quoted_conn(struct tcp_stack *stack, const struct packet *packet)
{
    uint32_t ip_bytes = packet->is_v6 ? IPV6_BYTES : IPV4_BYTES;
    const uint8_t *ip = packet->l4 + ICMP_BYTES;
    struct flow flow;

    if (packet->l4_length < ICMP_BYTES + ip_bytes + QUOTED_TCP_BYTES)
        return NULL;
    if (packet->is_v6) {
        if (ip[offsetof(struct ip6_hdr, ip6_nxt)] != IPPROTO_TCP)
            return NULL;
        flow.local = load_ipv6(ip + offsetof(struct ip6_hdr, ip6_src));
        flow.remote = load_ipv6(ip + offsetof(struct ip6_hdr, ip6_dst));
    } else {
        if (ip[0] != RTE_IPV4_VHL_DEF || ip[offsetof(struct rte_ipv4_hdr, next_proto_id)] != IPPROTO_TCP)
            return NULL;
        flow.local = load_ipv4(ip + offsetof(struct rte_ipv4_hdr, src_addr));
        flow.remote = load_ipv4(ip + offsetof(struct rte_ipv4_hdr, dst_addr));
    }
    flow.local_port = load_be16(ip + ip_bytes);
    flow.remote_port = load_be16(ip + ip_bytes + 2);
    uint32_t seq = load_be32(ip + ip_bytes + 4);
    struct tcp_conn *conn = tcp_conn_find(stack, &flow);

    if (!conn || conn->path.route != TCP_ROUTE_WIRE || !seq_within(seq, conn->snd.una, conn->snd.nxt))
        return NULL;
    return conn;
}

static void take_error(struct tcp_stack *stack, const struct packet *packet)
{
    uint8_t type = packet->l4[0];
    uint8_t code = packet->l4[1];
    struct tcp_conn *conn = quoted_conn(stack, packet);

    if (!conn)
        return;
    if (packet->is_v6 && type == ICMP6_PACKET_TOO_BIG)
        tcp_mtu_too_big(conn, load_be32(packet->l4 + 4));
    else if (!packet->is_v6 && code == ICMP_FRAG_NEEDED)
        tcp_mtu_too_big(conn, load_be16(packet->l4 + 6));
    else if (conn->state == SYN_SENT) /* an open connection outlasts a passing fault (RFC 5461) */
        tcp_conn_end(conn, code == (packet->is_v6 ? ICMP6_DST_UNREACH_NOPORT : ICMP_PORT_UNREACH)
                               ? ECONNREFUSED
                               : EHOSTUNREACH);
}

bool icmp_input(struct tcp_stack *stack, const struct packet *packet)
{
    uint8_t type = packet->l4[0];

    if (!packet_checksums_ok(packet)) {
        stack->counters.ip_bad_frames++;
        return false;
    }
    if (packet->is_v6 && (type == ND_NEIGHBOR_SOLICIT || type == ND_NEIGHBOR_ADVERT))
        return ndp_input(stack, packet);
    if (!route_is_ours(&stack->config, &packet->destination) ||
        !route_is_peer(&stack->config, &packet->source))
        return true;
    if (type == (packet->is_v6 ? ICMP6_ECHO_REQUEST : ICMP_ECHO)) {
        answer_echo(stack, packet);
        return false;
    }
    if (packet->is_v6 ? type == ICMP6_DST_UNREACH || type == ICMP6_PACKET_TOO_BIG : type == ICMP_DEST_UNREACH)
        take_error(stack, packet);
    return true;
}
