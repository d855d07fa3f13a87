#include "network.h"

#include <pcap/pcap.h>
#include <rte_ether.h>
#include <rte_mbuf.h>
#include <stdlib.h>

#include <crc/crc.h>

#include "packet.h"

#define WIRE_OVERHEAD_BYTES 24U /* preamble, CRC and gap */
#define DIGESTED_BYTES      128U

struct packet {
    struct event arrival;
    LIST_ENTRY(packet) link;
    struct station *to;
    struct rte_mbuf *held; /* the sender's own frame, with the same bytes */
    uint32_t length;
    _Alignas(8) uint8_t bytes[];
};

void station_attach(struct station *station, struct world *world, struct tcp_config *config)
{
    uint8_t host = (uint8_t)++world->station_count;

    station->world = world;
    station->mtu = config->mtu;
    station->address_v4 = ip_addr_from_v4(htobe32(0xc0000200 | host)); /* 192.0.2.0/24 */
    station->address_v6 = (struct ip_addr){{0x20, 0x01, 0x0d, 0xb8, [15] = host}};
    memcpy(station->mac, (uint8_t[]){0x02, 0, 0, 0, 0, host}, sizeof(station->mac));
    STAILQ_INSERT_TAIL(&world->stations, station, link);

    memcpy(config->mac, station->mac, sizeof(config->mac));
    config->addresses[0] = (struct ip_prefix){station->address_v4, 24};
    config->addresses[1] = (struct ip_prefix){station->address_v6, 64};
    config->address_count = 2;
    random_fill(&world->random, config->secret, sizeof(config->secret));
}

static void packet_free(struct packet *packet)
{
    world_cancel(packet->to->world, &packet->arrival);
    LIST_REMOVE(packet, link);
    rte_pktmbuf_free(packet->held);
    free(packet);
}

void station_detach(struct station *station)
{
    for (struct packet *packet = LIST_FIRST(&station->inbound), *next; packet; packet = next) {
        next = LIST_NEXT(packet, link);
        packet_free(packet);
    }
    STAILQ_REMOVE(&station->world->stations, station, station, link);
}

struct rte_mbuf *frame_from_bytes(struct world *world, const void *bytes, uint32_t length)
{
    struct rte_mbuf *frame = rte_pktmbuf_alloc(world->frames);

    if (frame)
        memcpy(rte_pktmbuf_append(frame, length), bytes, length);
    return frame;
}

static void arrive(struct event *event)
{
    struct packet *packet = CONTAINER_OF(event, struct packet, arrival);
    struct station *to = packet->to;

    REQUIRE(to->world,
            !packet->held || !memcmp(rte_pktmbuf_mtod(packet->held, void *), packet->bytes, packet->length),
            "a frame changed while the port still held it");

    struct rte_mbuf *frame = frame_from_bytes(to->world, packet->bytes, packet->length);
    if (frame)
        to->receive(to, frame);
    else
        to->drops++;
    packet_free(packet);
}

static struct packet *launch(struct station *to, const uint8_t *bytes, uint32_t length, uint64_t arrival_ns)
{
    struct packet *packet = malloc(sizeof(*packet) + length);

    REQUIRE(to->world, packet, "no memory for a packet");
    *packet = (struct packet){.arrival.fire = arrive, .to = to, .length = length};
    memcpy(packet->bytes, bytes, length);
    LIST_INSERT_HEAD(&to->inbound, packet, link);
    world_schedule(to->world, &packet->arrival, arrival_ns);
    return packet;
}

static bool is_lost(struct station *to)
{
    struct random *random = &to->world->random;

    if (to->losses_due > 0) {
        to->losses_due--;
        return true;
    }
    if (!random_one_in(random, to->path.loss_odds))
        return false;
    to->losses_due = random_between(random, 0, to->path.loss_run);
    return true;
}

/* True if it changed the packet. */
static bool harm(struct packet *packet, uint64_t queued_bytes)
{
    struct station *to = packet->to;
    struct random *random = &to->world->random;
    bool marked =
        to->path.mark_bytes && queued_bytes > to->path.mark_bytes && packet_mark_congestion(packet->bytes);

    to->marks += marked;
    if (random_one_in(random, to->path.corrupt_odds))
        packet_flip_bit(packet->bytes, packet->length, random);
    else if (random_one_in(random, to->path.garble_odds))
        packet_swap_words(packet->bytes, packet->length, random);
    else
        return marked;
    return true;
}

/* Returns the packet, if it is on its way unchanged. */
static struct packet *enqueue(struct station *to, const uint8_t *bytes, uint32_t length)
{
    struct world *world = to->world;
    const struct path *path = &to->path;
    uint64_t start_ns = MAX(to->queue_empty_ns, world->now_ns);
    uint64_t queued_bytes = (start_ns - world->now_ns) * (path->bits_per_s / 8) / NS_PER_S;
    if (is_lost(to) || (path->queue_bytes && queued_bytes > path->queue_bytes)) {
        to->drops++;
        return NULL;
    }
    if (path->bits_per_s)
        to->queue_empty_ns =
            start_ns + howmany(UINT64_C(8) * (length + WIRE_OVERHEAD_BYTES) * NS_PER_S, path->bits_per_s);

    uint64_t arrival_ns = MAX(to->queue_empty_ns, start_ns) + path->delay_ns;
    if (random_one_in(&world->random, path->duplicate_odds))
        launch(to, bytes, length, arrival_ns + random_scale(&world->random, path->reorder_ns));
    if (random_one_in(&world->random, path->reorder_odds))
        arrival_ns += random_between(&world->random, 0, path->reorder_ns);

    struct packet *packet = launch(to, bytes, length, arrival_ns);
    return harm(packet, queued_bytes) ? NULL : packet;
}

static void pass_middlebox(struct station *to, const uint8_t *bytes, uint32_t length)
{
    static _Alignas(8) uint8_t parts[2][UINT16_MAX + 1];
    struct random *random = &to->world->random;
    uint32_t rest_length = 0;

    packet_strip_options(memcpy(parts[0], bytes, length), length, to->path.stripped_options);
    if (random_one_in(random, to->path.split_odds))
        rest_length = packet_split(parts[0], &length, parts[1], random);
    enqueue(to, parts[0], length);
    if (rest_length)
        enqueue(to, parts[1], rest_length);
}

static void forward(struct station *from, struct station *to, struct rte_mbuf *frame)
{
    const struct path *path = &to->path;
    const uint8_t *bytes = rte_pktmbuf_mtod(frame, uint8_t *);
    uint8_t answer[PACKET_TOO_BIG_BYTES_MAX];

    if (to->world->now_ns < path->down_until_ns)
        return;
    if (path->mtu && frame->data_len > RTE_ETHER_HDR_LEN + path->mtu) {
        if (!path->black_hole)
            launch(from, answer, packet_too_big(answer, bytes, path->mtu),
                   to->world->now_ns + path->delay_ns);
        return;
    }
    if (path->split_odds || path->stripped_options) {
        pass_middlebox(to, bytes, frame->data_len);
        return;
    }

    struct packet *packet = enqueue(to, bytes, frame->data_len);
    if (packet && from->holds_frames) {
        rte_mbuf_refcnt_update(frame, 1);
        packet->held = frame;
    }
}

static void record(struct world *world, const uint8_t *bytes, uint32_t length)
{
    world->digest =
        crc32c_update(world->digest ^ (uint32_t)world->now_ns, bytes, MIN(length, DIGESTED_BYTES));
    if (world->capture) {
        struct pcap_pkthdr header = {{world->now_ns / NS_PER_S, world->now_ns % NS_PER_S}, length, length};

        pcap_dump((u_char *)world->capture, &header, bytes);
    }
}

void station_send(struct station *station, struct rte_mbuf **frames, uint32_t count)
{
    struct world *world = station->world;

    for (uint32_t i = 0; i < count; i++) {
        const uint8_t *bytes = rte_pktmbuf_mtod(frames[i], uint8_t *);
        bool multicast = bytes[0] & RTE_ETHER_GROUP_ADDR;
        struct station *to;

        REQUIRE(world,
                frames[i]->nb_segs == 1 && frames[i]->pkt_len <= RTE_ETHER_HDR_LEN + (uint32_t)station->mtu,
                "a frame of %u bytes was sent at MTU %u", frames[i]->pkt_len, station->mtu);
        record(world, bytes, frames[i]->data_len);
        STAILQ_FOREACH(to, &world->stations, link) {
            if (to != station && (multicast || memcmp(bytes, to->mac, sizeof(to->mac)) == 0))
                forward(station, to, frames[i]);
        }
        rte_pktmbuf_free(frames[i]);
    }
}
