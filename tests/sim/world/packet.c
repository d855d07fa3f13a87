/* Checksums here are DPDK's, so they also check Weft's own. */
#include "packet.h"

#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>
#include <rte_ether.h>
#include <rte_ip.h>

#define IP_AT        RTE_ETHER_HDR_LEN
#define QUOTED_BYTES 96U
#define ROUTER_HOST  254U

struct transport {
    uint8_t protocol;
    uint32_t offset, length;
};

static uint16_t load_be16(const uint8_t *bytes)
{
    return (uint16_t)(bytes[0] << 8 | bytes[1]);
}

static bool is_v4(const uint8_t *frame)
{
    return load_be16(frame + IP_AT - 2) == RTE_ETHER_TYPE_IPV4;
}

static bool is_v6(const uint8_t *frame)
{
    return load_be16(frame + IP_AT - 2) == RTE_ETHER_TYPE_IPV6;
}

/* All zeros unless the frame holds a whole IP packet. */
static struct transport find_transport(const uint8_t *frame, uint32_t length)
{
    const struct rte_ipv4_hdr *v4 = (const void *)(frame + IP_AT);
    const struct rte_ipv6_hdr *v6 = (const void *)(frame + IP_AT);
    struct transport found = {0};

    if (length >= IP_AT + sizeof(*v4) && is_v4(frame) && be16toh(v4->total_length) >= rte_ipv4_hdr_len(v4))
        found = (struct transport){v4->next_proto_id, IP_AT + rte_ipv4_hdr_len(v4),
                                   be16toh(v4->total_length) - rte_ipv4_hdr_len(v4)};
    else if (length >= IP_AT + sizeof(*v6) && is_v6(frame))
        found = (struct transport){v6->proto, IP_AT + sizeof(*v6), be16toh(v6->payload_len)};
    return found.offset + found.length <= length ? found : (struct transport){0};
}

static void set_v4_header_checksum(uint8_t *frame)
{
    struct rte_ipv4_hdr *v4 = (void *)(frame + IP_AT);

    v4->hdr_checksum = 0;
    v4->hdr_checksum = rte_ipv4_cksum(v4);
}

void packet_set_checksums(uint8_t *frame, uint32_t length)
{
    struct transport transport = find_transport(frame, length);
    uint32_t field = transport.protocol == IPPROTO_TCP ? offsetof(struct tcphdr, th_sum) : 2;
    uint8_t *header = frame + transport.offset;
    uint16_t sum = 0;

    if (transport.offset && is_v4(frame))
        set_v4_header_checksum(frame);
    if (transport.length < field + sizeof(sum) || transport.protocol > IPPROTO_ICMPV6)
        return;
    memcpy(header + field, &sum, sizeof(sum));
    if (is_v6(frame)) {
        sum = rte_ipv6_udptcp_cksum((void *)(frame + IP_AT), header);
    } else {
        sum = transport.protocol == IPPROTO_ICMP ? ~rte_raw_cksum(header, transport.length)
                                                 : rte_ipv4_udptcp_cksum((void *)(frame + IP_AT), header);
    }
    memcpy(header + field, &sum, sizeof(sum));
}

bool packet_mark_congestion(uint8_t *frame)
{
    uint8_t field = is_v4(frame) ? IPTOS_ECN_MASK : IPTOS_ECN_MASK << 4;

    if ((!is_v4(frame) && !is_v6(frame)) || !(frame[IP_AT + 1] & field))
        return false;
    frame[IP_AT + 1] |= field;
    if (is_v4(frame))
        set_v4_header_checksum(frame);
    return true;
}

void packet_flip_bit(uint8_t *frame, uint32_t length, struct random *random)
{
    /* IPv6 has no header checksum: start at its addresses, which the transport's covers. */
    uint32_t first = is_v6(frame) ? IP_AT + offsetof(struct rte_ipv6_hdr, src_addr) : IP_AT;
    uint64_t bit = random_between(random, first * 8, length * 8 - 1);

    if (is_v4(frame) || is_v6(frame))
        frame[bit / 8] ^= 1 << bit % 8;
}

void packet_swap_words(uint8_t *frame, uint32_t length, struct random *random)
{
    struct transport transport = find_transport(frame, length);

    if (transport.protocol != IPPROTO_TCP)
        return;

    uint32_t header_bytes = (frame[transport.offset + 12] >> 4) * 4U;
    uint32_t words = (transport.length - header_bytes) / 2;
    if (words < 2)
        return;

    unaligned_uint16_t *payload = (void *)(frame + transport.offset + header_bytes);
    uint64_t a = random_below(random, words);
    uint64_t b = random_below(random, words);
    uint16_t kept = payload[a];
    payload[a] = payload[b];
    payload[b] = kept;
}

static uint32_t too_big_v4(uint8_t *answer, const struct rte_ipv4_hdr *cause, uint32_t mtu)
{
    struct icmphdr icmp = {.type = ICMP_DEST_UNREACH, .code = ICMP_FRAG_NEEDED, .un.frag.mtu = htobe16(mtu)};
    struct rte_ipv4_hdr ip = {
        .version_ihl = RTE_IPV4_VHL_DEF,
        .total_length = htobe16(sizeof(ip) + sizeof(icmp) + QUOTED_BYTES),
        .time_to_live = IPDEFTTL,
        .next_proto_id = IPPROTO_ICMP,
        .src_addr = (cause->src_addr & htobe32(0xffffff00)) | htobe32(ROUTER_HOST),
        .dst_addr = cause->src_addr,
    };

    memcpy(mempcpy(answer, &ip, sizeof(ip)), &icmp, sizeof(icmp));
    return sizeof(ip) + sizeof(icmp);
}

static uint32_t too_big_v6(uint8_t *answer, const struct rte_ipv6_hdr *cause, uint32_t mtu)
{
    struct icmp6_hdr icmp = {.icmp6_type = ICMP6_PACKET_TOO_BIG, .icmp6_mtu = htobe32(mtu)};
    struct rte_ipv6_hdr ip = {
        .vtc_flow = htobe32(6U << 28),
        .payload_len = htobe16(sizeof(icmp) + QUOTED_BYTES),
        .proto = IPPROTO_ICMPV6,
        .hop_limits = IPDEFTTL,
    };

    memcpy(ip.dst_addr, cause->src_addr, sizeof(ip.dst_addr));
    memcpy(ip.src_addr, cause->src_addr, sizeof(ip.src_addr));
    ip.src_addr[15] = ROUTER_HOST;
    memcpy(mempcpy(answer, &ip, sizeof(ip)), &icmp, sizeof(icmp));
    return sizeof(ip) + sizeof(icmp);
}

uint32_t packet_too_big(uint8_t answer[static PACKET_TOO_BIG_BYTES_MAX], const uint8_t *frame, uint32_t mtu)
{
    const void *cause = frame + IP_AT;
    uint32_t length = IP_AT;

    memcpy(answer, frame, IP_AT);
    memcpy(answer, frame + RTE_ETHER_ADDR_LEN, RTE_ETHER_ADDR_LEN);
    answer[2 * RTE_ETHER_ADDR_LEN - 1] = ROUTER_HOST;
    length += is_v4(frame) ? too_big_v4(answer + IP_AT, cause, mtu) : too_big_v6(answer + IP_AT, cause, mtu);
    memcpy(answer + length, cause, QUOTED_BYTES);
    length += QUOTED_BYTES;
    packet_set_checksums(answer, length);
    return length;
}
