/* What one user may hold. */
#include "fixture.h"

#define LIMIT 6U

static void set_up_limit(size_t offset, uint64_t limit)
{
    struct node_params params = node_default_params();

    memcpy((char *)&params.config.limits + offset, &limit, sizeof(limit));
    set_up_with(&params, (struct endpoint_params){0});
}

#define SET_UP_LIMIT(name, limit) set_up_limit(offsetof(struct rnic_limits, name), limit)

/*
 * The user holds so many already. Freeing one makes room for one, and another user has a limit of their own.
 */
static void expect_limit(struct abi_request create, enum abi_op destroy, uint32_t held)
{
    uint32_t handle = 0;

    for (; held < LIMIT; held++)
        handle = client_call(near.client, create).handle;
    cr_assert_eq(client_try(near.client, create, -1, NULL), ENOMEM);
    expect_others_unharmed();
    CLIENT_CALL(near.client, .op = destroy, .handle = handle);
    cr_assert_eq(client_try(near.client, create, -1, NULL), 0);
    cr_assert_eq(client_try(near.client, create, -1, NULL), ENOMEM);
}

static struct abi_request page_registration(void)
{
    return (struct abi_request){
        .op = ABI_MR_REGISTER,
        .mr = {.pd = near.client->pd, .range = {(uintptr_t)near.memory.bytes, CLIENT_PAGE_BYTES}}};
}

#define LIMIT_TEST(name) STORY(limits, name, (void)0, tear_down())

LIMIT_TEST(domains)
{
    SET_UP_LIMIT(pds, LIMIT);
    expect_limit((struct abi_request){.op = ABI_PD_ALLOC}, ABI_PD_FREE, 1);
}

LIMIT_TEST(channels)
{
    SET_UP_LIMIT(channels, LIMIT);
    expect_limit((struct abi_request){.op = ABI_CHANNEL_CREATE, .channel = ABI_CHANNEL_CM},
                 ABI_CHANNEL_DESTROY, 3);
}

LIMIT_TEST(completion_queues)
{
    struct cq cq;

    SET_UP_LIMIT(cqs, LIMIT);
    expect_limit(cq_request(&cq, near.client, 1), ABI_CQ_DESTROY, 1);
}

LIMIT_TEST(shared_receive_queues)
{
    struct srq srq;

    SET_UP_LIMIT(srqs, LIMIT);
    expect_limit(srq_request(&srq, near.client, 1), ABI_SRQ_DESTROY, 0);
}

LIMIT_TEST(queue_pairs)
{
    struct qp qp;

    SET_UP_LIMIT(qps, LIMIT);
    expect_limit(qp_request(&qp, near.client, &(struct qp_shape){1, 1, 0, &near.cq, &near.cq, NULL}),
                 ABI_QP_DESTROY, 1);
}

LIMIT_TEST(regions)
{
    SET_UP_LIMIT(mrs, LIMIT);
    expect_limit(page_registration(), ABI_MR_DEREGISTER, 1);
}

LIMIT_TEST(windows)
{
    SET_UP_LIMIT(mrs, LIMIT);
    expect_limit((struct abi_request){.op = ABI_MW_ALLOC, .mw = {near.client->pd, IBV_MW_TYPE_2}},
                 ABI_MW_FREE, 1);
}

LIMIT_TEST(registered_bytes)
{
    SET_UP_LIMIT(registered_bytes, (64 << 10) + LIMIT * CLIENT_PAGE_BYTES);
    expect_limit(page_registration(), ABI_MR_DEREGISTER, 0);
}

LIMIT_TEST(connections)
{
    SET_UP_LIMIT(connections, LIMIT);
    expect_limit((struct abi_request){.op = ABI_ID_CREATE, .id_channel = near.client->cm_channel},
                 ABI_ID_DESTROY, 0);
}

LIMIT_TEST(clients)
{
    struct client *client = NULL;

    SET_UP_LIMIT(clients, 1);
    cr_assert_eq(client_try_open(nodes[0], 0, &client), ENOMEM);
    expect_others_unharmed();
    client_leave(near.client);
    client_close(client_open(nodes[0], 0));
}

LIMIT_TEST(a_users_processes_share_one_limit_and_give_it_back_when_they_die)
{
    SET_UP_LIMIT(pds, 2);
    struct client *sibling = client_open(nodes[0], 0);

    cr_assert_eq(CLIENT_TRY(near.client, .op = ABI_PD_ALLOC), ENOMEM);
    client_close(sibling);
    cr_assert_eq(CLIENT_TRY(near.client, .op = ABI_PD_ALLOC), 0);
}
