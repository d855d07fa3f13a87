/* MPA start-up: RFC 5044 7.1, and RFC 6581. */
#include "rig.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>

#define REVISION_1 ((struct startup){.revision = 1, .crc = true})

TestSuite(startup, .fini = rig_report);

static const enum rtr rtr_kinds[] = {RTR_SEND, RTR_WRITE, RTR_READ};

/* An RTR message makes no completion and takes no receive, and both ends count its MSN alike. */
static void check_clean_start(struct link *link)
{
    link_settle(link);
    expect_no_completion(link->end->send_cq, 0);
    expect_no_completion(link->end->recv_cq, 0);
    exchange_data(link, 100);
    link_close(link);
}

Test(startup, responder_takes_each_kind_of_rtr)
{
    rig_start("");
    FOR_EACH(kind, rtr_kinds) {
        struct startup request = USUAL_STARTUP;

        scenario("RTR kind %d", *kind);
        request.rtr = *kind;
        struct link link = link_from_peer(request, NULL);
        must_eq(link.weft_frame.rtr, *kind);
        check_clean_start(&link);
    }
    rig_stop();
}

Test(startup, initiator_sends_the_rtr_that_the_peer_picks)
{
    rig_start("");
    FOR_EACH(kind, rtr_kinds) {
        struct startup reply = USUAL_STARTUP;

        scenario("RTR kind %d", *kind);
        reply.rtr = *kind;
        struct link link = link_from_weft(reply, NULL);
        must(link.weft_frame.peer_to_peer && (link.weft_frame.rtr & *kind), "offered %#x",
             link.weft_frame.rtr);
        check_clean_start(&link);
    }
    rig_stop();
}

Test(startup, read_rtr_works_though_neither_program_reads)
{
    struct end_options options = END_DEFAULTS;
    struct startup request = USUAL_STARTUP;

    rig_start("");
    request.rtr = RTR_READ;
    request.ird = request.ord = options.ird = options.ord = 0;
    struct link link = link_from_peer(request, &options);

    must_eq(link.weft_frame.ird, 1);
    peer_sends(&link, OP_SEND, 100);
    link_close(&link);
    rig_stop();
}

Test(startup, responder_sends_nothing_before_the_rtr)
{
    rig_start("");
    struct link link = link_request(peer_dial(), USUAL_STARTUP, NULL);

    link_accept(&link, USUAL_STARTUP);
    post(link.end, link_work(&link, IBV_WR_SEND, 0));
    must(!peer_has_input(link.peer, 400));
    link_send_rtr(&link, RTR_WRITE);
    link_expect_event(&link, RDMA_CM_EVENT_ESTABLISHED);
    peer_expect(link.peer, OP_SEND, NULL, 0);
    link_close(&link);
    rig_stop();
}

Test(startup, responder_may_speak_first_to_a_peer_that_sends_no_rtr)
{
    rig_start("");
    struct link link =
        link_from_peer((struct startup){.revision = 2, .enhanced = true, .ird = 1, .ord = 1}, NULL);

    weft_sends(&link, OP_SEND, 100);
    check_clean_start(&link);
    rig_stop();
}

Test(startup, initiator_sends_no_rtr_if_the_reply_declines)
{
    rig_start("");
    struct link link =
        link_from_weft((struct startup){.revision = 2, .enhanced = true, .ird = 16, .ord = 16}, NULL);

    weft_sends(&link, OP_SEND, 100);
    check_clean_start(&link);
    rig_stop();
}

Test(startup, plain_requests_of_either_revision_get_plain_replies)
{
    rig_start("");
    for (uint8_t revision = 1; revision <= 2; revision++) {
        scenario("revision %d", revision);
        struct link link = link_from_peer((struct startup){.revision = revision}, NULL);

        must(link.weft_frame.revision >= 1 && link.weft_frame.revision <= revision);
        must(link.event.param.conn.responder_resources == 128 &&
             link.event.param.conn.initiator_depth == 128);
        check_clean_start(&link);
    }
    rig_stop();
}

Test(startup, initiator_can_be_set_to_revision_1)
{
    rig_start("--set mpa.revision=1");
    struct link link = link_from_weft(REVISION_1, NULL);

    must(link.weft_frame.revision == 1 && !link.weft_frame.enhanced);
    weft_sends(&link, OP_SEND, 100);
    check_clean_start(&link);
    rig_stop();
}

Test(startup, initiator_retries_once_with_revision_1)
{
    void (*const refusals[])(struct peer *) = {peer_destroy, peer_reset};

    rig_start("");
    FOR_EACH(refuse, refusals) {
        scenario("refused by %s", *refuse == peer_reset ? "a reset" : "a FIN");
        struct link link = link_dial(NULL);

        must(link.weft_frame.revision == 2 && link.weft_frame.enhanced);
        (*refuse)(link.peer);
        link_answer(&link);
        must(link.weft_frame.revision == 1 && !link.weft_frame.enhanced &&
             link.weft_frame.private_bytes == 0);
        link_reply(&link, REVISION_1);
        link_expect_event(&link, RDMA_CM_EVENT_ESTABLISHED);
        weft_sends(&link, OP_SEND, 100);
        check_clean_start(&link);
    }

    scenario("refused twice");
    struct link link = link_dial(NULL);

    peer_destroy(link.peer);
    link_answer(&link);
    shutdown(link.peer->fd, SHUT_WR);
    must_eq(link_expect_event(&link, RDMA_CM_EVENT_REJECTED).status, -ECONNRESET);
    must(!readable_within(rig.peer_listener, 100));
    link_destroy(&link);
    rig_stop();
}

Test(startup, read_limits_are_negotiated)
{
    static const struct {
        uint16_t peer_ird, peer_ord, reply_ord;
        uint8_t event_ird, event_ord;
    } rows[] = {
        {2, 9, 2, 9, 2},
        {0, 0, 0, 0, 0},
        {256, 4, 16, 4, 128},
        {READ_LIMIT_UNSPECIFIED, READ_LIMIT_UNSPECIFIED, READ_LIMIT_UNSPECIFIED, 128, 128},
    };

    rig_start("");
    FOR_EACH(row, rows) {
        struct startup request = USUAL_STARTUP;

        scenario("IRD %d, ORD %d", row->peer_ird, row->peer_ord);
        request.ird = row->peer_ird;
        request.ord = row->peer_ord;
        struct link link = link_from_peer(request, NULL);
        must_eq(link.weft_frame.ord, row->reply_ord);
        must(link.weft_frame.ird >= row->peer_ord, "the Reply's IRD is %d", link.weft_frame.ird);
        /* The event's fields are 8 bits wide: a larger value is clamped, at the device's limit or above. */
        must(link.event.param.conn.responder_resources >= row->event_ird &&
             link.event.param.conn.responder_resources <= row->peer_ord);
        must(link.event.param.conn.initiator_depth >= row->event_ord &&
             link.event.param.conn.initiator_depth <= row->peer_ird);
        link_close(&link);
    }
    rig_stop();
}

Test(startup, initiator_raises_its_ird_to_the_ord_of_the_reply)
{
    struct end_options options = END_DEFAULTS;

    rig_start("");
    options.ird = 0;
    struct link link = link_from_weft(USUAL_STARTUP, &options);

    must_eq(link.weft_frame.ird, 0);
    peer_reads(&link, 100);
    link_close(&link);
    rig_stop();
}

static void check_private_data(const struct rdma_cm_event *event, uint16_t sent_bytes)
{
    must_eq(event->param.conn.private_data_len, sent_bytes < UINT8_MAX ? sent_bytes : UINT8_MAX);
    pattern_check(event->param.conn.private_data, event->param.conn.private_data_len, 1);
}

Test(startup, private_data_reaches_the_program_up_to_what_its_event_holds)
{
    static const uint16_t lengths[] = {0, 1, 255, 256, 508};

    rig_start("");
    FOR_EACH(length, lengths) {
        struct startup frame = USUAL_STARTUP;

        scenario("%d bytes", *length);
        frame.private_bytes = *length;
        pattern_fill(frame.private_data, *length, 1);
        struct link link = link_from_peer(frame, NULL);
        check_private_data(&link.event, *length);
        link_close(&link);
        link = link_from_weft(frame, NULL);
        check_private_data(&link.event, *length);
        link_close(&link);
    }
    rig_stop();
}

Test(startup, rejection_sharing_a_segment_with_the_fin_keeps_its_private_data)
{
    struct startup reply = {.revision = 2, .enhanced = true, .reject = true, .private_bytes = 56};

    rig_start("");
    struct link link = link_dial(NULL);

    pattern_fill(reply.private_data, reply.private_bytes, 1);
    peer_queue_startup(link.peer, true, &reply);
    must(send(link.peer->fd, link.peer->queued, link.peer->queued_bytes, MSG_MORE) > 0, "%m");
    shutdown(link.peer->fd, SHUT_WR);

    struct rdma_cm_event event = link_expect_event(&link, RDMA_CM_EVENT_REJECTED);

    must_eq(event.status, -ECONNREFUSED);
    check_private_data(&event, reply.private_bytes);
    link_destroy(&link);
    rig_stop();
}

Test(startup, rejection_reaches_the_peer_though_the_id_is_destroyed_at_once)
{
    rig_start("");
    struct link link = link_request(peer_dial(), USUAL_STARTUP, NULL);
    struct peer *peer = link.peer;

    must(rdma_reject(link.end->id, pattern(56, 1), 56) == 0, "%m");
    link.peer = NULL;
    link_destroy(&link);

    struct startup reply = peer_read_startup(peer, true);

    must(reply.reject && reply.enhanced && reply.private_bytes == 56);
    pattern_check(reply.private_data, 56, 1);
    peer_expect_fin(peer);
    peer_destroy(peer);
    rig_stop();
}

Test(startup, frames_may_come_a_byte_at_a_time_with_reserved_bits_set)
{
    struct startup frame = USUAL_STARTUP;

    rig_start("");
    struct link link = link_dial(NULL);

    frame.private_bytes = 9;
    pattern_fill(frame.private_data, frame.private_bytes, 1);
    peer_queue_startup(link.peer, true, &frame);
    link.peer->queued[16] |= 0x0f;
    while (link.peer->queued_bytes > 0) {
        peer_flush_some(link.peer, 1);
        peer_await_acknowledgment(link.peer);
    }
    peer_agree(link.peer, &frame, &link.weft_frame);
    link_expect_rtr(&link, RTR_WRITE);
    link.event = link_expect_event(&link, RDMA_CM_EVENT_ESTABLISHED);
    check_private_data(&link.event, frame.private_bytes);
    check_clean_start(&link);
    rig_stop();
}

Test(startup, fpdu_may_share_a_segment_with_the_reply)
{
    struct startup reply = USUAL_STARTUP;

    rig_start("--set mpa.markers=on");
    struct link link = link_dial(NULL);

    peer_queue_startup(link.peer, true, &reply);
    peer_agree(link.peer, &reply, &link.weft_frame);
    peer_send(link.peer, link_write(&link, 0, pattern(700, 1), 700));
    link_expect_rtr(&link, RTR_WRITE);
    link_expect_event(&link, RDMA_CM_EVENT_ESTABLISHED);
    link_settle(&link);
    pattern_check(link.bytes, 700, 1);
    link_close(&link);
    rig_stop();
}

static const struct spoiled_byte {
    const char *name;
    size_t at;
    uint8_t flip;
} bad_frames[] = {
    {"a wrong key", 0, 0x20},        {"the other frame's key", 9, 'q' ^ 'p'},
    {"revision 0", 17, 0x02},        {"revision 130", 17, 0x80},
    {"516 private bytes", 18, 0x02}, {"no room for the enhanced words", 19, 0x04},
};

static void send_bad_frame(struct peer *peer, bool is_reply, const struct spoiled_byte *fault)
{
    scenario("%s", fault->name);
    peer_queue_startup(peer, is_reply, &USUAL_STARTUP);
    peer->queued[fault->at] ^= fault->flip;
    peer_flush(peer);
}

Test(startup, bad_request_closes_tcp_and_never_reaches_the_program)
{
    rig_start("--set mpa.startup_timeout=600s");
    FOR_EACH(fault, bad_frames) {
        struct peer *peer = peer_dial();

        send_bad_frame(peer, false, fault);
        peer_expect_close(peer);
        peer_destroy(peer);
    }
    must(!readable_within(rig.listener->channel->fd, 0));
    must_eq(rig_stat("mpa.startup_failures"), ARRAY_COUNT(bad_frames));
    rig_stop();
}

Test(startup, bad_reply_closes_tcp_with_a_connect_error)
{
    rig_start("--set mpa.startup_timeout=600s");
    FOR_EACH(fault, bad_frames) {
        struct link link = link_dial(NULL);

        send_bad_frame(link.peer, true, fault);
        must(link_expect_event(&link, RDMA_CM_EVENT_CONNECT_ERROR).status < 0);
        peer_expect_close(link.peer);
        link_destroy(&link);
    }
    rig_stop();
}

Test(startup, missing_reply_times_out)
{
    rig_start("--set mpa.startup_timeout=1s");
    struct link link = link_dial(NULL);

    must_eq(link_expect_event(&link, RDMA_CM_EVENT_UNREACHABLE).status, -ETIMEDOUT);
    peer_expect_close(link.peer);
    link_destroy(&link);
    rig_stop();
}
