/* Work requests that are wrong end in the right error, touch no memory, and flush what follows. */
#include "fixture.h"

static void expect_far_untouched(void)
{
    for (size_t i = 0; i < far.memory.length; i++)
        REQUIRE(world, far.memory.bytes[i] == 0, "byte %zu was written", i);
}

static void expect_failure(const struct send *send, enum ibv_wc_status status)
{
    qp_post_send(&near.qp, send);
    endpoint_post(&near, &far, IBV_WR_RDMA_WRITE, 8);
    expect_completion(&near, status);
    expect_completion(&near, IBV_WC_WR_FLUSH_ERR);
    cr_assert_eq(near.qp.state->state, IBV_QPS_ERR);
    settle();
    expect_far_untouched();
    expect_others_unharmed();
}

static uint32_t register_again(struct endpoint *endpoint, uint32_t access)
{
    return client_register(endpoint->client, &endpoint->memory,
                           (struct abi_range){0, endpoint->memory.length}, (struct abi_range){0},
                           ENDPOINT_IOVA, access);
}

static uint32_t key_of_another_domain(struct endpoint *endpoint)
{
    endpoint->client->pd = CLIENT_CALL(endpoint->client, .op = ABI_PD_ALLOC).handle;
    return register_again(endpoint, ACCESS_ALL);
}

static uint32_t deregistered_key(struct endpoint *endpoint)
{
    uint32_t key = register_again(endpoint, ACCESS_ALL);

    CLIENT_CALL(endpoint->client, .op = ABI_MR_DEREGISTER, .handle = key);
    register_again(endpoint, ACCESS_ALL);
    return key;
}

#define WORK_TEST(name) STORY(work, name, set_up(), tear_down())

/* Eight bytes of sound work, spoilt by the statements that follow the status. */
#define SPOILT(name, opcode, status, ...)                                                                    \
    WORK_TEST(name)                                                                                          \
    {                                                                                                        \
        struct send send = endpoint_work(&near, &far, IBV_WR_##opcode, 8);                                   \
        __VA_ARGS__;                                                                                         \
        expect_failure(&send, IBV_WC_##status);                                                              \
    }

SPOILT(unknown_opcode, SEND, LOC_QP_OP_ERR, send.header.opcode = 200)
SPOILT(too_many_sges, SEND, LOC_QP_OP_ERR, send.header.count = ABI_SGE_MAX + 1)
SPOILT(too_much_inline_data, SEND, LOC_LEN_ERR, send.header.flags |= IBV_SEND_INLINE,
       send.header.count = ABI_INLINE_BYTES_MAX + 1)
SPOILT(unsignalled_work_still_reports_its_error, SEND, LOC_PROT_ERR, send.header.flags = 0,
       send.body.sges[0].key = 0)
SPOILT(local_key_of_another_domain, RDMA_WRITE, LOC_PROT_ERR,
       send.body.sges[0].key = key_of_another_domain(&near))
SPOILT(local_key_deregistered, RDMA_WRITE, LOC_PROT_ERR, send.body.sges[0].key = deregistered_key(&near))
SPOILT(source_starts_before_its_region, RDMA_WRITE, LOC_PROT_ERR, send.body.sges[0].address--)
SPOILT(source_ends_after_its_region, RDMA_WRITE, LOC_PROT_ERR,
       send.body.sges[0].address += near.memory.length - 7)
SPOILT(source_wraps, RDMA_WRITE, LOC_PROT_ERR, send.body.sges[0].address = UINT64_MAX - 3)
SPOILT(sink_is_read_only, RDMA_READ, LOC_PROT_ERR, send.body.sges[0].key = register_again(&near, 0))
SPOILT(remote_key_of_another_domain, RDMA_WRITE, REM_ACCESS_ERR,
       send.header.remote_key = key_of_another_domain(&far))
SPOILT(remote_key_deregistered, RDMA_WRITE, REM_ACCESS_ERR, send.header.remote_key = deregistered_key(&far))
SPOILT(target_ends_after_its_region, RDMA_WRITE, REM_ACCESS_ERR,
       send.header.remote_address += far.memory.length - 7)
SPOILT(target_wraps, RDMA_WRITE, REM_ACCESS_ERR, send.header.remote_address = UINT64_MAX - 3)
SPOILT(write_without_the_right, RDMA_WRITE, REM_ACCESS_ERR,
       send.header.remote_key = register_again(&far, ACCESS_ALL & ~IBV_ACCESS_REMOTE_WRITE))
SPOILT(read_without_the_right, RDMA_READ, REM_ACCESS_ERR,
       send.header.remote_key = register_again(&far, ACCESS_ALL & ~IBV_ACCESS_REMOTE_READ))
SPOILT(atomic_without_the_right, ATOMIC_FETCH_AND_ADD, REM_ACCESS_ERR, send.body.atomic.compare_add = 1,
       send.header.remote_key = register_again(&far, ACCESS_ALL & ~IBV_ACCESS_REMOTE_ATOMIC))
SPOILT(misaligned_atomic, ATOMIC_FETCH_AND_ADD, REM_INV_REQ_ERR, send.body.atomic.compare_add = 1,
       send.header.remote_address += 4)
SPOILT(send_longer_than_its_receive, SEND, REM_INV_REQ_ERR, endpoint_post_receive(&far, 7))
SPOILT(target_has_a_new_owner, RDMA_WRITE, REM_ACCESS_ERR,
       CLIENT_CALL(far.client, .op = ABI_MR_REVOKE, .handle = far.key,
                   .range = {(uintptr_t)far.memory.bytes, CLIENT_PAGE_BYTES}))

WORK_TEST(a_key_of_another_client_is_useless)
{
    struct send send = endpoint_work(&near, &far, IBV_WR_RDMA_WRITE, 8);
    struct endpoint neighbour;

    endpoint_open(&neighbour, nodes[0], (struct endpoint_params){0});
    send.body.sges[0].key = neighbour.key;
    expect_failure(&send, IBV_WC_LOC_PROT_ERR);
    endpoint_close(&neighbour);
}

WORK_TEST(a_receive_with_too_many_sges_fails_at_both_ends)
{
    struct abi_sge sges[ABI_SGE_MAX] = {endpoint_sge(&far, 0, 8)};

    qp_post_receive(&far.qp, 0, sges, UINT32_MAX);
    endpoint_post(&near, &far, IBV_WR_SEND, 8);
    cr_assert_neq(cq_await(&far.cq).status, IBV_WC_SUCCESS);
    cr_assert_neq(cq_await(&near.cq).status, IBV_WC_SUCCESS);
    expect_far_untouched();
}

/* By hand, the queue pair's own retry counts would apply instead. */
static void set_up_with_rdma_cm(void)
{
    struct node_params params = node_default_params();

    set_up_with(&params, (struct endpoint_params){0});

    struct ip_endpoint server = {nodes[1]->station.address_v4, 7000};
    client_listen(far.client, &server);
    endpoint_dial(&near, &server);

    uint32_t id =
        client_await_event(far.client, far.client->cm_channel, RDMA_CM_EVENT_CONNECT_REQUEST).handle;
    CLIENT_CALL(far.client, .op = ABI_ID_ACCEPT, .handle = id, .connect.qp = far.qp.handle);
    client_await_event(near.client, near.client->cm_channel, RDMA_CM_EVENT_ESTABLISHED);
}

STORY(work, a_send_that_never_finds_a_receive_fails_after_the_wait, set_up_with_rdma_cm(), tear_down())
{
    endpoint_post(&near, &far, IBV_WR_SEND, 8);
    world_run(world, nodes[1]->params.config.receive_wait_ns - NS_PER_MS);
    cr_assert_not(cq_ready(&near.cq));
    cr_assert_neq(cq_await(&near.cq).status, IBV_WC_SUCCESS);
    cr_assert_eq(far.qp.state->state, IBV_QPS_ERR);
}

WORK_TEST(paused_memory_is_left_alone_until_the_last_resume)
{
    CLIENT_CALL(far.client, .op = ABI_MEMORY_PAUSE);
    CLIENT_CALL(far.client, .op = ABI_MEMORY_PAUSE);
    endpoint_post(&near, &far, IBV_WR_RDMA_WRITE, 5000);
    CLIENT_CALL(far.client, .op = ABI_MEMORY_RESUME);
    settle();
    expect_far_untouched();
    CLIENT_CALL(far.client, .op = ABI_MEMORY_RESUME);
    expect_completion(&near, IBV_WC_SUCCESS);
    cr_assert_eq(memcmp(near.memory.bytes, far.memory.bytes, 5000), 0);
}

WORK_TEST(nothing_is_placed_once_deregistration_returns)
{
    endpoint_post(&near, &far, IBV_WR_RDMA_WRITE, near.memory.length);
    WORLD_AWAIT(world, node_stats(nodes[1]).counters.placed_direct_bytes > 0, NS_PER_S);
    CLIENT_CALL(far.client, .op = ABI_MR_DEREGISTER, .handle = far.key);
    memset(far.memory.bytes, 0, far.memory.length);
    expect_completion(&near, IBV_WC_REM_ACCESS_ERR);
    expect_far_untouched();
}
