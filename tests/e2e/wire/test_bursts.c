/* Messages that arrive together, and so share a burst, a segment or an acknowledgement. */
#include "rig.h"

#include <sys/mman.h>

TestSuite(bursts, .fini = rig_report);

Test(bursts, read_of_nearly_4_gib_starts_well_behind_a_nearly_full_segment)
{
    const size_t huge = (size_t)1 << 32;
    /* Leaves 16 bytes of the segment: too few for a header, which a length that wraps could hide. */
    const uint32_t filling = 1500 - HEADERS_BYTES - 16 - (2 + TAGGED_HEADER_BYTES + 4);

    setenv("WEFT_MOVE_PAGES", "0", 1);
    rig_start("");
    struct link link = link_open();
    void *zeros = mmap(NULL, huge, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    struct ibv_mr *region = ibv_reg_mr(link.end->pd, zeros, huge, IBV_ACCESS_REMOTE_READ);

    must(region, "%m");
    struct read_request request = {PEER_STAG, 0, filling, region->rkey, (uintptr_t)zeros};
    peer_queue(link.peer, read_request_message(link.peer, request));
    request.length = UINT32_MAX - 11;
    peer_send(link.peer, read_request_message(link.peer, request));

    must_eq(peer_read_segment(link.peer).length, filling);
    for (uint64_t to = 0; to < 1000000;) {
        struct segment segment = peer_read_segment(link.peer);

        must(segment.to == to && !segment.last && all_bytes_are(segment.payload, segment.length, 0));
        to += segment.length;
    }
    end_move(link.end, IBV_QPS_ERR);
    must_eq(ibv_dereg_mr(region), 0);
    link_destroy(&link);
    rig_stop();
}

Test(bursts, terminate_without_a_header_does_not_blame_finished_work)
{
    const uint8_t local_fault[4] = {0};

    rig_start("");
    struct link link = link_open();

    post(link.end, link_work(&link, IBV_WR_RDMA_READ, 8));
    struct read_request request = peer_expect_read_request(link.peer);
    peer_queue(link.peer,
               tagged_message(OP_READ_RESPONSE, request.sink_stag, request.sink_to, pattern(8, 1), 8));
    peer_send(link.peer, untagged_message(link.peer, OP_TERMINATE, local_fault, sizeof(local_fault)));

    expect_completion(link.end->send_cq, IBV_WC_SUCCESS);
    pattern_check(link.bytes, 8, 1);
    expect_async_event(link.end->context, IBV_EVENT_QP_FATAL);
    link_destroy(&link);
    rig_stop();
}

Test(bursts, terminate_acknowledges_the_good_send_before_the_faulty_one)
{
    rig_start("");
    struct pair pair = pair_connect(NULL);
    struct ibv_mr *sink = region_create(pair.server->pd, 4096, IBV_ACCESS_LOCAL_WRITE);
    struct ibv_sge sge = region_sge(sink, 0, 8);
    struct ibv_send_wr second = work_request(IBV_WR_SEND, &sge, NULL, 0);

    second.send_flags |= IBV_SEND_INLINE;
    struct ibv_send_wr first = second;
    first.next = &second;
    post_receive(pair.server, 1, sge);
    sge.lkey = ~sge.lkey;
    post_receive(pair.server, 2, sge);
    post(pair.client, first);

    expect_completion(pair.client->send_cq, IBV_WC_SUCCESS);
    expect_completion(pair.client->send_cq, IBV_WC_REM_OP_ERR);
    region_destroy(sink);
    pair_destroy(pair);
    rig_stop();
}
