/* Graceful and abortive close: RFC 5040 6.2, and RFC 5041 6.2. */
#include "rig.h"

#include <errno.h>
#include <string.h>

TestSuite(closing, .fini = rig_report);

Test(closing, disconnect_sends_what_was_posted_and_then_a_fin)
{
    static uint8_t received[REGION_BYTES];

    rig_start("");
    struct link link = link_open();

    pattern_fill(link.bytes, REGION_BYTES, 1);
    post_receive(link.end, 0, region_sge(link.region, 0, 1));
    post(link.end, link_work(&link, IBV_WR_SEND, REGION_BYTES));
    must(rdma_disconnect(link.end->id) == 0, "%m");
    must_eq(peer_expect(link.peer, OP_SEND, received, REGION_BYTES).length, REGION_BYTES);
    pattern_check(received, REGION_BYTES, 1);
    peer_expect_fin(link.peer);
    shutdown(link.peer->fd, SHUT_WR);
    link_expect_event(&link, RDMA_CM_EVENT_DISCONNECTED);
    next_completion(link.end->send_cq);
    expect_completion(link.end->recv_cq, IBV_WC_WR_FLUSH_ERR);
    must_eq(rig_stat("tcp.resets_out"), 0);
    link_destroy(&link);
    rig_stop();
}

Test(closing, send_that_shares_a_segment_with_the_fin_is_delivered)
{
    rig_start("");
    struct link link = link_open();

    post_receive(link.end, 1, region_sge(link.region, 0, 100));
    post_receive(link.end, 2, region_sge(link.region, 0, 100));
    peer_queue(link.peer, untagged_message(link.peer, OP_SEND, pattern(100, 1), 100));
    must(send(link.peer->fd, link.peer->queued, link.peer->queued_bytes, MSG_MORE) > 0, "%m");
    shutdown(link.peer->fd, SHUT_WR);
    must_eq(expect_completion(link.end->recv_cq, IBV_WC_SUCCESS).wr_id, 1);
    must_eq(expect_completion(link.end->recv_cq, IBV_WC_WR_FLUSH_ERR).wr_id, 2);
    pattern_check(link.bytes, 100, 1);
    link_expect_event(&link, RDMA_CM_EVENT_DISCONNECTED);
    peer_expect_fin(link.peer);
    link_destroy(&link);
    rig_stop();
}

Test(closing, reset_or_early_fin_ends_outstanding_work_in_error)
{
    static const struct {
        const char *name;
        size_t sent_bytes;
        bool reset;
    } rows[] = {
        {"a reset", 0, true},
        {"a reset inside an FPDU", 700, true},
        {"a FIN with a Read unanswered", 0, false},
        {"a FIN inside a length field", 1, false},
        {"a FIN inside an FPDU", 700, false},
        {"a FIN between a message's FPDUs", 1436, false},
    };

    rig_start("");
    FOR_EACH(row, rows) {
        scenario("%s", row->name);
        struct link link = link_open();

        post_receive(link.end, 0, region_sge(link.region, 0, 5000));
        post(link.end, link_work(&link, IBV_WR_RDMA_READ, 8));
        peer_expect_read_request(link.peer);
        peer_queue(link.peer, untagged_message(link.peer, OP_SEND, pattern(5000, 1), 5000));
        peer_flush_some(link.peer, row->sent_bytes);
        (row->reset ? peer_reset : peer_destroy)(link.peer);
        link.peer = NULL;
        link_expect_event(&link, RDMA_CM_EVENT_DISCONNECTED);
        must(next_completion(link.end->recv_cq).status != IBV_WC_SUCCESS);
        must(next_completion(link.end->send_cq).status != IBV_WC_SUCCESS);
        must_eq(end_state(link.end), IBV_QPS_ERR);
        link_destroy(&link);
    }
    rig_stop();
}

Test(closing, moving_to_the_error_state_ends_the_stream)
{
    rig_start("");
    struct link link = link_open();

    end_move(link.end, IBV_QPS_ERR);
    int error = peer_drain(link.peer);
    must(error == 0 || error == ECONNRESET, "%s", strerror(error));
    shutdown(link.peer->fd, SHUT_WR);
    link_expect_event(&link, RDMA_CM_EVENT_DISCONNECTED);
    link_destroy(&link);
    rig_stop();
}

Test(closing, peer_that_never_closes_its_half_is_given_up)
{
    rig_start("--set tcp.user_timeout=2s");
    struct link link = link_open();

    must(rdma_disconnect(link.end->id) == 0, "%m");
    peer_expect_fin(link.peer);
    link_expect_event(&link, RDMA_CM_EVENT_DISCONNECTED);
    eventually(rig_stat("device.streams") == 0);
    link_destroy(&link);
    rig_stop();
}

Test(closing, peer_that_leaves_before_the_accept_fails_it)
{
    rig_start("");
    struct link link = link_request(peer_dial(), USUAL_STARTUP, NULL);

    peer_reset(link.peer);
    link.peer = NULL;
    eventually(rig_stat("tcp.resets_in") > 0);
    if (rdma_accept(link.end->id, end_parameters(link.end)) == 0)
        must(next_cm_event(link.end->id->channel).status < 0);
    link_destroy(&link);
    rig_stop();
}
