/* Queue pairs that share a core take turns. */
#include "fixture.h"

#define BULK_BYTES (16U << 20)

static struct endpoint second[2];

/* On one device, where no window or wire holds a queue pair back. */
static void set_up_rivals(void)
{
    struct node_params params = node_default_params();
    struct endpoint_params bulky = {.memory_bytes = BULK_BYTES};

    set_up_with(&params, bulky);
    endpoint_close(&far);
    endpoint_open(&far, nodes[0], bulky);
    endpoint_open(&second[0], nodes[0], bulky);
    endpoint_open(&second[1], nodes[0], bulky);
    endpoints_connect(&near, &far);
    endpoints_connect(&second[0], &second[1]);
    settle();
}

static void tear_down_rivals(void)
{
    endpoint_close(&second[0]);
    endpoint_close(&second[1]);
    tear_down();
}

static uint64_t placed_bytes(void)
{
    return node_stats(nodes[0]).counters.placed_direct_bytes;
}

static void expect_small_write_to_overtake(enum ibv_wr_opcode bulk)
{
    endpoint_post(&near, &far, bulk, BULK_BYTES);
    WORLD_AWAIT(world, placed_bytes() > BULK_BYTES / 4, NS_PER_S);

    uint64_t before = placed_bytes();
    endpoint_post(&second[0], &second[1], IBV_WR_RDMA_WRITE, 8);
    expect_completion(&second[0], IBV_WC_SUCCESS);
    cr_assert_lt(placed_bytes() - before, 1 << 20);
}

#define FAIRNESS_TEST(name) STORY(fairness, name, set_up_rivals(), tear_down_rivals())

FAIRNESS_TEST(a_small_write_does_not_wait_for_a_large_one)
{
    expect_small_write_to_overtake(IBV_WR_RDMA_WRITE);
}

FAIRNESS_TEST(a_small_write_does_not_wait_for_a_large_read_response)
{
    expect_small_write_to_overtake(IBV_WR_RDMA_READ);
}

FAIRNESS_TEST(two_large_writes_advance_together)
{
    endpoint_post(&near, &far, IBV_WR_RDMA_WRITE, BULK_BYTES);
    endpoint_post(&second[0], &second[1], IBV_WR_RDMA_WRITE, BULK_BYTES);
    WORLD_AWAIT(world, cq_ready(&near.cq) || cq_ready(&second[0].cq), NS_PER_S);
    cr_assert_gt(placed_bytes(), BULK_BYTES * 1.8);
}

FAIRNESS_TEST(a_client_gains_nothing_by_having_many_queue_pairs)
{
    struct qp qps[32];
    struct send write = endpoint_work(&near, &near, IBV_WR_RDMA_WRITE, BULK_BYTES);

    for (size_t i = 0; i < ARRAY_COUNT(qps); i++) {
        qp_open(&qps[i], near.client, &(struct qp_shape){1, 1, 0, &near.cq, &near.cq, NULL});
        qp_connect_by_hand(&qps[i], &nodes[0]->station.address_v4, qps[i].number, 1);
    }
    settle();
    for (size_t i = 0; i < ARRAY_COUNT(qps); i++)
        qp_post_send(&qps[i], &write);
    endpoint_post(&second[0], &second[1], IBV_WR_RDMA_WRITE, BULK_BYTES);
    expect_completion(&second[0], IBV_WC_SUCCESS);
    cr_assert_lt(placed_bytes(), BULK_BYTES * 2.5);
}

FAIRNESS_TEST(sends_that_wait_for_receives_hold_up_no_one_else)
{
    for (int i = 0; i < 4; i++)
        endpoint_post(&near, &far, IBV_WR_SEND, BULK_BYTES);
    settle();
    endpoints_check_transfer(&second[0], &second[1]);
    cr_assert_not(cq_ready(&near.cq));
}
