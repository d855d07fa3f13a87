/* The three handshakes of abi/queues.h, with the client's step at each point of the core's way to sleep. */
#include "fixture.h"

#define SWEEP_NS      (150 * NS_PER_US)
#define SWEEP_STEP_NS 250U

static void set_up_lingering(bool shared_receives)
{
    struct node_params params = node_default_params();

    params.idle_turns = 20;
    params.core_count = 2;
    set_up_with(&params, (struct endpoint_params){.shared_receives = shared_receives});
    endpoints_connect(&near, &far);
    settle();
}

/* No timer of TCP's may stand in for the wake-up. */
static void expect_prompt_success(struct endpoint *endpoint)
{
    WORLD_AWAIT(world, cq_ready(&endpoint->cq), 100 * NS_PER_US);
    expect_completion(endpoint, IBV_WC_SUCCESS);
}

#define WAKEUP_TEST(name) STORY(wakeups, name, (void)0, tear_down())

WAKEUP_TEST(a_send_is_seen_whenever_it_is_posted)
{
    set_up_lingering(false);
    for (uint64_t pause_ns = 0; pause_ns < SWEEP_NS; pause_ns += SWEEP_STEP_NS) {
        endpoint_post(&near, &far, IBV_WR_RDMA_WRITE, 8);
        expect_prompt_success(&near);
        world_run(world, pause_ns);
    }
    /* The sweep met the core both watching the ring and asleep. */
    cr_assert_lt(near.client->doorbells_rung, SWEEP_NS / SWEEP_STEP_NS);
    cr_assert_gt(near.client->cores_woken, 1);
}

WAKEUP_TEST(a_burst_wakes_a_sleeping_core_once)
{
    set_up();
    for (int i = 0; i < 8; i++)
        endpoint_post(&near, &far, IBV_WR_RDMA_WRITE, 8);
    for (int i = 0; i < 8; i++)
        expect_prompt_success(&near);
    cr_assert_eq(near.client->cores_woken, 1);
}

WAKEUP_TEST(a_core_that_was_rung_while_awake_refuses_to_sleep)
{
    set_up();
    struct rnic_core *core = nodes[0]->cores[0].rnic_core;

    rnic_core_wake(core);
    endpoint_post(&near, &far, IBV_WR_RDMA_WRITE, 8);
    cr_assert_eq(near.client->cores_woken, 0);
    cr_assert_eq(rnic_core_sleep(core), 0);
}

WAKEUP_TEST(a_doorbell_on_the_wrong_core_is_forwarded)
{
    set_up_lingering(false);
    uint32_t core = near.qp.state->core;

    near.qp.state->core = !core;
    endpoint_post(&near, &far, IBV_WR_RDMA_WRITE, 8);
    near.qp.state->core = core;
    expect_prompt_success(&near);
}

static void sweep_late_receives(bool shared_receives)
{
    set_up_lingering(shared_receives);
    for (uint64_t pause_ns = 0; pause_ns < SWEEP_NS; pause_ns += SWEEP_STEP_NS) {
        endpoint_post(&near, &far, IBV_WR_SEND, 8);
        world_run(world, pause_ns);
        cr_assert_not(cq_ready(&near.cq));
        endpoint_post_receive(&far, 8);
        expect_prompt_success(&far);
        expect_prompt_success(&near);
    }
    cr_assert_gt(node_stats(nodes[1]).counters.receive_waits, 0);
}

WAKEUP_TEST(a_waiting_send_is_delivered_whenever_its_receive_is_posted)
{
    sweep_late_receives(false);
}

WAKEUP_TEST(so_it_is_with_a_shared_receive_queue)
{
    sweep_late_receives(true);
}

WAKEUP_TEST(a_receive_that_nobody_waits_for_rings_no_doorbell)
{
    set_up();
    endpoint_post_receive(&far, 8);
    cr_assert_eq(far.client->doorbells_rung, 0);
}

WAKEUP_TEST(an_armed_queue_notifies_exactly_once)
{
    set_up_lingering(false);
    for (uint64_t pause_ns = 0; pause_ns < SWEEP_NS / 4; pause_ns += SWEEP_STEP_NS) {
        endpoint_post(&near, &far, IBV_WR_RDMA_WRITE, 8);
        world_run(world, pause_ns);
        cq_arm(&near.cq, ABI_NOTIFY_ANY);
        if (cq_ready(&near.cq)) {
            expect_completion(&near, IBV_WC_SUCCESS);
            cr_assert_not(cq_notified(&near.cq));
            endpoint_post(&near, &far, IBV_WR_RDMA_WRITE, 8);
        }
        expect_prompt_success(&near);
        cr_assert(cq_notified(&near.cq));
        cr_assert_not(cq_notified(&near.cq));
    }
}

WAKEUP_TEST(a_queue_armed_for_solicited_events_ignores_plain_sends)
{
    set_up();
    struct send send = endpoint_work(&near, &far, IBV_WR_SEND, 8);

    cq_arm(&far.cq, ABI_NOTIFY_SOLICITED);
    endpoints_check_transfer(&near, &far);
    cr_assert_not(cq_notified(&far.cq));

    send.header.flags |= IBV_SEND_SOLICITED;
    endpoint_post_receive(&far, 8);
    qp_post_send(&near.qp, &send);
    expect_prompt_success(&far);
    cr_assert(cq_notified(&far.cq));
}

WAKEUP_TEST(work_posted_in_error_is_flushed_and_wakes_an_armed_channel)
{
    set_up();
    cr_assert_eq(qp_enter(&near.qp, IBV_QPS_ERR), 0);
    for (int receive = 0; receive < 2; receive++) {
        settle();
        cq_arm(&near.cq, ABI_NOTIFY_SOLICITED);
        if (receive)
            endpoint_post_receive(&near, 8);
        else
            endpoint_post(&near, &far, IBV_WR_RDMA_READ, 8);
        expect_completion(&near, IBV_WC_WR_FLUSH_ERR);
        cr_assert(cq_notified(&near.cq));
    }
}
