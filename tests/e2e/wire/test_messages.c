/* RDMAP messages and their order: RFC 5040 5, and RFC 7306. */
#include "rig.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>

TestSuite(messages, .fini = rig_report);

static void exchange_over_connections(const char *flags, int connections)
{
    static const uint32_t lengths[] = {0, 1, 300, 70000};

    rig_start(flags);
    while (connections-- > 0) {
        struct link link = (connections % 2 ? link_from_weft : link_from_peer)(USUAL_STARTUP, NULL);

        FOR_EACH(length, lengths) {
            scenario("%u bytes", *length);
            exchange_every_opcode(&link, *length);
        }
        link_close(&link);
    }
}

Test(messages, every_opcode_crosses_each_way)
{
    exchange_over_connections("", 2);
    must(rig_stat("ddp.placed_direct_bytes") > 0);
    rig_stop();
}

Test(messages, every_opcode_works_on_indirect_memory)
{
    setenv("WEFT_MOVE_PAGES", "0", true);
    exchange_over_connections("--set mpa.markers=on", 2);
    must_eq(rig_stat("ddp.placed_direct_bytes"), 0);
    rig_stop();
}

Test(messages, every_opcode_works_on_two_cores)
{
    exchange_over_connections("--cores 0,0", 6);
    rig_stop();
}

Test(messages, atomics_follow_their_masks)
{
    static const struct {
        const char *name;
        uint64_t original, result;
        struct atomic_request request;
    } rows[] = {
        {"an add that wraps", UINT64_MAX, 1, {.data = 2}},
        {"an add that carries", 0x1ffffffff, 0x200000000, {.data = 1}},
        {"an add in two fields", 0x1ffffffff, 0x300000000, {.data = 0x200000001, .data_mask = 0x80000000}},
        {"an add in bytes", 0x80ff7f, 0x0080, {.data = 0x800101, .data_mask = 0x8080808080808080}},
        {"a swap",
         5,
         9,
         {ATOMIC_COMPARE_SWAP, .data = 9, .data_mask = UINT64_MAX, .compare = 5, .compare_mask = UINT64_MAX}},
        {"no swap",
         6,
         6,
         {ATOMIC_COMPARE_SWAP, .data = 9, .data_mask = UINT64_MAX, .compare = 5, .compare_mask = UINT64_MAX}},
        {"a swap of one byte",
         0x1234,
         0xcd34,
         {ATOMIC_COMPARE_SWAP, .data = 0xcdef, .data_mask = 0xff00, .compare = 0xff34, .compare_mask = 0xff}},
    };

    rig_start("");
    struct link link = link_open();

    FOR_EACH(row, rows) {
        scenario("%s", row->name);
        must_eq(peer_does_atomic(&link, row->original, row->request), row->result);
    }
    link_close(&link);
    rig_stop();
}

Test(messages, empty_tagged_messages_name_any_stag)
{
    static const uint32_t stags[] = {0, 1, UINT32_MAX};

    rig_start("");
    struct link link = link_open();

    FOR_EACH(stag, stags) {
        struct read_request request = {*stag, UINT64_MAX, 0, *stag, UINT64_MAX};

        peer_queue(link.peer, tagged_message(OP_WRITE, *stag, UINT64_MAX, NULL, 0));
        peer_send(link.peer, read_request_message(link.peer, request));
        must_eq(peer_expect(link.peer, OP_READ_RESPONSE, NULL, 0).stag, *stag);
    }
    link_close(&link);
    rig_stop();
}

Test(messages, responses_keep_request_order_and_see_earlier_writes)
{
    enum {
        LENGTH = 30000,
        PAIRS = 8
    };
    static uint8_t received[LENGTH];

    rig_start("");
    struct link link = link_open();
    uint32_t rkey = link.region->rkey;

    for (uint32_t i = 0; i < PAIRS; i++) {
        struct segment write = link_write(&link, 8 + (size_t)i * LENGTH, pattern(LENGTH, i), LENGTH);
        struct atomic_request add = {.id = i, .stag = rkey, .to = (uintptr_t)link.bytes, .data = 1};

        peer_queue(link.peer, write);
        peer_queue(link.peer, read_request_message(
                                  link.peer, (struct read_request){i, 0, write.length, rkey, write.to}));
        peer_queue(link.peer, atomic_request_message(link.peer, add));
    }
    peer_flush(link.peer);
    for (uint32_t i = 0; i < PAIRS; i++) {
        must_eq(peer_expect(link.peer, OP_READ_RESPONSE, received, LENGTH).stag, i);
        pattern_check(received, LENGTH, i);
        must_eq(peer_expect_atomic_response(link.peer, i), i);
    }
    link_close(&link);
    rig_stop();
}

static void answer(struct link *link, struct read_request request)
{
    peer_send(link->peer, tagged_message(OP_READ_RESPONSE, request.sink_stag, request.sink_to,
                                         pattern(request.length, 1), request.length));
}

Test(messages, reads_beyond_the_peers_ird_wait_and_hold_up_what_follows)
{
    struct startup reply = USUAL_STARTUP;

    rig_start("");
    reply.ird = 2;
    struct link link = link_from_weft(reply, NULL);

    for (int i = 0; i < 3; i++)
        post(link.end, link_work(&link, IBV_WR_RDMA_READ, 8));
    post(link.end, link_work(&link, IBV_WR_SEND, 0));

    struct read_request first = peer_expect_read_request(link.peer),
                        second = peer_expect_read_request(link.peer);

    must(!peer_has_input(link.peer, 100));
    answer(&link, first);
    struct read_request third = peer_expect_read_request(link.peer);
    peer_expect(link.peer, OP_SEND, NULL, 0);
    must_eq(expect_completion(link.end->send_cq, IBV_WC_SUCCESS).opcode, IBV_WC_RDMA_READ);
    /* The Send has arrived, but must not complete before the Reads ahead of it. */
    expect_no_completion(link.end->send_cq, 100);
    answer(&link, second);
    answer(&link, third);
    for (int i = 0; i < 3; i++)
        must_eq(expect_completion(link.end->send_cq, IBV_WC_SUCCESS).opcode,
                i < 2 ? IBV_WC_RDMA_READ : IBV_WC_SEND);
    link_close(&link);
    rig_stop();
}

Test(messages, fence_waits_for_earlier_reads)
{
    uint8_t received[8];

    rig_start("");
    struct link link = link_open();

    post(link.end, link_work(&link, IBV_WR_RDMA_READ, sizeof(received)));
    struct ibv_send_wr write = link_work(&link, IBV_WR_RDMA_WRITE, sizeof(received));
    write.send_flags |= IBV_SEND_FENCE;
    post(link.end, write);

    struct read_request request = peer_expect_read_request(link.peer);

    must(!peer_has_input(link.peer, 100));
    answer(&link, request);
    peer_expect(link.peer, OP_WRITE, received, sizeof(received));
    pattern_check(received, sizeof(received), 1);
    link_close(&link);
    rig_stop();
}

Test(messages, send_waits_for_a_late_receive)
{
    enum {
        LENGTH = 20000
    };

    rig_start("--set rdma.receive_wait=600s");
    struct link link = link_open();

    peer_queue(link.peer, untagged_message(link.peer, OP_SEND, pattern(LENGTH, 1), LENGTH));
    peer_send(link.peer, link_write(&link, LENGTH, pattern(LENGTH, 2), LENGTH));
    eventually(rig_stat("rdmap.receive_waits") > 0);
    weft_writes(&link, 100);
    must(all_bytes_are(link.bytes + LENGTH, LENGTH, 0), "the Write overtook the Send");
    post_receive(link.end, 0, region_sge(link.region, 0, LENGTH));
    must_eq(expect_completion(link.end->recv_cq, IBV_WC_SUCCESS).byte_len, LENGTH);
    link_settle(&link);
    pattern_check(link.bytes, LENGTH, 1);
    pattern_check(link.bytes + LENGTH, LENGTH, 2);
    link_close(&link);
    rig_stop();
}

static long kernel_counter(const char *name)
{
    return strtol(shell(NULL, "nstat -asz %s | awk 'NR == 2 { print $2 }'", name), NULL, 10);
}

Test(messages, writes_do_not_wait_for_the_peers_delayed_ack)
{
    enum {
        WRITES = 200
    };
    uint8_t received[8];

    rig_start("");
    struct link link = link_open();

    for (int i = 0; i < WRITES; i++) {
        must(setsockopt(link.peer->fd, IPPROTO_TCP, TCP_QUICKACK, &(int){0}, sizeof(int)) == 0, "%m");
        perform(link.end, link_work(&link, IBV_WR_RDMA_WRITE, sizeof(received)));
        peer_expect(link.peer, OP_WRITE, received, sizeof(received));
    }
    /*
     * The first counts ACKs that the timer sent, as when a busy host stalls the daemon; the second, those
     * drawn.
     */
    long timed = kernel_counter("TcpExtDelayedACKs"), drawn = kernel_counter("TcpExtDelayedACKLost");
    must(timed < WRITES / 10 && drawn > 0, "%ld ACKs came by the timer, and %ld were drawn", timed, drawn);
    link_close(&link);
    rig_stop();
}
