/* Connections between the scripted peer and a queue pair. */
#include "rig.h"

#include <sys/socket.h>

static void add_region(struct link *link)
{
    link->region = region_create(link->end->pd, REGION_BYTES, ACCESS_ALL | IBV_ACCESS_MW_BIND);
    link->bytes = link->region->addr;
}

struct rdma_cm_event link_expect_event(struct link *link, enum rdma_cm_event_type type)
{
    return expect_cm_event(link->end->id->channel, type);
}

struct link link_request(struct peer *peer, struct startup request, const struct end_options *options)
{
    struct link link = {.peer = peer};

    peer_queue_startup(peer, false, &request);
    peer_flush(peer);
    link.event = expect_cm_event(rig.listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
    link.end = end_for_request(link.event.id, options);
    add_region(&link);
    return link;
}

void link_accept(struct link *link, struct startup request)
{
    must(rdma_accept(link->end->id, end_parameters(link->end)) == 0, "%m");
    link->weft_frame = peer_read_startup(link->peer, true);
    must(!link->weft_frame.reject);
    must_eq(link->weft_frame.enhanced, request.enhanced);
    must_eq(link->weft_frame.peer_to_peer, request.peer_to_peer);
    peer_agree(link->peer, &request, &link->weft_frame);
}

void link_send_rtr(struct link *link, enum rtr kind)
{
    must(link->weft_frame.rtr & kind, "the Reply offers RTR kinds %#x, without %#x", link->weft_frame.rtr,
         kind);
    if (kind == RTR_READ)
        link_settle(link);
    else if (kind == RTR_WRITE)
        peer_send(link->peer, tagged_message(OP_WRITE, PEER_STAG, PEER_TO, NULL, 0));
    else
        peer_send(link->peer, untagged_message(link->peer, OP_SEND, NULL, 0));
}

struct link link_from_peer(struct startup request, const struct end_options *options)
{
    struct link link = link_request(peer_dial(), request, options);

    link_accept(&link, request);
    if (request.peer_to_peer)
        link_send_rtr(&link, request.rtr);
    link_expect_event(&link, RDMA_CM_EVENT_ESTABLISHED);
    return link;
}

void link_answer(struct link *link)
{
    link->peer = peer_answer();
    link->weft_frame = peer_read_startup(link->peer, false);
}

struct link link_dial(const struct end_options *options)
{
    struct link link = {.end = end_resolve(PEER_ADDRESS, PEER_PORT, options)};

    add_region(&link);
    must(rdma_connect(link.end->id, end_parameters(link.end)) == 0, "%m");
    link_answer(&link);
    return link;
}

void link_reply(struct link *link, struct startup reply)
{
    peer_queue_startup(link->peer, true, &reply);
    peer_flush(link->peer);
    peer_agree(link->peer, &reply, &link->weft_frame);
}

void link_expect_rtr(struct link *link, enum rtr kind)
{
    /* Some adapters give STag 0 a meaning of their own. */
    if (kind == RTR_READ) {
        struct read_request request = peer_expect_read_request(link->peer);

        must(request.length == 0 && request.sink_stag != 0 && request.source_stag != 0);
        peer_send(link->peer, tagged_message(OP_READ_RESPONSE, request.sink_stag, request.sink_to, NULL, 0));
    } else if (kind == RTR_WRITE) {
        must(peer_expect(link->peer, OP_WRITE, NULL, 0).stag != 0);
    } else {
        peer_expect(link->peer, OP_SEND, NULL, 0);
    }
}

struct link link_from_weft(struct startup reply, const struct end_options *options)
{
    struct link link = link_dial(options);

    link_reply(&link, reply);
    if (reply.peer_to_peer)
        link_expect_rtr(&link, reply.rtr);
    link.event = link_expect_event(&link, RDMA_CM_EVENT_ESTABLISHED);
    return link;
}

struct link link_open(void)
{
    return link_from_peer(USUAL_STARTUP, NULL);
}

void link_close(struct link *link)
{
    must(shutdown(link->peer->fd, SHUT_WR) == 0, "%m");
    link_expect_event(link, RDMA_CM_EVENT_DISCONNECTED);
    peer_expect_fin(link->peer);
    link_destroy(link);
}

void link_destroy(struct link *link)
{
    if (link->peer != NULL)
        peer_destroy(link->peer);
    region_destroy(link->region);
    end_destroy(link->end);
}

struct segment link_write(const struct link *link, size_t offset, const void *payload, uint32_t length)
{
    return tagged_message(OP_WRITE, link->region->rkey, (uintptr_t)link->bytes + offset, payload, length);
}

struct ibv_send_wr link_work(const struct link *link, enum ibv_wr_opcode opcode, uint32_t length)
{
    static const struct ibv_mr peer_memory = {.rkey = PEER_STAG};
    static struct ibv_sge sge;

    sge = region_sge(link->region, 0, length);
    return work_request(opcode, &sge, &peer_memory, PEER_TO);
}

void link_settle(struct link *link)
{
    peer_send(link->peer, read_request_message(link->peer, (struct read_request){.sink_stag = PEER_STAG}));
    must_eq(peer_expect(link->peer, OP_READ_RESPONSE, NULL, 0).stag, PEER_STAG);
}

const uint8_t *pattern(size_t length, uint64_t seed)
{
    static uint8_t bytes[REGION_BYTES];

    pattern_fill(bytes, length, seed);
    return bytes;
}
