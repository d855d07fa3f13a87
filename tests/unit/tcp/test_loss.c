#include "peer.h"

PeerSuite(tcp_loss);

/* Ten segments leave, and a round trip passes. */
static void send_flight(void)
{
    weft_sends(10 * MSS);
    peer_expects_run(1, 10);
    peer_waits(RTT);
}

static void lose_the_first_segment(void)
{
    peer_connects();
    send_flight();
    peer_sends(.seq = 1, .ack = 1, .sack = {{1001, 10001}});
    peer_expects(.seq = 1, .length = MSS);
    peer_expects_nothing();
}

Test(tcp_loss, a_hole_is_resent_and_the_window_reduced_once)
{
    lose_the_first_segment();
    peer_waits(RTT);
    peer_sends(.seq = 1, .ack = 10001);
    expect_eq(cwnd(), 7 * MSS);
    expect_eq(gauge(frames_unacked), 0);
}

Test(tcp_loss, only_the_holes_are_resent)
{
    peer_connects();
    send_flight();
    peer_sends(.seq = 1, .ack = 1001, .sack = {{7001, 10001}, {4001, 6001}, {2001, 3001}});
    peer_waits(RTT / 2);
    peer_expects(.seq = 1001, .length = MSS);
    peer_expects(.seq = 3001, .length = MSS);
    peer_expects(.seq = 6001, .length = MSS);
    peer_expects_nothing();
    expect_eq(counter(recoveries), 1);
}

Test(tcp_loss, recovery_sends_in_proportion_to_what_is_delivered)
{
    uint32_t sent = 0;

    peer_connects();
    peer.owner->send_limit = 100 * MSS;
    send_flight();
    for (uint32_t end = 2001; end <= 10001; end += MSS) {
        peer_sends(.seq = 1, .ack = 1, .sack = {{1001, end}});
        peer_waits(RTT / 10);
        uint32_t now = peer_discards();

        cr_assert_leq(now, 2);
        sent += now;
    }
    expect_eq(sent, 2 + 7); /* two before the loss is known, then the new window */
}

Test(tcp_loss, slight_reordering_resends_nothing)
{
    peer_connects();
    send_flight();
    peer_sends(.seq = 1, .ack = 1, .sack = {{1001, 3001}});
    peer_waits(RTT / 8);
    peer_sends(.seq = 1, .ack = 10001);
    peer_waits(S);
    peer_expects_nothing();
}

Test(tcp_loss, a_hole_with_little_behind_it_is_resent_by_the_reordering_timer)
{
    peer_connects();
    weft_sends(2 * MSS);
    peer_discards();
    peer_waits(RTT);
    peer_sends(.seq = 1, .ack = 1, .sack = {{1001, 2001}});
    cr_assert_leq(peer_waits_for_segment(), RTT / 4);
    peer_expects(.seq = 1, .length = MSS);
}

Test(tcp_loss, a_lost_tail_and_its_lost_probe_need_no_timeout)
{
    peer_connects();
    weft_sends(2 * MSS);
    peer_discards();
    cr_assert_lt(peer_waits_for_segment(), 3 * RTT);
    peer_expects(.seq = 1001, .length = MSS);
    cr_assert_lt(peer_waits_for_segment(), 5 * RTT);
    peer_expects(.seq = 1001, .length = MSS);
    peer_waits(RTT);
    peer_sends(.seq = 1, .ack = 1, .sack = {{1001, 2001}});
    peer_expects(.seq = 1, .length = MSS);
    expect_eq(counter(timeouts), 0);
}

static void answer_a_probe(struct seg answer)
{
    peer_connects();
    weft_sends(MSS);
    peer_discards();
    peer_waits_for_segment();
    peer_expects(.seq = 1, .length = MSS);
    peer_waits(RTT);
    peer_sends_frame(peer_frame(answer));
    weft_sends(MSS);
    peer_waits(RTT);
    peer_sends(.seq = 1, .ack = 2001);
}

Test(tcp_loss, a_probe_that_repaired_a_loss_reduces_the_window)
{
    answer_a_probe((struct seg){.seq = 1, .ack = 1001});
    cr_assert_leq(cwnd(), 7 * MSS);
}

Test(tcp_loss, a_probe_that_arrived_twice_does_not)
{
    answer_a_probe((struct seg){.seq = 1, .ack = 1001, .sack = {{1, 1001}}});
    expect_eq(cwnd(), 10 * MSS);
}

Test(tcp_loss, a_lost_retransmission_is_found_by_later_data)
{
    lose_the_first_segment();
    weft_sends(MSS);
    peer_waits(RTT);
    peer_expects(.seq = 10001, .length = MSS);
    peer_sends(.seq = 1, .ack = 1, .sack = {{1001, 11001}});
    peer_expects(.seq = 1, .length = MSS);
}

Test(tcp_loss, a_dsack_undoes_the_reduction_and_teaches_patience)
{
    lose_the_first_segment();
    peer_waits(RTT);
    peer_sends(.seq = 1, .ack = 10001);
    peer_sends(.seq = 1, .ack = 10001, .sack = {{1, 1001}});
    expect_eq(cwnd(), 10 * MSS);

    weft_sends(4 * MSS);
    peer_waits(RTT + RTT / 3);
    peer_discards();
    peer_sends(.seq = 1, .ack = 10001, .sack = {{11001, 14001}});
    peer_expects_nothing();
}

Test(tcp_loss, timeouts_back_off_and_start_again_from_one_segment)
{
    peer_connects();
    send_flight();
    while (counter(timeouts) == 0) {
        peer_discards();
        peer_waits_for_segment();
    }
    peer_expects(.seq = 1, .length = MSS);
    expect_eq(cwnd(), MSS);
    expect_eq(peer_waits_for_segment(), 2 * (RTT + 200 * MS));
    peer_discards();
    expect_eq(peer_waits_for_segment(), 4 * (RTT + 200 * MS));
}

Test(tcp_loss, a_timestamp_undoes_a_needless_timeout)
{
    peer_connects();
    send_flight();
    uint32_t original_ts = peer.weft_ts;

    peer_waits(300 * MS);
    expect_eq(counter(timeouts), 1);
    peer_discards();
    peer_sends(.seq = 1, .ack = 1001, .ts_echo = original_ts);
    peer_expects_nothing();
    cr_assert_geq(cwnd(), 10 * MSS);
}

Test(tcp_loss, what_the_peer_sacked_and_then_dropped_is_resent)
{
    lose_the_first_segment();
    peer_waits(RTT);
    peer_sends(.seq = 1, .ack = 1001);
    cr_assert_lt(peer_waits_for_segment(), 3 * RTT);
    peer_expects(.seq = 1001, .length = MSS);
}

Test(tcp_loss, nonsense_sack_blocks_change_nothing)
{
    peer_connects();
    send_flight();
    peer_sends(.seq = 1, .ack = 1, .sack = {{5001, 2001}, {9001, 20001}, {1U << 31, 3001}});
    peer_sends(.seq = 1, .ack = 1, .sack = {{1500, 1600}, {4001, 4001}});
    peer_waits(RTT / 2);
    peer_expects_nothing();
}

Test(tcp_loss, newreno_resends_on_three_duplicates_and_on_each_partial_ack)
{
    peer.plain = true;
    peer_connects();
    send_flight();
    peer_sends(.seq = 1, .ack = 1);
    peer_sends(.seq = 1, .ack = 1);
    peer_expects_nothing();
    peer_sends(.seq = 1, .ack = 1);
    peer_expects(.seq = 1, .length = MSS);
    for (int i = 0; i < 5; i++)
        peer_sends(.seq = 1, .ack = 1);
    peer_waits(RTT);
    peer_expects_nothing();
    peer_sends(.seq = 1, .ack = 4001);
    peer_expects(.seq = 4001, .length = MSS);
    peer_waits(RTT);
    peer_sends(.seq = 1, .ack = 10001);
    expect_eq(cwnd(), 7 * MSS);
    expect_eq(counter(retransmissions), 2);
}

Test(tcp_loss, window_updates_and_data_are_no_duplicates)
{
    peer.plain = true;
    peer_connects();
    send_flight();
    for (int i = 1; i <= 4; i++)
        peer_sends(.seq = 1, .ack = 1, .window = 20000 + i);
    for (int i = 0; i < 4; i++)
        peer_sends(.seq = 1 + i, .ack = 1, .length = 1, .window = 20004);
    expect_eq(counter(retransmissions), 0);
}

Test(tcp_loss, an_echoed_mark_reduces_once_and_is_answered_with_cwr)
{
    config.ecn = true;
    weft_dials();
    peer_expects(.flags = SYN | ECE | CWR);
    peer_waits(RTT);
    peer_sends(.flags = SYN | ACK | ECE, .ack = 1);
    peer_discards();
    send_flight();
    peer_sends(.flags = ACK | ECE, .seq = 1, .ack = 5001);
    peer_sends(.flags = ACK | ECE, .seq = 1, .ack = 10001);
    weft_sends(MSS);
    peer_expects(.flags = ACK | CWR, .seq = 10001, .length = MSS, .traffic_class = 2);
    peer_waits(RTT);
    peer_sends(.seq = 1, .ack = 11001);
    expect_eq(cwnd(), 7 * MSS);
    expect_eq(counter(ecn_reductions), 1);
}

Test(tcp_loss, a_duplicate_from_after_an_episode_does_not_undo_it)
{
    lose_the_first_segment();
    peer_waits(RTT);
    peer_sends(.seq = 1, .ack = 10001);
    weft_sends(MSS);
    peer_waits(RTT);
    peer_sends(.seq = 1, .ack = 11001, .sack = {{10001, 11001}});
    expect_eq(cwnd(), 7 * MSS);
}

Test(tcp_loss, a_segment_that_was_overtaken_teaches_patience)
{
    peer_connects();
    weft_sends(2 * MSS);
    peer_waits(RTT);
    peer_sends(.seq = 1, .ack = 1, .sack = {{1001, 2001}});
    peer_sends(.seq = 1, .ack = 2001);
    weft_sends(4 * MSS);
    peer_waits(RTT + RTT / 3);
    peer_discards();
    peer_sends(.seq = 1, .ack = 2001, .sack = {{3001, 6001}});
    peer_expects_nothing();
}
