/* FPDUs: markers, CRC, sizes, and where TCP cuts them (RFC 5044 4, 5 and 6). */
#include "rig.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>

TestSuite(framing, .fini = rig_report);

static void run_each_choice_of_the_peer(bool weft_markers, bool weft_crc)
{
    static const uint32_t lengths[] = {0, 1, 2, 3, 4, 5000};

    rig_start(
        text("--set mpa.markers=%s --set mpa.crc=%s", weft_markers ? "on" : "off", weft_crc ? "on" : "off"));
    for (unsigned choice = 0; choice < 8; choice++) {
        struct startup frame = USUAL_STARTUP;
        bool peer_dials = choice & 4;

        frame.markers = choice & 1;
        frame.crc = choice & 2;
        scenario("the peer asks for markers %d, CRC %d, and dials %d", frame.markers, frame.crc, peer_dials);
        struct link link = (peer_dials ? link_from_peer : link_from_weft)(frame, NULL);
        must_eq(link.weft_frame.markers, weft_markers);
        /* Soft-iWARP goes by the Reply alone, so that must echo the flag. */
        must_eq(link.weft_frame.crc, weft_crc || (peer_dials && frame.crc));
        FOR_EACH(length, lengths)
            exchange_data(&link, *length);
        link_close(&link);
    }
    rig_stop();
}

Test(framing, weft_asks_for_crc)
{
    run_each_choice_of_the_peer(false, true);
}

Test(framing, weft_asks_for_markers)
{
    run_each_choice_of_the_peer(true, false);
}

Test(framing, weft_asks_for_both)
{
    run_each_choice_of_the_peer(true, true);
}

Test(framing, weft_asks_for_neither)
{
    run_each_choice_of_the_peer(false, false);
}

static struct link open_with_markers(bool markers)
{
    struct startup request = USUAL_STARTUP;

    request.markers = markers;
    rig_start(markers ? "--set mpa.markers=on" : "");
    return link_from_peer(request, NULL);
}

Test(framing, markers_fall_on_every_word_of_an_fpdu)
{
    struct link link = open_with_markers(true);

    /* Each round moves both streams on by an odd number of words, so 128 rounds try every phase. */
    for (unsigned round = 0; round < 4 * 128; round++) {
        scenario("round %u", round);
        peer_sends(&link, OP_SEND, 481 + round / 128);
        weft_sends(&link, OP_SEND, 481 + round / 128);
    }
    link_close(&link);
    rig_stop();
}

/* Waits for each piece's ACK, so that Weft has had to put the unfinished FPDU aside. */
static void cut_at_every_byte(bool markers)
{
    enum {
        LENGTH = 541
    };
    struct link link = open_with_markers(markers);

    for (size_t cut = 1; cut < LENGTH + 60; cut++) {
        scenario("cut at %zu", cut);
        memset(link.bytes, 0, LENGTH + 5);
        post_receive(link.end, cut, region_sge(link.region, LENGTH, 5));
        peer_queue(link.peer, link_write(&link, 0, pattern(LENGTH, cut), LENGTH));
        size_t write_bytes = link.peer->queued_bytes;
        peer_queue(link.peer, untagged_message(link.peer, OP_SEND, pattern(5, cut), 5));
        if (cut < link.peer->queued_bytes) {
            peer_flush_some(link.peer, cut);
            peer_await_acknowledgment(link.peer);
            must(cut >= write_bytes || all_bytes_are(link.bytes, LENGTH, 0), "placed before its CRC came");
        }
        peer_flush(link.peer);
        must_eq(expect_completion(link.end->recv_cq, IBV_WC_SUCCESS).wr_id, cut);
        pattern_check(link.bytes, LENGTH, cut);
        pattern_check(link.bytes + LENGTH, 5, cut);
    }
    must(rig_stat("mpa.spilled_bytes") > 0);
    link_close(&link);
    rig_stop();
}

Test(framing, fpdus_may_be_cut_at_any_byte)
{
    cut_at_every_byte(false);
}

Test(framing, fpdus_with_markers_may_be_cut_at_any_byte)
{
    cut_at_every_byte(true);
}

static void send_fpdus_of_every_size(bool markers, uint32_t largest_bytes)
{
    static const size_t pieces[] = {1, 7, 511, 1448, SIZE_MAX};
    const uint32_t sizes[] = {UNTAGGED_HEADER_BYTES + READ_REQUEST_BYTES, 128, 9000, largest_bytes};
    struct link link = open_with_markers(markers);

    FOR_EACH(size, sizes) {
        scenario("ULPDUs of %u bytes", *size);
        link.peer->mulpdu_bytes = *size;
        exchange_data(&link, *size < 1000 ? 10000 : 200000);
    }
    FOR_EACH(piece, pieces) {
        uint32_t length = *piece == 1 ? 5000 : largest_bytes - TAGGED_HEADER_BYTES;

        scenario("one FPDU in segments of %zu bytes", *piece);
        peer_queue(link.peer, link_write(&link, 0, pattern(length, *piece), length));
        peer_flush_in_pieces(link.peer, *piece);
        link_settle(&link);
        pattern_check(link.bytes, length, *piece);
    }
    link_close(&link);
    rig_stop();
}

Test(framing, fpdus_may_be_tiny_or_64_kib)
{
    send_fpdus_of_every_size(false, ULPDU_BYTES_MAX);
}

Test(framing, fpdus_with_markers_may_be_tiny_or_64_kib)
{
    send_fpdus_of_every_size(true, MULPDU_BYTES_MAX);
}

static void check_fpdus_fit(struct link *link, uint32_t mss_bytes)
{
    exchange_data(link, 100000);
    must(link->peer->longest_fpdu_bytes <= mss_bytes && link->peer->longest_fpdu_bytes > mss_bytes - 32,
         "the longest FPDU had %u bytes, for an MSS of %u", link->peer->longest_fpdu_bytes, mss_bytes);
    link_close(link);
}

Test(framing, fpdus_fit_the_mss_that_the_peer_announces)
{
    static const int announced[] = {536, 537, 539, 1000, 1460};
    const int timestamp_option_bytes = 12;

    rig_start("");
    FOR_EACH(mss, announced) {
        for (int markers = 0; markers <= 1; markers++) {
            struct startup frame = USUAL_STARTUP;

            scenario("MSS %d, markers %d", *mss, markers);
            frame.markers = markers;
            must(setsockopt(rig.peer_listener, IPPROTO_TCP, TCP_MAXSEG, mss, sizeof(*mss)) == 0, "%m");
            struct link link = link_from_weft(frame, NULL);
            check_fpdus_fit(&link, *mss - timestamp_option_bytes);
        }
    }
    rig_stop();
}

Test(framing, fpdus_fit_a_peer_whose_mtu_is_smaller)
{
    rig_start_on_veth(9000);
    shell(NULL, "ip link set " PEER_IFACE " mtu 1500");
    struct link link = link_open();

    check_fpdus_fit(&link, 1448);
    shell(NULL, "ip link set " PEER_IFACE " mtu 9000");
    link = link_open();
    check_fpdus_fit(&link, 8948);
    rig_stop();
}
