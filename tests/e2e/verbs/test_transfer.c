/* Send, Write and Read when all is well. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include <harness/verbs.h>

static const enum ibv_wr_opcode movers[] = {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ};

static void check_one_size(struct pair pair, const struct ibv_mr *local, const struct ibv_mr *remote,
                           enum ibv_wr_opcode opcode, size_t length)
{
    enum {
        MARGIN = 67
    }; /* odd, so that nothing is aligned */
    uint8_t *source = (opcode == IBV_WR_RDMA_READ ? remote : local)->addr;
    uint8_t *sink = (opcode == IBV_WR_RDMA_READ ? local : remote)->addr;
    struct ibv_sge sge = region_sge(local, MARGIN, length);

    pattern_fill(source + MARGIN, length, length + opcode);
    memset(sink, 0, MARGIN + length + MARGIN);
    if (opcode == IBV_WR_SEND)
        post_receive(pair.server, 0, region_sge(remote, MARGIN, length + MARGIN));
    perform(pair.client, work_request(opcode, &sge, remote, MARGIN));
    if (opcode == IBV_WR_SEND)
        must(expect_completion(pair.server->recv_cq, IBV_WC_SUCCESS).byte_len == length);
    pattern_check(sink + MARGIN, length, length + opcode);
    must(all_bytes_are(sink, MARGIN, 0) && all_bytes_are(sink + MARGIN + length, MARGIN, 0), "%zu bytes",
         length);
}

static void check_sizes(const char *flags, const char *move_pages)
{
    enum {
        LARGEST = 1 << 21
    };

    setenv("WEFT_MOVE_PAGES", move_pages, 1);
    struct daemon *weftd = daemon_start_loop(flags);
    struct pair pair = pair_connect(NULL);
    struct ibv_mr *local = region_create(pair.client->pd, LARGEST + 4096, ACCESS_ALL);
    struct ibv_mr *remote = region_create(pair.server->pd, LARGEST + 4096, ACCESS_ALL);

    for (size_t length = 1; length <= LARGEST; length += length < 1600 ? 1 : length / 3)
        for (size_t i = 0; i < sizeof(movers) / sizeof(*movers); i++)
            check_one_size(pair, local, remote, movers[i], length);
    must(daemon_status(weftd, *move_pages == '1' ? "placed_indirect_bytes" : "placed_direct_bytes") == 0);
    daemon_stop(weftd);
}

Test(transfer, every_size)
{
    check_sizes("", "1");
}

Test(transfer, every_size_with_markers)
{
    check_sizes("--mtu 1500 --set mpa.markers=on", "1");
}

Test(transfer, every_size_indirectly_with_markers)
{
    check_sizes("--mtu 9000 --set mpa.markers=on", "0");
}

Test(transfer, every_size_without_crc)
{
    check_sizes("--mtu 1500 --set mpa.crc=off", "1");
}

Test(soak, a_message_of_two_gibibytes)
{
    const size_t length = (size_t)2 << 30;

    daemon_start_loop("");
    struct pair pair = pair_connect(NULL);
    struct ibv_mr *local = region_create(pair.client->pd, length, ACCESS_ALL);
    struct ibv_mr *remote = region_create(pair.server->pd, length, ACCESS_ALL);

    pattern_fill(local->addr, length, 1);
    post_receive(pair.server, 0, region_sge(remote, 0, length));
    transfer(pair.client, IBV_WR_SEND, local, NULL, length);
    must(expect_completion(pair.server->recv_cq, IBV_WC_SUCCESS).byte_len == length);
    memset(local->addr, 0, length);
    transfer(pair.client, IBV_WR_RDMA_READ, local, remote, length);
    pattern_check(local->addr, length, 1);
}

Test(transfer, empty_messages_need_no_key)
{
    struct ibv_sge empty = {0};
    struct ibv_sge *lists[] = {NULL, &empty};

    daemon_start_loop("");
    struct pair pair = pair_connect(NULL);
    struct ibv_mr *buffer = region_create(pair.server->pd, 4096, ACCESS_ALL);
    for (uint64_t list = 0; list < 2; list++) {
        post_receive(pair.server, list, region_sge(buffer, 0, list * 4096));
        for (size_t i = 0; i < sizeof(movers) / sizeof(*movers); i++)
            perform(pair.client, work_request(movers[i], lists[list], NULL, 0));
        struct ibv_wc received = expect_completion(pair.server->recv_cq, IBV_WC_SUCCESS);
        must(received.wr_id == list && received.byte_len == 0 && received.opcode == IBV_WC_RECV);
        expect_no_completion(pair.server->recv_cq, 0);
    }
}

Test(transfer, inline_data_is_taken_at_posting)
{
    struct end_options options = END_DEFAULTS;
    uint8_t bytes[4096];

    options.cap.max_inline_data = 256;
    daemon_start_loop("");
    struct pair pair = pair_connect(&options);
    struct ibv_mr *buffer = region_create(pair.server->pd, sizeof(bytes), ACCESS_ALL);
    struct ibv_sge sge = {.addr = (uintptr_t)bytes, .length = pair.client->options.cap.max_inline_data};
    struct ibv_send_wr send = work_request(IBV_WR_SEND, &sge, NULL, 0);

    send.send_flags |= IBV_SEND_INLINE;
    pattern_fill(bytes, sge.length, 1);
    post(pair.client, send);
    memset(bytes, 0, sizeof(bytes));
    post_receive(pair.server, 0, region_sge(buffer, 0, sizeof(bytes)));
    must(expect_completion(pair.server->recv_cq, IBV_WC_SUCCESS).byte_len == sge.length);
    pattern_check(buffer->addr, sge.length, 1);

    struct ibv_send_wr *bad = NULL;
    sge.length++;
    must(ibv_post_send(pair.client->qp, &send, &bad) == EINVAL && bad == &send);
}

/* Uneven pieces in falling order of address, with gaps. Returns their total length. */
static size_t scatter(struct ibv_sge *sges, int count, const struct ibv_mr *region, unsigned step)
{
    size_t total = 0;

    for (int i = 0; i < count; i++) {
        sges[i] = region_sge(region, (size_t)(count - 1 - i) * 8192 + i, 1 + (size_t)i * i * step % 8000);
        total += sges[i].length;
    }
    return total;
}

static void expect_gathered(const struct ibv_sge *sges, int count, const uint8_t *wanted, size_t length)
{
    for (int i = 0; i < count && length > 0; i++) {
        size_t piece = sges[i].length < length ? sges[i].length : length;

        must(memcmp((void *)(uintptr_t)sges[i].addr, wanted, piece) == 0, "SGE %d", i);
        wanted += piece;
        length -= piece;
    }
}

Test(transfer, as_many_uneven_sges_as_the_device_allows)
{
    struct end_options options = END_DEFAULTS;
    struct ibv_device_attr device;
    struct ibv_sge sges[64];
    struct ibv_sge receive_sges[64];

    daemon_start_loop("--mtu 1500");
    must(ibv_query_device(device_open(), &device) == 0);
    int count = device.max_sge;
    must(count >= 16 && count <= 64 && device.max_sge_rd == count);
    options.cap.max_send_sge = options.cap.max_recv_sge = count;
    struct pair pair = pair_connect(&options);
    struct ibv_mr *local = region_create(pair.client->pd, (size_t)count * 8192, ACCESS_ALL);
    struct ibv_mr *flat = region_create(pair.server->pd, local->length, ACCESS_ALL);
    struct ibv_mr *received = region_create(pair.server->pd, local->length, ACCESS_ALL);
    size_t length = scatter(sges, count, local, 13);
    struct ibv_send_wr request = work_request(IBV_WR_RDMA_WRITE, sges, flat, 0);

    request.num_sge = count;
    pattern_fill(local->addr, local->length, 1);
    perform(pair.client, request);
    expect_gathered(sges, count, flat->addr, length);

    pattern_fill(flat->addr, length, 2);
    request.opcode = IBV_WR_RDMA_READ;
    perform(pair.client, request);
    expect_gathered(sges, count, flat->addr, length);

    struct ibv_recv_wr receive = {.sg_list = receive_sges, .num_sge = count};
    struct ibv_recv_wr *bad;
    must(scatter(receive_sges, count, received, 14) >= length);
    must(ibv_post_recv(pair.server->qp, &receive, &bad) == 0);
    request.opcode = IBV_WR_SEND;
    perform(pair.client, request);
    must(expect_completion(pair.server->recv_cq, IBV_WC_SUCCESS).byte_len == length);
    expect_gathered(receive_sges, count, flat->addr, length);
}

Test(transfer, unsignalled_work_is_retired_by_a_later_completion)
{
    daemon_start_loop("");
    struct pair pair = pair_connect(NULL);
    uint32_t depth = pair.client->options.cap.max_send_wr;
    struct ibv_send_wr write = work_request(IBV_WR_RDMA_WRITE, NULL, NULL, 0);
    struct ibv_send_wr *bad;

    for (int round = 0; round < 4; round++) {
        for (write.wr_id = 1; write.wr_id <= depth; write.wr_id++) {
            write.send_flags = write.wr_id == depth ? IBV_SEND_SIGNALED : 0;
            post(pair.client, write);
        }
        must(ibv_post_send(pair.client->qp, &write, &bad) == ENOMEM);
        must(expect_completion(pair.client->send_cq, IBV_WC_SUCCESS).wr_id == depth);
    }
    expect_no_completion(pair.client->send_cq, 20);
}

Test(transfer, a_fenced_write_carries_what_the_read_before_it_fetched)
{
    daemon_start_loop("");
    struct pair pair = pair_connect(NULL);
    struct ibv_mr *local = region_create(pair.client->pd, 1 << 20, ACCESS_ALL);
    struct ibv_mr *first = region_create(pair.server->pd, 1 << 20, ACCESS_ALL);
    struct ibv_mr *second = region_create(pair.server->pd, 1 << 20, ACCESS_ALL);

    for (size_t length = 8; length <= 1 << 20; length *= 2) {
        struct ibv_sge sge = region_sge(local, 0, length);
        struct ibv_send_wr write = work_request(IBV_WR_RDMA_WRITE, &sge, second, 0);

        write.send_flags |= IBV_SEND_FENCE;
        pattern_fill(first->addr, length, length);
        post(pair.client, work_request(IBV_WR_RDMA_READ, &sge, first, 0));
        must(perform(pair.client, write).opcode == IBV_WC_RDMA_READ);
        must(expect_completion(pair.client->send_cq, IBV_WC_SUCCESS).opcode == IBV_WC_RDMA_WRITE);
        pattern_check(second->addr, length, length);
    }
}

Test(transfer, only_a_solicited_send_wakes_a_queue_armed_for_one)
{
    struct ibv_send_wr send = work_request(IBV_WR_SEND, NULL, NULL, 0);

    daemon_start_loop("");
    struct pair pair = pair_connect(NULL);
    post_receive(pair.server, 1, (struct ibv_sge){0});
    post_receive(pair.server, 2, (struct ibv_sge){0});
    must(ibv_req_notify_cq(pair.server->recv_cq, 1) == 0);
    perform(pair.client, send);
    must(!readable_within(pair.server->channel->fd, 100));
    send.send_flags |= IBV_SEND_SOLICITED;
    perform(pair.client, send);
    must(expect_cq_event(pair.server->channel) == pair.server->recv_cq);
}

static void check_immediate(struct pair pair, enum ibv_wr_opcode opcode, size_t length)
{
    struct ibv_mr *local = region_create(pair.client->pd, length + 1, ACCESS_ALL);
    struct ibv_mr *remote = region_create(pair.server->pd, length + 1, ACCESS_ALL);
    struct ibv_sge sge = region_sge(local, 0, length);
    struct ibv_send_wr request = work_request(opcode, &sge, remote, 0);
    bool is_send = opcode == IBV_WR_SEND_WITH_IMM;

    request.imm_data = htobe32(0x01020304 + length);
    pattern_fill(local->addr, length, 1);
    post_receive(pair.server, 7, region_sge(remote, 0, is_send ? length : 0));
    must(perform(pair.client, request).opcode == (is_send ? IBV_WC_SEND : IBV_WC_RDMA_WRITE));
    struct ibv_wc received = expect_completion(pair.server->recv_cq, IBV_WC_SUCCESS);
    must(received.opcode == (is_send ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM) && received.wr_id == 7);
    must((received.wc_flags & IBV_WC_WITH_IMM) != 0 && received.imm_data == request.imm_data);
    must(received.byte_len == length, "%u, not %zu", received.byte_len, length);
    pattern_check(remote->addr, length, 1);
}

Test(transfer, immediate_data)
{
    static const size_t lengths[] = {100000, 0, 1};

    daemon_start_loop("");
    struct pair by_cm = pair_connect(NULL);
    struct pair by_hand = pair_by_hand(NULL);
    for (size_t i = 0; i < sizeof(lengths) / sizeof(*lengths); i++) {
        check_immediate(by_cm, IBV_WR_RDMA_WRITE_WITH_IMM, lengths[i]);
        check_immediate(by_hand, IBV_WR_RDMA_WRITE_WITH_IMM, lengths[i]);
        check_immediate(by_hand, IBV_WR_SEND_WITH_IMM, lengths[i]);
    }
    /* iWARP has no such message, and a peer found by rdma_cm need not be Weft. */
    struct ibv_send_wr send = work_request(IBV_WR_SEND_WITH_IMM, NULL, NULL, 0);
    struct ibv_send_wr *bad;
    must(ibv_post_send(by_cm.client->qp, &send, &bad) != 0 ||
         next_completion(by_cm.client->send_cq).status != IBV_WC_SUCCESS);
}

Test(transfer, atomics_return_the_old_value)
{
    daemon_start_loop("");
    struct pair pair = pair_connect(NULL);
    struct ibv_mr *local = region_create(pair.client->pd, 4096, IBV_ACCESS_LOCAL_WRITE);
    struct ibv_sge sge = region_sge(local, 0, 8);
    const uint64_t *old = local->addr;
    uint64_t on_stack[512] = {0};
    struct ibv_mr *targets[] = {region_create(pair.server->pd, 4096, ACCESS_ALL),
                                ibv_reg_mr(pair.server->pd, on_stack, sizeof(on_stack), ACCESS_ALL)};

    for (int i = 0; i < 2; i++) {
        uint64_t *word = (uint64_t *)targets[i]->addr + 1;
        struct ibv_send_wr request = work_request(IBV_WR_ATOMIC_FETCH_AND_ADD, &sge, targets[i], 8);

        *word = UINT32_MAX;
        request.wr.atomic.compare_add = 2;
        must(perform(pair.client, request).opcode == IBV_WC_FETCH_ADD);
        must(*old == UINT32_MAX && *word == UINT64_C(0x100000001));

        request.opcode = IBV_WR_ATOMIC_CMP_AND_SWP;
        request.wr.atomic.swap = UINT64_C(0x0102030405060708);
        must(perform(pair.client, request).opcode == IBV_WC_COMP_SWAP);
        must(*old == UINT64_C(0x100000001) && *word == *old);

        request.wr.atomic.compare_add = *word;
        perform(pair.client, request);
        must(*old == UINT64_C(0x100000001) && *word == request.wr.atomic.swap && word[-1] == 0 &&
             word[1] == 0);
    }
}
