/* The daemon dies, or is of another version. */
#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "bystander.h"
#include "raw.h"

enum {
    BYTES = 1 << 20,
    POSTED = 8
};

static void *wait_for_cq_event(void *argument)
{
    struct end *end = argument;
    struct ibv_cq *cq;
    void *context;

    if (ibv_get_cq_event(end->channel, &cq, &context) == 0)
        ibv_ack_cq_events(cq, 1);
    return NULL;
}

static void *wait_for_cm_event(void *argument)
{
    struct rdma_cm_id *id = argument;
    struct rdma_cm_event *event;

    if (rdma_get_cm_event(id->channel, &event) == 0)
        rdma_ack_cm_event(event);
    return NULL;
}

static void expect_flushed(struct ibv_cq *cq)
{
    for (uint64_t i = 0; i < POSTED; i++)
        must(expect_completion(cq, IBV_WC_WR_FLUSH_ERR).wr_id == i);
    expect_no_completion(cq, 0);
}

static void post_unanswered_work(struct end *end, const struct ibv_mr *region)
{
    struct ibv_sge sge = region_sge(region, 0, BYTES);
    struct ibv_send_wr send = work_request(IBV_WR_SEND, &sge, NULL, 0);

    for (send.wr_id = 0; send.wr_id < POSTED; send.wr_id++) {
        post_receive(end, send.wr_id, sge);
        post(end, send);
    }
}

static void check_death(void (*end_daemon)(struct daemon *weftd))
{
    struct daemon *weftd = daemon_start_loop("--set rdma.receive_wait=60s");
    struct end *end = pair_by_hand(NULL).client;
    struct rdma_cm_id *listener = cm_listen("127.0.0.1", 0);
    struct ibv_mr *region = region_create(end->pd, BYTES, ACCESS_ALL);
    pthread_t waiters[2];

    pattern_fill(region->addr, BYTES, 1);
    post_unanswered_work(end, region);
    must(ibv_req_notify_cq(end->send_cq, 0) == 0);
    must(pthread_create(&waiters[0], NULL, wait_for_cq_event, end) == 0);
    must(pthread_create(&waiters[1], NULL, wait_for_cm_event, listener) == 0);
    sleep_ms(50);

    end_daemon(weftd);
    must(readable_within(end->context->async_fd, 1000));
    expect_async_event(end->context, IBV_EVENT_DEVICE_FATAL);
    for (int i = 0; i < 2; i++)
        eventually(pthread_tryjoin_np(waiters[i], NULL) == 0, "waiter %d", i);
    expect_flushed(end->send_cq);
    expect_flushed(end->recv_cq);
    must(ibv_alloc_pd(end->context) == NULL);

    void *bytes = region->addr;
    pattern_check(bytes, BYTES, 1);
    must(ibv_dereg_mr(region) == 0);
    pattern_check(bytes, BYTES, 1);
    end_destroy(end);
    cm_destroy_id(listener);
    daemon_restart(weftd);
    bystander_finish(bystander_start(weftd));
}

Test(failure, a_killed_daemon_leaves_errors_and_intact_memory)
{
    check_death(daemon_kill);
}

Test(failure, a_stopped_daemon_leaves_errors_and_intact_memory)
{
    check_death(daemon_stop);
}

Test(failure, a_client_that_only_polls_learns_within_a_second)
{
    struct daemon *weftd = daemon_start_loop("--idle poll --set rdma.receive_wait=60s");
    struct end *end = pair_connect(NULL).client;

    post_unanswered_work(end, region_create(end->pd, BYTES, ACCESS_ALL));
    daemon_kill(weftd);
    uint64_t killed_ms = now_ms();
    expect_flushed(end->send_cq);
    must(now_ms() - killed_ms < 1000, "it took %lu ms", now_ms() - killed_ms);
}

static void open_device(void *unused)
{
    (void)unused;
    device_open();
}

Test(failure, a_client_names_both_versions)
{
    struct daemon newer = {.socket = scratch_path("newer.sock")};
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int listener = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    uint32_t shorter_reply[] = {ABI_VERSION + 41, EPROTONOSUPPORT};
    struct abi_request request;

    snprintf(address.sun_path, sizeof(address.sun_path), "%s", newer.socket);
    must(bind(listener, (struct sockaddr *)&address, sizeof(address)) == 0 && listen(listener, 1) == 0);
    struct process *client = spawn_function(BESIDE(&newer), open_device, NULL);
    must(readable_within(listener, PATIENCE_S * 1000));
    int link = accept(listener, NULL, NULL);
    must(abi_receive(link, &request, sizeof(request), NULL) == 0);
    must(abi_send(link, shorter_reply, sizeof(shorter_reply), NULL) == 0);
    must(process_wait(client) != 0);
    process_await_output(client,
                         text("ABI version %u but the daemon speaks %u", ABI_VERSION, ABI_VERSION + 41));
}
