/* Checksums here are DPDK's, so they also check Weft's own. */
#include "packet.h"

#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <netinet/tcp.h>
#include <rte_ether.h>
#include <rte_ip.h>
#include <rte_tcp.h>

#define IP_AT        RTE_ETHER_HDR_LEN
#define QUOTED_BYTES 96U
#define ROUTER_HOST  254U

struct transport {
    uint8_t protocol;
    uint32_t offset, length;
};

struct segment {
    struct rte_tcp_hdr *header;
    uint8_t *payload;
    uint32_t payload_bytes;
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

/* All zeros unless the frame, which must be sound, is TCP. */
static struct segment find_segment(uint8_t *frame, uint32_t length)
{
    struct transport transport = find_transport(frame, length);
    struct rte_tcp_hdr *header = (void *)(frame + transport.offset);

    if (transport.protocol != IPPROTO_TCP)
        return (struct segment){0};

    uint32_t header_bytes = (header->data_off >> 4) * 4U;
    return (struct segment){header, (uint8_t *)header + header_bytes, transport.length - header_bytes};
}

void packet_strip_options(uint8_t *frame, uint32_t length, uint32_t kinds)
{
    struct segment segment = find_segment(frame, length);

    if (!segment.header || (segment.header->tcp_flags & (TH_SYN | TH_ACK)) != TH_SYN)
        return;
    for (uint8_t *option = (uint8_t *)(segment.header + 1); option < segment.payload;) {
        uint8_t option_bytes = *option <= TCPOPT_NOP ? 1 : option[1];

        if (kinds >> *option & 1)
            memset(option, TCPOPT_NOP, option_bytes);
        option += option_bytes;
    }
    packet_set_checksums(frame, length);
}

/* Returns the frame's new length. */
static uint32_t shorten(uint8_t *frame, uint32_t length, uint32_t by_bytes)
{
    uint8_t *field = frame + IP_AT +
                     (is_v4(frame) ? offsetof(struct rte_ipv4_hdr, total_length)
                                   : offsetof(struct rte_ipv6_hdr, payload_len));
    uint16_t value = htobe16(load_be16(field) - by_bytes);

    memcpy(field, &value, sizeof(value));
    packet_set_checksums(frame, length - by_bytes);
    return length - by_bytes;
}

uint32_t packet_split(uint8_t *frame, uint32_t *length, uint8_t *rest, struct random *random)
{
    struct segment first = find_segment(frame, *length);

    if (first.payload_bytes < 2)
        return 0;

    uint32_t cut = 1 + random_scale(random, first.payload_bytes - 2);
    if (random_one_in(random, 2))
        cut = first.payload_bytes - cut;

    struct segment second = find_segment(memcpy(rest, frame, *length), *length);
    memcpy(second.payload, first.payload + cut, first.payload_bytes - cut);
    second.header->sent_seq = htobe32(be32toh(first.header->sent_seq) + cut);
    first.header->tcp_flags &= ~TH_FIN;

    uint32_t rest_length = shorten(rest, *length, cut);
    *length = shorten(frame, *length, first.payload_bytes - cut);
    return rest_length;
}

void packet_swap_words(uint8_t *frame, uint32_t length, struct random *random)
{
    struct segment segment = find_segment(frame, length);
    uint32_t words = segment.payload_bytes / 2;

    if (words < 2)
        return;

    unaligned_uint16_t *payload = (void *)segment.payload;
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
