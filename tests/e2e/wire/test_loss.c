/* Placement when segments from the kernel's TCP are really lost. */
#include "rig.h"

#include <string.h>

#define EAGER "--set mpa.markers=on --set ddp.placement=eager"

enum {
    LOST_BYTES = 200,
    PART_BYTES = 1200,
    PARTS = 6
};

TestSuite(loss, .fini = rig_report);

static uint8_t *part_target(const struct link *link, size_t index)
{
    return link->bytes + (index + 1) * PART_BYTES;
}

/* Queues a Write that is lost until rig_lose_nothing(). */
static void queue_hole(struct link *link)
{
    peer_queue(link->peer, link_write(link, 0, pattern(LOST_BYTES, 1), LOST_BYTES));
    rig_lose(text("ip length %zu", HEADERS_BYTES + link->peer->queued_bytes));
}

/* Sends a Write and then a Send beyond a hole, and fills the hole once they have all reached Weft. */
static void send_beyond_a_hole(const char *flags, bool placed_early)
{
    rig_start(flags);
    struct link link = link_open();

    post_receive(link.end, 0, region_sge(link.region, 0, 0));
    link_settle(&link);
    int64_t segments_before = rig_stat("tcp.segments_in");
    queue_hole(&link);
    rig_pause(true);
    peer_flush(link.peer);
    for (size_t i = 0; i < PARTS; i++) {
        struct segment part = link_write(&link, (i + 1) * PART_BYTES, pattern(PART_BYTES, i), PART_BYTES);

        part.last = i == PARTS - 1;
        peer_send(link.peer, part);
    }
    peer_send(link.peer, untagged_message(link.peer, OP_SEND, NULL, 0));
    rig_pause(false);
    /* Reading a counter forks, which pauses this program's memory, and nothing is placed early meanwhile. */
    if (placed_early)
        eventually(!all_bytes_are(part_target(&link, PARTS - 2), PART_BYTES, 0));
    eventually(rig_stat("tcp.segments_in") > segments_before + PARTS);

    /* A message's last segment always waits, so that its last byte lands last. */
    size_t placed = placed_early ? PARTS - 1 : 0;
    eventually(rig_stat("tcp.frames_held") == (int64_t)(PARTS + 1 - placed), "%ld",
               rig_stat("tcp.frames_held"));
    must_eq(rig_stat("ddp.placed_ahead_bytes"), placed * PART_BYTES);
    for (size_t i = 0; i < PARTS; i++)
        must_eq(all_bytes_are(part_target(&link, i), PART_BYTES, 0), i >= placed);
    must(all_bytes_are(link.bytes, LOST_BYTES, 0));
    expect_no_completion(link.end->recv_cq, 0);

    rig_lose_nothing();
    expect_completion(link.end->recv_cq, IBV_WC_SUCCESS);
    pattern_check(link.bytes, LOST_BYTES, 1);
    for (size_t i = 0; i < PARTS; i++)
        pattern_check(part_target(&link, i), PART_BYTES, i);
    link_close(&link);
    rig_stop();
}

Test(loss, ordered_placement_holds_all_beyond_a_hole)
{
    send_beyond_a_hole("--set mpa.markers=on", false);
}

Test(loss, eager_placement_places_writes_beyond_a_hole_but_completes_in_order)
{
    send_beyond_a_hole(EAGER, true);
}

Test(loss, eager_placement_needs_markers)
{
    send_beyond_a_hole("--set ddp.placement=eager", false);
}

Test(loss, faulty_write_beyond_a_hole_is_not_placed_and_is_reported_in_its_turn)
{
    rig_start(EAGER);
    for (int bad_crc = 0; bad_crc <= 1; bad_crc++) {
        scenario(bad_crc ? "a wrong CRC" : "out of bounds");
        struct link link = link_open();

        queue_hole(&link);
        peer_flush(link.peer);
        struct segment faulty =
            link_write(&link, REGION_BYTES - PART_BYTES + !bad_crc, pattern(PART_BYTES, 2), PART_BYTES);
        faulty.last = false;
        peer_queue(link.peer, faulty);
        link.peer->queued[link.peer->queued_bytes - 1] ^= bad_crc;
        peer_flush(link.peer);
        eventually(rig_stat("tcp.frames_held") > 0);
        must(!peer_has_input(link.peer, 0));
        rig_lose_nothing();
        must_eq(peer_expect_terminate(link.peer).cause, bad_crc ? 0x2002 : 0x1101);
        pattern_check(link.bytes, LOST_BYTES, 1);
        must(all_bytes_are(link.bytes + LOST_BYTES, REGION_BYTES - LOST_BYTES, 0));
        link_destroy(&link);
    }
    rig_stop();
}

/* Full-sized FPDUs, each in a segment of its own as an adapter would send them. */
static void send_aligned(struct link *link, struct segment message)
{
    uint32_t room = link->peer->mulpdu_bytes - TAGGED_HEADER_BYTES;

    for (uint32_t done = 0; done < message.length; done += room) {
        struct segment part = message;

        part.last = message.length - done <= room;
        part.length = part.last ? message.length - done : room;
        part.payload += done;
        part.to += done;
        peer_send(link->peer, part);
    }
}

Test(loss, eager_placement_survives_random_loss)
{
    enum {
        LENGTH = REGION_BYTES - 100
    };

    rig_start(EAGER);
    struct link link = link_open();

    rig_lose("ip length > 1000 numgen random mod 100 < 3");
    for (uint64_t round = 0; round < 4; round++) {
        scenario("round %lu", round);
        send_aligned(&link, link_write(&link, 0, pattern(LENGTH, round), LENGTH));
        link_settle(&link);
        pattern_check(link.bytes, LENGTH, round);

        post(link.end, link_work(&link, IBV_WR_RDMA_READ, LENGTH));
        struct read_request request = peer_expect_read_request(link.peer);
        send_aligned(&link, tagged_message(OP_READ_RESPONSE, request.sink_stag, request.sink_to,
                                           pattern(LENGTH, ~round), LENGTH));
        expect_completion(link.end->send_cq, IBV_WC_SUCCESS);
        pattern_check(link.bytes, LENGTH, ~round);

        exchange_data(&link, LENGTH); /* cut wherever the kernel likes */
    }
    must(rig_stat("ddp.placed_ahead_bytes") > 0);
    link_close(&link);
    rig_stop();
}
