/* Wrong keys, ranges, rights and opcodes, and what becomes of a queue pair in error. */
#include <errno.h>
#include <string.h>

#include <harness/verbs.h>

#define BYTES 8192

/* A connection with a full source and an empty sink, and a request between them that a test then spoils. */
struct attempt {
    struct pair pair;
    struct ibv_mr *local, *remote;
    struct ibv_sge sge;
    struct ibv_send_wr request;
};

static struct attempt *prepare(enum ibv_wr_opcode opcode, unsigned local_access, unsigned remote_access)
{
    static struct attempt attempt;
    bool atomic = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;

    attempt.pair = pair_connect(NULL);
    attempt.local = region_create(attempt.pair.client->pd, BYTES, local_access);
    attempt.remote = region_create(attempt.pair.server->pd, BYTES, remote_access);
    memset(attempt.local->addr, 'l', BYTES);
    memset(attempt.remote->addr, 'r', BYTES);
    attempt.sge = region_sge(attempt.local, 0, atomic ? 8 : 512);
    attempt.request = work_request(opcode, &attempt.sge, attempt.remote, 0);
    if (atomic)
        attempt.request.wr.atomic.compare_add = 1;
    return &attempt;
}

static void aim(struct attempt *attempt, uint32_t key, uint64_t address)
{
    if (attempt->request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
        attempt->request.wr.atomic.rkey = key;
        attempt->request.wr.atomic.remote_addr = address;
    } else {
        attempt->request.wr.rdma.rkey = key;
        attempt->request.wr.rdma.remote_addr = address;
    }
}

static void expect_refused(struct attempt *attempt, enum ibv_wc_status status)
{
    post(attempt->pair.client, attempt->request);
    expect_completion(attempt->pair.client->send_cq, status);
    expect_cm_event(attempt->pair.client->id->channel, RDMA_CM_EVENT_DISCONNECTED);
    expect_cm_event(attempt->pair.server->id->channel, RDMA_CM_EVENT_DISCONNECTED);
    must(end_state(attempt->pair.client) == IBV_QPS_ERR);
    must(all_bytes_are(attempt->local->addr, BYTES, 'l') && all_bytes_are(attempt->remote->addr, BYTES, 'r'));
}

static void check_remote_faults(enum ibv_wr_opcode opcode, unsigned right)
{
    struct daemon *weftd = daemon_start_loop("");
    struct attempt *attempt;
    int faults = 0;

    for (; faults < 7; faults++) {
        attempt = prepare(opcode, ACCESS_ALL, faults == 0 ? ACCESS_ALL & ~right : ACCESS_ALL);
        uint32_t key = attempt->remote->rkey;
        uint64_t first = (uintptr_t)attempt->remote->addr;
        struct ibv_mr *freed = ibv_reg_mr(attempt->pair.server->pd, attempt->remote->addr, BYTES, ACCESS_ALL);
        const struct {
            uint32_t key;
            uint64_t address;
        } targets[] = {
            {key, first}, /* without the right */
            {key ^ 1, first},
            {freed->rkey, first},
            {attempt->local->rkey, (uintptr_t)attempt->local->addr + 1024}, /* another domain's */
            {key, first - 8},
            {key, first + BYTES - attempt->sge.length + 8},
            {key, UINT64_MAX - 7},
        };

        must(ibv_dereg_mr(freed) == 0);
        aim(attempt, targets[faults].key, targets[faults].address);
        expect_refused(attempt, IBV_WC_REM_ACCESS_ERR);
        expect_async_event(attempt->pair.server->context, IBV_EVENT_QP_ACCESS_ERR);
    }
    must(daemon_stat(weftd, "rdmap.terminates_out") == faults &&
         daemon_stat(weftd, "rdmap.terminates_in") == faults);
}

Test(faults, write_with_a_wrong_remote_key_range_or_right)
{
    check_remote_faults(IBV_WR_RDMA_WRITE, IBV_ACCESS_REMOTE_WRITE);
}

Test(faults, read_with_a_wrong_remote_key_range_or_right)
{
    check_remote_faults(IBV_WR_RDMA_READ, IBV_ACCESS_REMOTE_READ);
}

Test(faults, atomic_with_a_wrong_remote_key_range_or_right)
{
    check_remote_faults(IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_ACCESS_REMOTE_ATOMIC);
}

Test(faults, misaligned_atomic)
{
    daemon_start_loop("");
    struct attempt *attempt = prepare(IBV_WR_ATOMIC_FETCH_AND_ADD, ACCESS_ALL, ACCESS_ALL);

    attempt->request.wr.atomic.remote_addr += 4;
    expect_refused(attempt, IBV_WC_REM_INV_REQ_ERR);
}

Test(faults, wrong_local_key_range_or_right)
{
    static const enum ibv_wr_opcode opcodes[] = {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ,
                                                 IBV_WR_ATOMIC_FETCH_AND_ADD};

    daemon_start_loop("");
    for (size_t i = 0; i < sizeof(opcodes) / sizeof(*opcodes); i++) {
        struct attempt *attempt = prepare(opcodes[i], ACCESS_ALL, ACCESS_ALL);
        attempt->sge.lkey ^= 1;
        expect_refused(attempt, IBV_WC_LOC_PROT_ERR);

        attempt = prepare(opcodes[i], ACCESS_ALL, ACCESS_ALL);
        attempt->sge.addr += BYTES - attempt->sge.length + 1;
        expect_refused(attempt, IBV_WC_LOC_PROT_ERR);

        attempt = prepare(opcodes[i], ACCESS_ALL, ACCESS_ALL);
        attempt->sge =
            region_sge(attempt->remote, 1024, 8); /* another domain's, and short enough to inline */
        expect_refused(attempt, IBV_WC_LOC_PROT_ERR);
    }
    expect_refused(prepare(IBV_WR_RDMA_READ, 0, ACCESS_ALL), IBV_WC_LOC_PROT_ERR);
}

Test(faults, a_receive_that_is_too_short_or_not_writable)
{
    daemon_start_loop("");
    struct attempt *attempt = prepare(IBV_WR_SEND, ACCESS_ALL, ACCESS_ALL);
    post_receive(attempt->pair.server, 0, region_sge(attempt->remote, 0, attempt->sge.length - 1));
    expect_refused(attempt, IBV_WC_REM_INV_REQ_ERR);
    expect_completion(attempt->pair.server->recv_cq, IBV_WC_LOC_LEN_ERR);

    attempt = prepare(IBV_WR_SEND, ACCESS_ALL, 0);
    post_receive(attempt->pair.server, 0, region_sge(attempt->remote, 0, BYTES));
    expect_refused(attempt, IBV_WC_REM_OP_ERR);
    expect_completion(attempt->pair.server->recv_cq, IBV_WC_LOC_PROT_ERR);
}

Test(faults, a_read_sink_needs_only_local_write_and_stays_closed_to_writes)
{
    daemon_start_loop("");
    struct attempt *attempt = prepare(IBV_WR_RDMA_WRITE, ACCESS_ALL, IBV_ACCESS_LOCAL_WRITE);

    transfer(attempt->pair.server, IBV_WR_RDMA_READ, attempt->remote, attempt->local, BYTES);
    must(all_bytes_are(attempt->remote->addr, BYTES, 'l'));
    memset(attempt->remote->addr, 'r', BYTES);
    expect_refused(attempt, IBV_WC_REM_ACCESS_ERR);
}

Test(faults, a_bad_request_stops_the_list_and_keeps_those_before_it)
{
    daemon_start_loop("");
    struct pair pair = pair_connect(NULL);
    struct ibv_send_wr good = work_request(IBV_WR_RDMA_WRITE, NULL, NULL, 0);
    struct ibv_sge sges[64] = {0};
    struct ibv_send_wr wrong[] = {
        {.opcode = IBV_WR_TSO}, {.opcode = 200}, {.opcode = IBV_WR_SEND, .sg_list = sges, .num_sge = 64}};

    for (size_t i = 0; i < sizeof(wrong) / sizeof(*wrong); i++) {
        struct ibv_send_wr *bad = NULL;

        good.next = &wrong[i];
        int error = ibv_post_send(pair.client->qp, &good, &bad);
        must((error == EINVAL || error == EOPNOTSUPP) && bad == &wrong[i], "request %zu gave %d", i, error);
        expect_completion(pair.client->send_cq, IBV_WC_SUCCESS);
    }
    pair_check_traffic(pair);
}

Test(faults, work_posted_in_error_is_flushed_while_the_daemon_sleeps)
{
    static const enum ibv_wr_opcode opcodes[] = {
        IBV_WR_SEND,
        IBV_WR_SEND_WITH_IMM,
        IBV_WR_SEND_WITH_INV,
        IBV_WR_RDMA_WRITE,
        IBV_WR_RDMA_WRITE_WITH_IMM,
        IBV_WR_RDMA_READ,
        IBV_WR_ATOMIC_CMP_AND_SWP,
        IBV_WR_ATOMIC_FETCH_AND_ADD,
        IBV_WR_LOCAL_INV,
    };

    daemon_start_loop("");
    struct end *end = pair_by_hand(NULL).client;
    struct ibv_mr *region = region_create(end->pd, BYTES, ACCESS_ALL);
    struct ibv_sge sge = region_sge(region, 0, 8);

    post(end, work_request(IBV_WR_SEND, &sge, NULL, 0)); /* finds no receive, and so is still unfinished */
    end_move(end, IBV_QPS_ERR);
    must(expect_completion(end->send_cq, IBV_WC_WR_FLUSH_ERR).wr_id == 0);
    for (size_t i = 0; i < sizeof(opcodes) / sizeof(*opcodes); i++) {
        struct ibv_send_wr request = work_request(opcodes[i], &sge, region, 0);

        request.wr_id = i + 1;
        request.send_flags = 0; /* a flush is reported regardless */
        sleep_ms(20);
        must(ibv_req_notify_cq(end->send_cq, 0) == 0);
        post(end, request);
        must(expect_cq_event(end->channel) == end->send_cq);
        must(expect_completion(end->send_cq, IBV_WC_WR_FLUSH_ERR).wr_id == i + 1);
    }
    for (uint64_t i = 0; i < 3; i++) {
        sleep_ms(20);
        must(ibv_req_notify_cq(end->recv_cq, 1) == 0);
        post_receive(end, i, sge);
        must(expect_cq_event(end->channel) == end->recv_cq);
        must(expect_completion(end->recv_cq, IBV_WC_WR_FLUSH_ERR).wr_id == i);
    }
    expect_no_completion(end->send_cq, 20);
}

Test(faults, freeing_in_the_wrong_order_is_refused)
{
    daemon_start_loop("");
    struct pair pair = pair_connect(NULL);
    struct end *end = pair.client;

    region_destroy(region_create(end->pd, BYTES, ACCESS_ALL));
    must(ibv_destroy_cq(end->send_cq) == EBUSY && ibv_destroy_cq(end->recv_cq) == EBUSY);
    must(ibv_destroy_comp_channel(end->channel) == EBUSY && ibv_dealloc_pd(end->pd) == EBUSY);
    pair_check_traffic(pair);
    end_destroy(end);
}
