/* Connection set-up and teardown through rdma_cm. */
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include <harness/verbs.h>

static struct end *request_connection(uint16_t port)
{
    struct end *client = end_resolve("127.0.0.1", port, NULL);

    must(rdma_connect(client->id, end_parameters(client)) == 0, "%m");
    return client;
}

static struct end *next_request(struct rdma_cm_id *listener)
{
    return end_for_request(expect_cm_event(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST).id, NULL);
}

static void expect_established(struct pair pair)
{
    expect_cm_event(pair.client->id->channel, RDMA_CM_EVENT_ESTABLISHED);
    expect_cm_event(pair.server->id->channel, RDMA_CM_EVENT_ESTABLISHED);
}

Test(connect, refused_without_a_listener_and_accepted_the_moment_there_is_one)
{
    struct daemon *weftd = daemon_start_loop("");
    uint16_t port = unused_port();
    struct end *early = request_connection(port);

    expect_cm_event(early->id->channel, RDMA_CM_EVENT_REJECTED);
    struct pair pair = {.client = end_resolve("127.0.0.1", port, NULL)};
    struct rdma_cm_id *listener = cm_listen("127.0.0.1", port);
    must(rdma_connect(pair.client->id, end_parameters(pair.client)) == 0);
    pair.server = end_accept(listener, NULL);
    expect_cm_event(pair.client->id->channel, RDMA_CM_EVENT_ESTABLISHED);
    pair_check_traffic(pair);
    daemon_stop(weftd);
}

Test(connect, a_server_that_listens_again_late_is_waited_for_by_those_connected_to_it)
{
    daemon_start_loop("");
    uint16_t port = unused_port();

    for (int round = 0; round < 3; round++) {
        struct end *client = round == 0 ? NULL : request_connection(port);

        sleep_ms(50);
        struct rdma_cm_id *listener = cm_listen("127.0.0.1", port);
        client = client != NULL ? client : request_connection(port);
        end_accept(listener, NULL);
        expect_cm_event(client->id->channel, RDMA_CM_EVENT_ESTABLISHED);
        cm_destroy_id(listener);
    }
    expect_cm_event(request_connection(port)->id->channel, RDMA_CM_EVENT_REJECTED);
}

Test(connect, accept_after_twenty_seconds)
{
    daemon_start_loop("");
    struct rdma_cm_id *listener = cm_listen("127.0.0.1", 0);
    struct pair pair = {.client = request_connection(cm_port(listener))};

    pair.server = next_request(listener);
    must(!readable_within(pair.client->id->channel->fd, 20000));
    must(rdma_accept(pair.server->id, end_parameters(pair.server)) == 0, "%m");
    expect_established(pair);
    pair_check_traffic(pair);
}

Test(connect, accept_past_the_limit_fails_and_leaks_nothing)
{
    struct daemon *weftd = daemon_start_loop("--set mpa.startup_timeout=1s");
    struct rdma_cm_id *listener = cm_listen("127.0.0.1", 0);
    struct end *client = request_connection(cm_port(listener));
    struct end *server = next_request(listener);

    struct rdma_cm_event failure = next_cm_event(client->id->channel);
    must(failure.event == RDMA_CM_EVENT_UNREACHABLE || failure.event == RDMA_CM_EVENT_REJECTED, "%s",
         rdma_event_str(failure.event));
    must(failure.status < 0);
    must(!readable_within(client->id->channel->fd, 300));
    must(rdma_accept(server->id, end_parameters(server)) != 0);

    end_destroy(client);
    end_destroy(server);
    cm_destroy_id(listener);
    eventually(daemon_stat(weftd, "device.streams") == 0);
    must(daemon_status(weftd, "qps") == 0);
}

static struct rdma_conn_param *with_private_data(const struct end *end, uint8_t length, uint64_t seed)
{
    static uint8_t bytes[UINT8_MAX];
    struct rdma_conn_param *parameters = end_parameters(end);

    pattern_fill(bytes, length, seed);
    parameters->private_data = bytes;
    parameters->private_data_len = length;
    return parameters;
}

static struct rdma_cm_id *expect_private_data(struct rdma_cm_id *id, enum rdma_cm_event_type type,
                                              uint8_t length, uint64_t seed)
{
    struct rdma_cm_event event = expect_cm_event(id->channel, type);

    must(event.param.conn.private_data_len == length, "%u, not %u", event.param.conn.private_data_len,
         length);
    pattern_check(event.param.conn.private_data, length, seed);
    return event.id;
}

static struct pair request_with_private_data(struct rdma_cm_id *listener, uint8_t length)
{
    struct end *client = end_resolve("127.0.0.1", cm_port(listener), NULL);

    must(rdma_connect(client->id, with_private_data(client, length, 1)) == 0, "%m");
    return (struct pair){
        client,
        end_for_request(expect_private_data(listener, RDMA_CM_EVENT_CONNECT_REQUEST, length, 1), NULL)};
}

static void check_private_data(const char *flags)
{
    static const uint8_t lengths[] = {0, 1, 56, 196, 255};

    daemon_start_loop(flags);
    struct rdma_cm_id *listener = cm_listen("127.0.0.1", 0);
    for (size_t i = 0; i < sizeof(lengths); i++) {
        struct pair pair = request_with_private_data(listener, lengths[i]);

        must(rdma_accept(pair.server->id, with_private_data(pair.server, lengths[i], 2)) == 0, "%m");
        expect_private_data(pair.client->id, RDMA_CM_EVENT_ESTABLISHED, lengths[i], 2);

        pair = request_with_private_data(listener, lengths[i]);
        must(rdma_reject(pair.server->id, with_private_data(pair.server, lengths[i], 3)->private_data,
                         lengths[i]) == 0,
             "%m");
        expect_private_data(pair.client->id, RDMA_CM_EVENT_REJECTED, lengths[i], 3);
    }
}

Test(connect, private_data_arrives_exactly)
{
    check_private_data("");
}

Test(connect, private_data_arrives_exactly_in_revision_1)
{
    check_private_data("--set mpa.revision=1");
}

Test(connect, reads_beyond_the_agreed_depth_queue)
{
    enum {
        READS = 64,
        BYTES = 30000
    };
    struct end_options client_options = END_DEFAULTS;
    struct end_options server_options = END_DEFAULTS;

    client_options.ord = 0;
    server_options.ird = 0;
    daemon_start_loop("");
    struct rdma_cm_id *listener = cm_listen("127.0.0.1", 0);
    struct pair pair = {.client = end_resolve("127.0.0.1", cm_port(listener), &client_options)};
    must(rdma_connect(pair.client->id, end_parameters(pair.client)) == 0);
    struct rdma_cm_event request = expect_cm_event(listener->channel, RDMA_CM_EVENT_CONNECT_REQUEST);
    cr_assert_eq(request.param.conn.initiator_depth, 16);
    cr_assert_eq(request.param.conn.responder_resources, 0);
    pair.server = end_for_request(request.id, &server_options);
    must(rdma_accept(pair.server->id, end_parameters(pair.server)) == 0);
    expect_established(pair);

    /* A seventeenth Read at once would draw a Terminate. */
    struct ibv_mr *source = region_create(pair.client->pd, (size_t)READS * BYTES, ACCESS_ALL);
    struct ibv_mr *sink = region_create(pair.server->pd, source->length, ACCESS_ALL);
    pattern_fill(source->addr, source->length, 1);
    for (size_t i = 0; i < READS; i++) {
        struct ibv_sge sge = region_sge(sink, i * BYTES, BYTES);

        post(pair.server, work_request(IBV_WR_RDMA_READ, &sge, source, i * BYTES));
    }
    for (int i = 0; i < READS; i++)
        expect_completion(pair.server->send_cq, IBV_WC_SUCCESS);
    pattern_check(sink->addr, sink->length, 1);
}

Test(connect, with_no_read_depth_writes_work_and_reads_fail)
{
    struct end_options options = END_DEFAULTS;

    options.ird = options.ord = 0;
    options.cap.max_recv_wr = 0;
    daemon_start_loop("");
    struct pair pair = pair_connect(&options);
    struct ibv_mr *local = region_create(pair.client->pd, 4096, ACCESS_ALL);
    struct ibv_mr *remote = region_create(pair.server->pd, 4096, ACCESS_ALL);

    pattern_fill(local->addr, 4096, 1);
    transfer(pair.client, IBV_WR_RDMA_WRITE, local, remote, 4096);
    pattern_check(remote->addr, 4096, 1);

    struct ibv_sge sge = region_sge(local, 0, 4096);
    struct ibv_send_wr read = work_request(IBV_WR_RDMA_READ, &sge, remote, 0);
    struct ibv_send_wr *bad;
    must(ibv_post_send(pair.client->qp, &read, &bad) != 0 ||
         next_completion(pair.client->send_cq).status != IBV_WC_SUCCESS);
}

/* Revision 1 agrees no depths, so the reader cannot know. */
Test(connect, a_read_of_an_end_with_no_read_depth_draws_a_terminate)
{
    struct end_options no_reads = END_DEFAULTS;

    no_reads.ird = no_reads.ord = 0;
    no_reads.cap.max_recv_wr = 0;
    struct daemon *weftd = daemon_start_loop("--set mpa.revision=1");
    struct pair pair = pair_connect_with(NULL, &no_reads);
    struct ibv_sge sge = region_sge(region_create(pair.client->pd, 4096, ACCESS_ALL), 0, 4096);

    post(pair.client,
         work_request(IBV_WR_RDMA_READ, &sge, region_create(pair.server->pd, 4096, ACCESS_ALL), 0));
    expect_completion(pair.client->send_cq, IBV_WC_REM_INV_REQ_ERR);
    must(daemon_stat(weftd, "rdmap.terminates_out") == 1);
}

Test(connect, binding_to_an_own_address_finds_the_device)
{
    static const char *const addresses[] = {"127.0.0.1", "::1", "10.77.0.1"};

    daemon_use(daemon_start_memif("").server);
    for (size_t i = 0; i < sizeof(addresses) / sizeof(*addresses); i++) {
        struct rdma_cm_id *listener = cm_listen(addresses[i], 0);

        must(listener->verbs != NULL, "%s", addresses[i]);
        cr_assert_str_eq(ibv_get_device_name(listener->verbs->device), "weft0");
        struct pair pair = {.client = end_resolve(addresses[i], cm_port(listener), NULL)};
        must(rdma_connect(pair.client->id, end_parameters(pair.client)) == 0);
        pair.server = end_accept(listener, NULL);
        expect_cm_event(pair.client->id->channel, RDMA_CM_EVENT_ESTABLISHED);
        pair_check_traffic(pair);
    }
    must(rdma_bind_addr(cm_create_id(), socket_address("10.77.0.2", 0)) != 0);
}

static void check_server_sends_first(const char *flags)
{
    daemon_start_loop(flags);
    struct pair pair = pair_connect(NULL);

    pair_check_traffic((struct pair){.client = pair.server, .server = pair.client});
}

Test(connect, the_accepting_side_may_send_first)
{
    check_server_sends_first("");
}

Test(connect, the_accepting_side_may_send_first_in_revision_1)
{
    check_server_sends_first("--set mpa.revision=1");
}

Test(connect, disconnect_reaches_both_ends_once_and_flushes)
{
    struct daemon *weftd = daemon_start_loop("");
    struct pair pair = pair_connect(NULL);
    struct end *ends[] = {pair.client, pair.server};

    post_receive(pair.client, 0, (struct ibv_sge){0});
    post_receive(pair.server, 0, (struct ibv_sge){0});
    must(rdma_disconnect(pair.client->id) == 0);
    for (int i = 0; i < 2; i++) {
        expect_cm_event(ends[i]->id->channel, RDMA_CM_EVENT_DISCONNECTED);
        expect_completion(ends[i]->recv_cq, IBV_WC_WR_FLUSH_ERR);
        must(rdma_disconnect(ends[i]->id) == 0);
        must(!readable_within(ends[i]->id->channel->fd, 100));
    }
    daemon_await_status(weftd, "connections", 0);
}

static void connect_and_wait(void *port)
{
    end_connect("127.0.0.1", *(uint16_t *)port, NULL);
    pause();
}

Test(connect, a_killed_peer_ends_each_request_once_in_order)
{
    enum {
        EACH = 64
    };
    struct daemon *weftd = daemon_start_loop("--set rdma.receive_wait=60s");
    uint16_t port = unused_port();
    struct rdma_cm_id *listener = cm_listen("127.0.0.1", port);
    struct process *peer = spawn_function(BESIDE(weftd), connect_and_wait, &port);
    struct end *end = end_accept(listener, NULL);
    struct ibv_sge sge = region_sge(region_create(end->pd, 4096, ACCESS_ALL), 0, 4096);
    struct ibv_send_wr send = work_request(IBV_WR_SEND, &sge, NULL, 0);

    for (send.wr_id = 0; send.wr_id < EACH; send.wr_id++) {
        post_receive(end, send.wr_id, sge);
        post(end, send);
    }
    process_end(peer, SIGKILL);
    for (uint64_t i = 0; i < EACH; i++) {
        must(expect_completion(end->recv_cq, IBV_WC_WR_FLUSH_ERR).wr_id == i);
        must(readable_within(end->id->channel->fd, 0));
        struct ibv_wc sent = next_completion(end->send_cq);
        must(sent.wr_id == i && sent.status != IBV_WC_SUCCESS);
    }
    expect_cm_event(end->id->channel, RDMA_CM_EVENT_DISCONNECTED);
    must(!readable_within(end->id->channel->fd, 100));
    expect_no_completion(end->send_cq, 0);
    expect_no_completion(end->recv_cq, 0);
    daemon_await_status(weftd, "clients", 1);
    daemon_await_status(weftd, "qps", 1);
}
