/* What the daemon holds for many connections, and that it all comes back. */
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "bystander.h"

struct footprint {
    long private_kib, descriptors, mappings, mbufs;
};

static long count(const struct daemon *weftd, const char *script)
{
    return strtol(shell(NULL, "cd /proc/%d && %s", weftd->process->pid, script), NULL, 10);
}

static struct footprint measure(const struct daemon *weftd, const char *when)
{
    struct footprint now = {.mbufs = daemon_stat(weftd, "port.mbufs_in_use")};

    now.private_kib = count(weftd, "awk '/^RssAnon/ {print $2}' status");
    now.mappings = count(weftd, "wc -l < maps");
    now.descriptors = count(weftd, "ls fd | wc -l");
    cr_log_info("%s: %ld KiB private, %ld descriptors, %ld mappings, %ld mbufs", when, now.private_kib,
                now.descriptors, now.mappings, now.mbufs);
    return now;
}

static struct end_options lean_options(struct ibv_context *context)
{
    struct end_options options = END_DEFAULTS;

    options.cap = (struct ibv_qp_cap){2, 2, 1, 1, 0};
    options.pd = ibv_alloc_pd(context);
    options.cq = ibv_create_cq(context, 16, NULL, NULL, 0);
    return options;
}

/* Every id is on one of two channels, so the client too needs no descriptor for each. */
struct switchboard {
    struct end_options options;
    struct rdma_cm_id *listener;
    struct rdma_event_channel *dialling;
    struct sockaddr *address;
};

static struct switchboard switchboard_open(void)
{
    struct switchboard board = {.listener = cm_listen("127.0.0.1", 0),
                                .dialling = rdma_create_event_channel()};

    board.options = lean_options(board.listener->verbs);
    board.address = socket_address("127.0.0.1", cm_port(board.listener));
    return board;
}

static void give_qp(const struct switchboard *board, struct rdma_cm_id *id)
{
    struct ibv_qp_init_attr attributes = {.send_cq = board->options.cq,
                                          .recv_cq = board->options.cq,
                                          .cap = board->options.cap,
                                          .qp_type = IBV_QPT_RC};

    must(rdma_create_qp(id, board->options.pd, &attributes) == 0, "%m");
}

static void exchange_message(const struct switchboard *board, struct rdma_cm_id *const ids[2])
{
    post_receive(&(struct end){.qp = ids[1]->qp}, 0, (struct ibv_sge){0});
    post(&(struct end){.qp = ids[0]->qp}, work_request(IBV_WR_SEND, NULL, NULL, 0));
    expect_completion(board->options.cq, IBV_WC_SUCCESS);
    expect_completion(board->options.cq, IBV_WC_SUCCESS);
}

static void connect_ids(const struct switchboard *board, struct rdma_cm_id *ids[2])
{
    must(rdma_create_id(board->dialling, &ids[0], NULL, RDMA_PS_TCP) == 0, "%m");
    must(rdma_resolve_addr(ids[0], NULL, board->address, 10000) == 0, "%m");
    expect_cm_event(board->dialling, RDMA_CM_EVENT_ADDR_RESOLVED);
    must(rdma_resolve_route(ids[0], 10000) == 0, "%m");
    expect_cm_event(board->dialling, RDMA_CM_EVENT_ROUTE_RESOLVED);
    give_qp(board, ids[0]);
    must(rdma_connect(ids[0], NULL) == 0, "%m");
    ids[1] = expect_cm_event(board->listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST).id;
    give_qp(board, ids[1]);
    must(rdma_accept(ids[1], NULL) == 0, "%m");
    expect_cm_event(board->listener->channel, RDMA_CM_EVENT_ESTABLISHED);
    expect_cm_event(board->dialling, RDMA_CM_EVENT_ESTABLISHED);
    exchange_message(board, ids);
}

static void connect_and_close(void *connections)
{
    struct switchboard board = switchboard_open();
    struct rdma_cm_id *ids[2];

    for (unsigned i = 0; i < *(unsigned *)connections; i++) {
        connect_ids(&board, ids);
        must(rdma_disconnect(ids[i % 2]) == 0);
        for (int end = 0; end < 2; end++) {
            expect_cm_event(ids[end]->channel, RDMA_CM_EVENT_DISCONNECTED);
            rdma_destroy_qp(ids[end]);
            must(rdma_destroy_id(ids[end]) == 0);
        }
    }
}

static void churn(const struct daemon *weftd, unsigned kills, unsigned connections)
{
    atomic_bool *started = shared_memory(sizeof(*started));

    for (unsigned i = 0; i < kills; i++) {
        *started = false;
        struct process *victim = spawn_function(BESIDE(weftd), busy_client, started);

        eventually(*started);
        usleep(draw_below(8000));
        must(process_end(victim, SIGKILL) == 128 + SIGKILL, "%s", process_report(victim));
    }
    process_wait_ok(
        spawn_function((struct launch){.daemon = weftd, .limit_s = 1500}, connect_and_close, &connections));
    daemon_await_status(weftd, "clients", 0);
    eventually(daemon_stat(weftd, "device.streams") == 0);
    eventually(daemon_stat(weftd, "tcp.connections") == 0);
}

static void check_all_comes_back(unsigned kills, unsigned connections)
{
    enum {
        SLACK_KIB = 1024
    };
    struct daemon *weftd = daemon_start_loop("");

    /* Pools keep the pages that they have once touched, so the mark is set after a first use. */
    churn(weftd, 30, 500);
    struct footprint before = measure(weftd, "before");
    churn(weftd, kills, connections);
    struct footprint after = measure(weftd, "after");
    must(after.descriptors <= before.descriptors + 1, "%ld, from %ld", after.descriptors, before.descriptors);
    must(after.mappings <= before.mappings + 4, "%ld, from %ld", after.mappings, before.mappings);
    must(after.mbufs == before.mbufs, "%ld, from %ld", after.mbufs, before.mbufs);
    must(after.private_kib <= before.private_kib + SLACK_KIB, "%ld, from %ld", after.private_kib,
         before.private_kib);
    daemon_stop(weftd);
}

Test(footprint, comes_back_after_killed_clients_and_connections)
{
    check_all_comes_back(60, 3000);
}

Test(soak, a_thousand_killed_clients_and_a_hundred_thousand_connections)
{
    harness_allow_s(1800);
    check_all_comes_back(1000, 100000);
}

/* Both ends of each are in this daemon, which so holds twice as many. */
static void check_idle_connections(long pairs)
{
    struct daemon *weftd = daemon_start_loop("");
    struct switchboard board = switchboard_open();
    struct rdma_cm_id *first[2];
    struct rdma_cm_id *ids[2];

    for (int i = 0; i < 256; i++)
        connect_ids(&board, first);
    struct footprint before = measure(weftd, "before");
    for (long i = 0; i < pairs; i++) {
        if (i % 8192 == 8191) /* one listener has only so many ports to be called from */
            board.address = socket_address("127.0.0.1", cm_port(board.listener = cm_listen("127.0.0.1", 0)));
        connect_ids(&board, ids);
    }
    struct footprint after = measure(weftd, text("with %ld more connections", 2 * pairs));
    must(daemon_status(weftd, "connections") == 2 * (pairs + 256));
    must(after.private_kib - before.private_kib <= 4 * 2 * pairs, "%ld KiB",
         after.private_kib - before.private_kib);
    must(after.descriptors - before.descriptors < 32, "%ld more", after.descriptors - before.descriptors);
    must(after.mappings - before.mappings < 32 + pairs / 256, "%ld more", after.mappings - before.mappings);
    exchange_message(&board, first);
    exchange_message(&board, ids);
    daemon_stop(weftd);
}

Test(footprint, of_4096_idle_connections)
{
    check_idle_connections(2048);
}

Test(soak, footprint_of_65536_idle_connections)
{
    harness_allow_s(900);
    check_idle_connections(32768);
}
