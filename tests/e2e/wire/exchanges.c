/* One exchange for each RDMAP message in each direction, checked on the wire and in memory. */
#include "rig.h"

#include <string.h>

#define OFFSET      3 /* into the region, so that nothing is aligned */
#define GUARD_BYTES 16

static const uint8_t immediate[8] = {0xa1, 0xb2, 0xc3, 0xd4};
static uint8_t received[REGION_BYTES];
static uint64_t seed;

static bool invalidates(enum opcode opcode)
{
    return opcode == OP_SEND_INVALIDATE || opcode == OP_SEND_SOLICITED_INVALIDATE;
}

static bool solicits(enum opcode opcode)
{
    return opcode == OP_SEND_SOLICITED || opcode == OP_SEND_SOLICITED_INVALIDATE ||
           opcode == OP_IMMEDIATE_SOLICITED;
}

static const uint8_t *prepare_placement(struct link *link, uint32_t length)
{
    memset(link->bytes, 0, OFFSET + length + GUARD_BYTES);
    return pattern(length, ++seed);
}

static void check_placement(struct link *link, size_t offset, uint32_t length)
{
    pattern_check(link->bytes + offset, length, seed);
    must(all_bytes_are(link->bytes, offset, 0) &&
         all_bytes_are(link->bytes + offset + length, GUARD_BYTES, 0));
}

void peer_writes(struct link *link, uint32_t length)
{
    peer_send(link->peer, link_write(link, OFFSET, prepare_placement(link, length), length));
    link_settle(link);
    check_placement(link, OFFSET, length);
}

void peer_reads(struct link *link, uint32_t length)
{
    struct read_request request = {PEER_STAG, PEER_TO, length, link->region->rkey,
                                   (uintptr_t)link->bytes + OFFSET};

    pattern_fill(link->bytes + OFFSET, length, ++seed);
    peer_send(link->peer, read_request_message(link->peer, request));

    struct segment response = peer_expect(link->peer, OP_READ_RESPONSE, received, length);

    must(response.stag == PEER_STAG && response.to == PEER_TO && response.length == length);
    pattern_check(received, length, seed);
}

/* A peer may invalidate only an STag that belongs to its stream alone. */
static struct ibv_mw *bind_window(struct link *link, uint32_t *rkey)
{
    struct ibv_mw *window = ibv_alloc_mw(link->end->pd, IBV_MW_TYPE_2);
    struct ibv_send_wr bind = work_request(IBV_WR_BIND_MW, NULL, NULL, 0);

    must(window != NULL, "%m");
    bind.bind_mw.mw = window;
    bind.bind_mw.rkey = *rkey = ibv_inc_rkey(window->rkey);
    bind.bind_mw.bind_info =
        (struct ibv_mw_bind_info){link->region, (uintptr_t)link->bytes, 64, IBV_ACCESS_REMOTE_WRITE};
    perform(link->end, bind);
    return window;
}

/* Delivers a message that consumes a receive. Only a solicited one may wake the channel. */
static struct ibv_wc deliver(struct link *link, struct segment message, uint32_t receive_bytes)
{
    post_receive(link->end, seed, region_sge(link->region, OFFSET, receive_bytes));
    must(ibv_req_notify_cq(link->end->recv_cq, true) == 0);
    peer_send(link->peer, message);

    struct ibv_wc completion = expect_completion(link->end->recv_cq, IBV_WC_SUCCESS);

    must_eq(completion.wr_id, seed);
    if (solicits(message.opcode))
        expect_cq_event(link->end->channel);
    must(!readable_within(link->end->channel->fd, 0), "opcode %d raised an event", message.opcode);
    return completion;
}

void peer_sends(struct link *link, enum opcode opcode, uint32_t length)
{
    struct segment send = untagged_message(link->peer, opcode, prepare_placement(link, length), length);
    struct ibv_mw *window = invalidates(opcode) ? bind_window(link, &send.stag) : NULL;
    struct ibv_wc completion = deliver(link, send, length);

    must(completion.opcode == IBV_WC_RECV && completion.byte_len == length);
    must_eq(completion.wc_flags, window != NULL ? IBV_WC_WITH_INV : 0);
    check_placement(link, OFFSET, length);
    if (window != NULL) {
        must_eq(completion.invalidated_rkey, send.stag);
        must(ibv_dealloc_mw(window) == 0);
    }
}

void peer_writes_with_immediate(struct link *link, enum opcode opcode, uint32_t length)
{
    peer_send(link->peer, link_write(link, OFFSET, prepare_placement(link, length), length));

    struct ibv_wc completion =
        deliver(link, untagged_message(link->peer, opcode, immediate, sizeof(immediate)), 0);

    must(completion.opcode == IBV_WC_RECV_RDMA_WITH_IMM && completion.wc_flags == IBV_WC_WITH_IMM);
    must(memcmp(&completion.imm_data, immediate, sizeof(completion.imm_data)) == 0);
    must_eq(completion.byte_len, length);
    check_placement(link, OFFSET, length);
}

uint64_t peer_does_atomic(struct link *link, uint64_t original, struct atomic_request request)
{
    volatile uint64_t *target = (uint64_t *)link->region->addr + 1;

    *target = original;
    request.id = 0xf0000000 + ++seed;
    request.stag = link->region->rkey;
    request.to = (uintptr_t)target;
    peer_send(link->peer, atomic_request_message(link->peer, request));
    must_eq(peer_expect_atomic_response(link->peer, request.id), original);
    return *target;
}

/* Posts work that carries a new pattern, and returns the message in which that reached the peer. */
static struct segment carry(struct link *link, struct ibv_send_wr work, enum opcode opcode)
{
    uint32_t length = work.sg_list->length;

    pattern_fill(link->bytes, length, ++seed);
    post(link->end, work);

    struct segment message = peer_expect(link->peer, opcode, received, length);

    must_eq(message.length, length);
    must(!message.tagged || length == 0 || (message.stag == PEER_STAG && message.to == PEER_TO));
    pattern_check(received, length, seed);
    return message;
}

static void expect_success(struct link *link, enum ibv_wc_opcode opcode)
{
    must_eq(expect_completion(link->end->send_cq, IBV_WC_SUCCESS).opcode, opcode);
}

void weft_writes(struct link *link, uint32_t length)
{
    carry(link, link_work(link, IBV_WR_RDMA_WRITE, length), OP_WRITE);
    expect_success(link, IBV_WC_RDMA_WRITE);
}

void weft_reads(struct link *link, uint32_t length)
{
    const uint8_t *payload = prepare_placement(link, length);

    post(link->end, link_work(link, IBV_WR_RDMA_READ, length));

    struct read_request request = peer_expect_read_request(link->peer);

    must_eq(request.length, length);
    must(length == 0 || (request.source_stag == PEER_STAG && request.source_to == PEER_TO));
    peer_send(link->peer,
              tagged_message(OP_READ_RESPONSE, request.sink_stag, request.sink_to, payload, length));
    expect_success(link, IBV_WC_RDMA_READ);
    check_placement(link, 0, length);
}

void weft_sends(struct link *link, enum opcode opcode, uint32_t length)
{
    struct ibv_send_wr work =
        link_work(link, invalidates(opcode) ? IBV_WR_SEND_WITH_INV : IBV_WR_SEND, length);

    work.invalidate_rkey = PEER_STAG;
    work.send_flags |= solicits(opcode) ? IBV_SEND_SOLICITED : 0;
    must_eq(carry(link, work, opcode).stag, invalidates(opcode) ? PEER_STAG : 0);
    expect_success(link, IBV_WC_SEND);
}

void weft_writes_with_immediate(struct link *link, enum opcode opcode, uint32_t length)
{
    struct ibv_send_wr work = link_work(link, IBV_WR_RDMA_WRITE_WITH_IMM, length);

    memcpy(&work.imm_data, immediate, sizeof(work.imm_data));
    work.send_flags |= solicits(opcode) ? IBV_SEND_SOLICITED : 0;
    carry(link, work, OP_WRITE);
    must_eq(peer_expect(link->peer, opcode, received, sizeof(immediate)).length, sizeof(immediate));
    must(memcmp(received, immediate, sizeof(immediate)) == 0);
    expect_success(link, IBV_WC_RDMA_WRITE);
}

void weft_does_atomic(struct link *link, enum atomic_operation operation)
{
    const uint64_t operand = 0x0102030405060708, swap = 0x1112131415161718, original = 0x2122232425262728;
    bool adds = operation == ATOMIC_FETCH_ADD;
    struct ibv_send_wr work =
        link_work(link, adds ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP, 8);

    work.wr.atomic.compare_add = operand;
    work.wr.atomic.swap = swap;
    post(link->end, work);

    struct atomic_request request = peer_expect_atomic_request(link->peer);

    must(request.operation == operation && request.stag == PEER_STAG && request.to == PEER_TO);
    must_eq(request.data, adds ? operand : swap);
    must_eq(request.data_mask, adds ? 0 : UINT64_MAX);
    must_eq(request.compare, adds ? 0 : operand);
    must_eq(request.compare_mask, UINT64_MAX);
    peer_send(link->peer, atomic_response_message(link->peer, request.id, original));
    expect_success(link, adds ? IBV_WC_FETCH_ADD : IBV_WC_COMP_SWAP);
    must_eq(*(uint64_t *)link->region->addr, original);
}

void exchange_data(struct link *link, uint32_t length)
{
    peer_writes(link, length);
    peer_reads(link, length);
    peer_sends(link, OP_SEND, length);
    weft_writes(link, length);
    weft_reads(link, length);
    weft_sends(link, OP_SEND, length);
}

void exchange_every_opcode(struct link *link, uint32_t length)
{
    exchange_data(link, length);
    for (enum opcode opcode = OP_SEND_INVALIDATE; opcode <= OP_SEND_SOLICITED_INVALIDATE; opcode++) {
        peer_sends(link, opcode, length);
        weft_sends(link, opcode, length);
    }
    for (enum opcode opcode = OP_IMMEDIATE; opcode <= OP_IMMEDIATE_SOLICITED; opcode++) {
        peer_writes_with_immediate(link, opcode, length);
        weft_writes_with_immediate(link, opcode, length);
    }
    must_eq(peer_does_atomic(link, 40, (struct atomic_request){.data = 2, .compare_mask = UINT64_MAX}), 42);
    weft_does_atomic(link, ATOMIC_FETCH_ADD);
    weft_does_atomic(link, ATOMIC_COMPARE_SWAP);
}
