#include "fixture.h"

#include <base/log.h>

struct world *world;
struct node *nodes[2];
struct endpoint near, far;

void set_up_with(const struct node_params *node_params, struct endpoint_params params)
{
    log_setup("test", LOG_LEVEL_ERROR);
    world = world_create(1, NULL);
    nodes[0] = node_create(world, node_params);
    nodes[1] = node_create(world, node_params);
    endpoint_open(&near, nodes[0], params);
    endpoint_open(&far, nodes[1], params);
    random_fill(&world->random, near.memory.bytes, near.memory.length);
}

void set_up_connected(struct endpoint_params params)
{
    struct node_params node_params = node_default_params();

    set_up_with(&node_params, params);
    endpoints_connect(&near, &far);
    settle();
    cr_assert(nodes[0]->cores[0].asleep && nodes[1]->cores[0].asleep);
}

void set_up(void)
{
    set_up_connected((struct endpoint_params){0});
}

void tear_down(void)
{
    endpoint_close(&near);
    endpoint_close(&far);
    for (size_t i = 0; i < ARRAY_COUNT(nodes); i++)
        node_await_empty(nodes[i], 1000 * NS_PER_S);
    for (size_t i = 0; i < ARRAY_COUNT(nodes); i++)
        node_destroy(nodes[i]);
    world_destroy(world);
}

void settle(void)
{
    world_run(world, 50 * NS_PER_MS);
}

void expect_completion(struct endpoint *endpoint, enum ibv_wc_status status)
{
    uint8_t found = cq_await(&endpoint->cq).status;

    cr_assert_eq(found, status, "status %u, not %u", found, status);
}

void expect_others_unharmed(void)
{
    struct endpoint others[2];

    for (size_t i = 0; i < ARRAY_COUNT(others); i++)
        endpoint_open(&others[i], nodes[i], (struct endpoint_params){.uid = OTHER_USER});
    endpoints_connect(&others[0], &others[1]);
    endpoints_check_transfer(&others[0], &others[1]);
    for (size_t i = 0; i < ARRAY_COUNT(others); i++)
        endpoint_close(&others[i]);
}
