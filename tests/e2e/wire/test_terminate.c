/* Terminate messages, sent and received: RFC 5040 4.8 and 7, RFC 5041 7, RFC 5044 8, RFC 6581 8. */
#include "rig.h"

#include <string.h>
#include <sys/mman.h>

#define PAYLOAD_BYTES 64
#define RECEIVE_BYTES 100

TestSuite(terminate, .fini = rig_report);

enum target {
    THE_REGION,
    UNKNOWN_STAG,
    DEREGISTERED,
    OTHER_DOMAIN,
    LOCAL_ONLY,
    BEFORE_THE_START,
    ACROSS_THE_END,
    WRAPPING,
    MISALIGNED,
};

/* A correct message of this opcode, aimed at this target, then changed by the other fields. */
struct fault {
    const char *name;
    uint16_t cause;
    enum opcode opcode;
    enum target target;
    int ddp_version, rdmap_version, queue, msn, mo, length; /* added to the correct values */
    bool flip_tagged, no_receive, no_ird;
};

static const struct fault faults[] = {
    {"Read from an unknown STag", 0x0100, .opcode = OP_READ_REQUEST, .target = UNKNOWN_STAG},
    {"Read from a deregistered region", 0x0100, .opcode = OP_READ_REQUEST, .target = DEREGISTERED},
    {"Read before the start", 0x0101, .opcode = OP_READ_REQUEST, .target = BEFORE_THE_START},
    {"Read across the end", 0x0101, .opcode = OP_READ_REQUEST, .target = ACROSS_THE_END},
    {"Read without the right", 0x0102, .opcode = OP_READ_REQUEST, .target = LOCAL_ONLY},
    {"Read from another domain", 0x0103, .opcode = OP_READ_REQUEST, .target = OTHER_DOMAIN},
    {"Read whose TO wraps", 0x0104, .opcode = OP_READ_REQUEST, .target = WRAPPING},
    {"atomic on an unknown STag", 0x0100, .opcode = OP_ATOMIC_REQUEST, .target = UNKNOWN_STAG},
    {"atomic before the start", 0x0101, .opcode = OP_ATOMIC_REQUEST, .target = BEFORE_THE_START},
    {"atomic without the right", 0x0102, .opcode = OP_ATOMIC_REQUEST, .target = LOCAL_ONLY},
    {"atomic on another domain", 0x0103, .opcode = OP_ATOMIC_REQUEST, .target = OTHER_DOMAIN},
    {"misaligned atomic", 0x0207, .opcode = OP_ATOMIC_REQUEST, .target = MISALIGNED},
    {"invalidating a region that streams share", 0x0109, .opcode = OP_SEND_INVALIDATE, .target = THE_REGION},
    {"invalidating an unknown STag", 0x0109, .opcode = OP_SEND_INVALIDATE, .target = UNKNOWN_STAG},
    {"RDMAP version 2 in a Send", 0x0205, .opcode = OP_SEND, .rdmap_version = 1},
    {"RDMAP version 3 in a Write", 0x0205, .opcode = OP_WRITE, .rdmap_version = 2},
    {"opcode 12, which only queue pairs connected by hand may use", 0x0206, .opcode = 12},
    {"opcode 15", 0x0206, .opcode = 15},
    {"a tagged Send", 0x0206, .opcode = OP_SEND, .flip_tagged = true},
    {"an untagged Write", 0x0206, .opcode = OP_WRITE, .flip_tagged = true},
    {"a Send on the Reads' queue", 0x0206, .opcode = OP_SEND, .queue = 1},
    {"a Read Response that nothing asked for", 0x1100, .opcode = OP_READ_RESPONSE},
    {"an Atomic Response that nothing asked for", 0x1202, .opcode = OP_ATOMIC_RESPONSE},
    {"a short Read Request", 0x02ff, .opcode = OP_READ_REQUEST, .length = -1},
    {"short Immediate Data", 0x02ff, .opcode = OP_IMMEDIATE, .length = -1},
    {"Write to an unknown STag", 0x1100, .opcode = OP_WRITE, .target = UNKNOWN_STAG},
    {"Write to a deregistered region", 0x1100, .opcode = OP_WRITE, .target = DEREGISTERED},
    {"Write without the right", 0x1100, .opcode = OP_WRITE, .target = LOCAL_ONLY},
    {"Write before the start", 0x1101, .opcode = OP_WRITE, .target = BEFORE_THE_START},
    {"Write across the end", 0x1101, .opcode = OP_WRITE, .target = ACROSS_THE_END},
    {"Write to another domain", 0x1102, .opcode = OP_WRITE, .target = OTHER_DOMAIN},
    {"Write whose TO wraps", 0x1103, .opcode = OP_WRITE, .target = WRAPPING},
    {"DDP version 2 in a Write", 0x1104, .opcode = OP_WRITE, .ddp_version = 1},
    {"queue 4", 0x1201, .opcode = OP_SEND, .queue = 4},
    {"a Send with no receive", 0x1202, .opcode = OP_SEND, .no_receive = true},
    {"Immediate Data with no receive", 0x1202, .opcode = OP_IMMEDIATE, .no_receive = true},
    {"a Read beyond IRD", 0x1202, .opcode = OP_READ_REQUEST, .no_ird = true},
    {"a Send with an old MSN", 0x1203, .opcode = OP_SEND, .msn = -1},
    {"a Send with a distant MSN", 0x1203, .opcode = OP_SEND, .msn = 100000},
    {"a Read with an old MSN", 0x1203, .opcode = OP_READ_REQUEST, .msn = -1},
    {"a Send that starts past its buffer", 0x1204, .opcode = OP_SEND, .mo = 1000},
    {"a Send one byte too long", 0x1205, .opcode = OP_SEND, .length = RECEIVE_BYTES + 1 - PAYLOAD_BYTES},
    {"DDP version 0 in a Send", 0x1206, .opcode = OP_SEND, .ddp_version = -1},
};

/* Returns the STag and TO of a target, and in *extra any region made for it. */
static struct segment aim(struct link *link, enum target target, struct ibv_mr **extra)
{
    static struct ibv_pd *other_domain;
    struct segment write = link_write(link, 0, pattern(1000, 1), PAYLOAD_BYTES);

    if (other_domain == NULL)
        other_domain = ibv_alloc_pd(link->end->context);
    *extra = ibv_reg_mr(target == OTHER_DOMAIN ? other_domain : link->end->pd, link->bytes, REGION_BYTES,
                        target == LOCAL_ONLY ? IBV_ACCESS_LOCAL_WRITE : ACCESS_ALL);
    must(*extra != NULL, "%m");
    write.stag = target == UNKNOWN_STAG ? ~(*extra)->rkey : (*extra)->rkey;
    if (target == DEREGISTERED) {
        must(ibv_dereg_mr(*extra) == 0);
        *extra = NULL;
    }
    if (target == BEFORE_THE_START)
        write.to -= 8;
    if (target == ACROSS_THE_END)
        write.to += REGION_BYTES - PAYLOAD_BYTES + 1;
    if (target == WRAPPING)
        write.to = UINT64_MAX - 7;
    if (target == MISALIGNED)
        write.to += 4;
    return write;
}

static struct segment correct_message(struct peer *peer, enum opcode opcode, struct segment write)
{
    switch (opcode) {
    case OP_WRITE:
    case OP_READ_RESPONSE:
        write.opcode = opcode;
        return write;
    case OP_READ_REQUEST:
        return read_request_message(
            peer, (struct read_request){PEER_STAG, PEER_TO, write.length, write.stag, write.to});
    case OP_ATOMIC_REQUEST:
        return atomic_request_message(peer,
                                      (struct atomic_request){.stag = write.stag, .to = write.to, .data = 1});
    case OP_ATOMIC_RESPONSE:
        return atomic_response_message(peer, 1, 1);
    case OP_IMMEDIATE:
        return untagged_message(peer, opcode, write.payload, 8);
    default: {
        struct segment send = untagged_message(peer, opcode, write.payload, write.length);

        send.stag = opcode == OP_SEND_INVALIDATE ? write.stag : 0;
        return send;
    }
    }
}

static struct segment spoil(struct segment message, const struct fault *fault)
{
    if (fault->flip_tagged) {
        message.tagged = !message.tagged;
        message.msn = 1;
    }
    message.ddp_version += fault->ddp_version;
    message.rdmap_version += fault->rdmap_version;
    message.queue += fault->queue;
    message.msn += fault->msn;
    message.mo += fault->mo;
    message.length += fault->length;
    return message;
}

/* RFC 5040 figure 10 says which headers come back. faulty is NULL for an error that MPA found. */
static void expect_terminate(struct link *link, uint16_t cause, const struct segment *faulty)
{
    static uint8_t ulpdu[ULPDU_BYTES_MAX];
    struct terminate terminate = peer_expect_terminate(link->peer);

    must_eq(terminate.cause, cause);
    must_eq(terminate.has_ddp, faulty != NULL);
    must_eq(terminate.has_length, faulty != NULL);
    must_eq(terminate.has_rdmap,
            faulty != NULL && faulty->opcode == OP_READ_REQUEST && terminate.cause >> 8 == 0x01);
    if (faulty != NULL) {
        must_eq(terminate.segment_bytes, segment_encode(faulty, ulpdu));
        must(memcmp(terminate.headers, ulpdu, terminate.headers_bytes) == 0, "other headers came back");
    }
    peer_expect_fin(link->peer);
}

static void expect_failure(struct link *link)
{
    shutdown(link->peer->fd, SHUT_WR);
    link_expect_event(link, RDMA_CM_EVENT_DISCONNECTED);
    must_eq(end_state(link->end), IBV_QPS_ERR);
    must(all_bytes_are(link->bytes, REGION_BYTES, 0), "bytes were placed");
}

/* A good Write and a second fault follow in the same segment: neither may have any effect. */
static void flush_with_followers(struct link *link)
{
    peer_queue(link->peer, link_write(link, 1000, "placed", 6));
    peer_send(link->peer, tagged_message(OP_WRITE, 0, 0, "refused", 7));
}

static void run_fault(const struct fault *fault)
{
    struct end_options options = END_DEFAULTS;
    struct startup request = USUAL_STARTUP;
    struct ibv_mr *extra;

    scenario("%s", fault->name);
    if (fault->no_ird)
        request.ord = options.ird = 0;
    struct link link = link_from_peer(request, &options);
    struct segment faulty =
        spoil(correct_message(link.peer, fault->opcode, aim(&link, fault->target, &extra)), fault);

    if (!fault->no_receive)
        post_receive(link.end, 0, region_sge(link.region, 0, RECEIVE_BYTES));
    peer_queue(link.peer, faulty);
    flush_with_followers(&link);
    expect_terminate(&link, fault->cause, &faulty);
    expect_failure(&link);
    if (!fault->no_receive)
        must(next_completion(link.end->recv_cq).status != IBV_WC_SUCCESS);
    must(extra == NULL || ibv_dereg_mr(extra) == 0);
    link_destroy(&link);
}

static void run_faults(const char *flags)
{
    rig_start(text("--set rdma.receive_wait=0 %s", flags));
    struct link bystander = link_open();

    FOR_EACH(fault, faults)
        run_fault(fault);
    must_eq(rig_stat("rdmap.terminates_out"), ARRAY_COUNT(faults));
    exchange_data(&bystander, 100);
    link_close(&bystander);
    rig_stop();
}

Test(terminate, each_faulty_message_draws_its_code_and_places_nothing)
{
    run_faults("");
}

Test(terminate, eager_placement_makes_the_same_checks)
{
    run_faults("--set mpa.markers=on --set ddp.placement=eager");
}

Test(terminate, read_response_must_match_its_request)
{
    static const struct {
        const char *name;
        uint16_t cause;
        int stag, to, length;
    } rows[] = {
        {"another STag", 0x1100, .stag = 1},
        {"before the sink", 0x1101, .to = -1},
        {"a byte too long", 0x1101, .length = 1},
        {"a byte too short", 0x1101, .length = -1},
    };

    rig_start("");
    FOR_EACH(row, rows) {
        scenario("%s", row->name);
        struct link link = link_open();

        post(link.end, link_work(&link, IBV_WR_RDMA_READ, PAYLOAD_BYTES));
        struct read_request request = peer_expect_read_request(link.peer);
        struct segment faulty =
            tagged_message(OP_READ_RESPONSE, request.sink_stag + row->stag, request.sink_to + row->to,
                           pattern(1000, 1), request.length + row->length);
        peer_send(link.peer, faulty);
        expect_terminate(&link, row->cause, &faulty);
        expect_failure(&link);
        must(next_completion(link.end->send_cq).status != IBV_WC_SUCCESS);
        link_destroy(&link);
    }
    rig_stop();
}

Test(terminate, atomic_response_must_match_its_request)
{
    rig_start("");
    struct link link = link_open();

    post(link.end, link_work(&link, IBV_WR_ATOMIC_FETCH_AND_ADD, 8));
    struct segment faulty =
        atomic_response_message(link.peer, peer_expect_atomic_request(link.peer).id + 1, 7);
    peer_send(link.peer, faulty);
    expect_terminate(&link, 0x02ff, &faulty);
    expect_failure(&link);
    expect_completion(link.end->send_cq, IBV_WC_BAD_RESP_ERR);
    link_destroy(&link);
    rig_stop();
}

Test(terminate, first_message_must_be_the_agreed_rtr)
{
    rig_start("");
    struct link link = link_request(peer_dial(), USUAL_STARTUP, NULL);

    link_accept(&link, USUAL_STARTUP);
    peer_send(link.peer, link_write(&link, 0, "placed", 6));
    expect_terminate(&link, 0x2007, NULL);
    must(next_cm_event(link.end->id->channel).status < 0);
    must(all_bytes_are(link.bytes, REGION_BYTES, 0));
    link_destroy(&link);
    rig_stop();
}

Test(terminate, wrong_crc_places_nothing)
{
    static const size_t flipped_bytes[] = {2, 10, 16, 4000, 5016, 5019, 5020, 5023};

    rig_start("");
    FOR_EACH(at, flipped_bytes) {
        scenario("byte %zu", *at);
        struct link link = link_open();

        link.peer->mulpdu_bytes = MULPDU_BYTES_MAX;
        peer_queue(link.peer, link_write(&link, 0, pattern(5001, 1), 5001));
        link.peer->queued[*at] ^= 1;
        flush_with_followers(&link);
        expect_terminate(&link, 0x2002, NULL);
        expect_failure(&link);
        link_destroy(&link);
    }
    must_eq(rig_stat("mpa.crc_errors"), ARRAY_COUNT(flipped_bytes));
    rig_stop();
}

Test(terminate, marker_that_disagrees_with_the_length_places_nothing)
{
    struct startup request = USUAL_STARTUP;

    rig_start("--set mpa.markers=on --set mpa.crc=off");
    request.crc = false;
    struct link link = link_from_peer(request, NULL);
    size_t pointer_at = 512 - link.peer->bytes_out + 3;

    scenario("the pointer's two low bits, which mean nothing");
    peer_queue(link.peer, link_write(&link, 0, link.bytes, 600));
    link.peer->queued[pointer_at] ^= 3;
    link_settle(&link);

    scenario("a pointer that is one word off");
    pointer_at = 1024 - link.peer->bytes_out + 3;
    peer_queue(link.peer, link_write(&link, 0, pattern(600, 1), 600));
    link.peer->queued[pointer_at] ^= 4;
    flush_with_followers(&link);
    expect_terminate(&link, 0x2003, NULL);
    expect_failure(&link);
    link_destroy(&link);
    rig_stop();
}

Test(terminate, ulpdu_shorter_than_its_header_ends_the_stream)
{
    static const size_t lengths[] = {0, 1, TAGGED_HEADER_BYTES, UNTAGGED_HEADER_BYTES - 1};
    uint8_t ulpdu[UNTAGGED_HEADER_BYTES];

    rig_start("");
    FOR_EACH(length, lengths) {
        scenario("%zu bytes", *length);
        struct link link = link_open();
        struct segment send = untagged_message(link.peer, OP_SEND, NULL, 0);

        segment_encode(&send, ulpdu);
        peer_queue_fpdu(link.peer, ulpdu, *length);
        flush_with_followers(&link);
        expect_terminate(&link, 0x1000, NULL);
        expect_failure(&link);
        link_destroy(&link);
    }
    rig_stop();
}

Test(terminate, reply_that_cannot_be_met_is_answered)
{
    rig_start("");
    for (uint16_t cause = 0x2006; cause <= 0x2007; cause++) {
        struct startup reply = USUAL_STARTUP;

        scenario(cause == 0x2006 ? "an ORD beyond the device's IRD" : "no kind of RTR");
        if (cause == 0x2006)
            reply.ord = 1000;
        else
            reply.rtr = 0;
        struct link link = link_dial(NULL);
        link_reply(&link, reply);
        expect_terminate(&link, cause, NULL);
        must(link_expect_event(&link, RDMA_CM_EVENT_CONNECT_ERROR).status < 0);
        link_destroy(&link);
    }
    rig_stop();
}

Test(terminate, write_to_memory_that_was_unmapped_is_refused)
{
    rig_start("");
    struct link link = link_open();
    struct segment faulty = link_write(&link, REGION_BYTES / 2, "lost", 4);

    must(munmap(link.bytes + REGION_BYTES / 2, REGION_BYTES / 2) == 0, "%m");
    peer_send(link.peer, faulty);
    expect_terminate(&link, 0x1100, &faulty);
    link_destroy(&link);
    rig_stop();
}

Test(terminate, local_fault_is_reported_as_catastrophic)
{
    rig_start("");
    struct link link = link_open();
    struct ibv_send_wr work = link_work(&link, IBV_WR_SEND, 10000);

    work.sg_list->lkey = ~link.region->lkey;
    post(link.end, work);
    expect_completion(link.end->send_cq, IBV_WC_LOC_PROT_ERR);
    expect_terminate(&link, 0x0000, NULL);
    expect_failure(&link);
    link_destroy(&link);
    rig_stop();
}

/* The peer refuses a Read. Returns how that completed. */
static enum ibv_wc_status receive_terminate(uint16_t cause, uint8_t flags, uint32_t length)
{
    uint8_t body[200] = {cause >> 8, cause & 0xff, flags, 0, 0, UNTAGGED_HEADER_BYTES + READ_REQUEST_BYTES};
    struct link link = link_open();

    scenario("cause %04x, flags %#x, %u bytes", cause, flags, length);
    post_receive(link.end, 0, region_sge(link.region, 0, RECEIVE_BYTES));
    post(link.end, link_work(&link, IBV_WR_RDMA_READ, PAYLOAD_BYTES));
    peer_expect_read_request(link.peer);
    memcpy(body + 6, link.peer->ulpdu, UNTAGGED_HEADER_BYTES + READ_REQUEST_BYTES);
    peer_queue(link.peer, untagged_message(link.peer, OP_TERMINATE, body, length));
    flush_with_followers(&link);
    peer_expect_close(link.peer); /* and no Terminate in return */
    expect_failure(&link);
    expect_completion(link.end->recv_cq, IBV_WC_WR_FLUSH_ERR);

    enum ibv_wc_status status = next_completion(link.end->send_cq).status;

    must(status != IBV_WC_SUCCESS);
    link_destroy(&link);
    return status;
}

Test(terminate, each_code_is_understood)
{
    static const uint16_t protection[] = {0x0100, 0x0101, 0x0102, 0x0103, 0x0104, 0x0109, 0x01ff};
    static const uint16_t with_ddp_header[] = {0x0205, 0x0206, 0x0207, 0x0208, 0x0209, 0x02ff,
                                               0x1000, 0x1100, 0x1101, 0x1102, 0x1103, 0x1104,
                                               0x1201, 0x1202, 0x1203, 0x1204, 0x1205, 0x1206};
    static const uint16_t bare[] = {0x0000, 0x2001, 0x2002, 0x2003, 0x2004, 0x2005, 0x2006, 0x2007};

    rig_start("");
    FOR_EACH(cause, protection)
        must_eq(receive_terminate(*cause, 0xe0, 6 + UNTAGGED_HEADER_BYTES + READ_REQUEST_BYTES),
                IBV_WC_REM_ACCESS_ERR);
    FOR_EACH(cause, with_ddp_header)
        receive_terminate(*cause, 0xc0, 6 + UNTAGGED_HEADER_BYTES);
    FOR_EACH(cause, bare)
        receive_terminate(*cause, 0, 4);
    must_eq(rig_stat("rdmap.terminates_in"),
            ARRAY_COUNT(protection) + ARRAY_COUNT(with_ddp_header) + ARRAY_COUNT(bare));
    rig_stop();
}

Test(terminate, malformed_terminate_still_ends_the_stream)
{
    rig_start("");
    receive_terminate(0x2102, 0x03, 6 + UNTAGGED_HEADER_BYTES); /* as Soft-iWARP writes it */
    receive_terminate(0xffff, 0xff, 200);
    receive_terminate(0x0100, 0xe0, 4);
    receive_terminate(0, 0, 0);
    must_eq(rig_stat("rdmap.terminates_out"), 0);
    rig_stop();
}
