#include "bystander.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    BYTES = 50000
};

static void keep_transferring(void *argument)
{
    struct bystander *bystander = argument;
    struct pair pair = pair_connect(NULL);
    struct ibv_mr *source = region_create(pair.client->pd, BYTES, ACCESS_ALL);
    struct ibv_mr *sink = region_create(pair.server->pd, BYTES, ACCESS_ALL);

    bystander->sink = *sink;
    for (uint64_t round = 1; !bystander->dismissed; round++) {
        pattern_fill(source->addr, BYTES, round);
        transfer(pair.client, IBV_WR_RDMA_WRITE, source, sink, BYTES);
        bystander->rounds = round;
        if (round % 8 == 0) {
            struct pair passing = pair_connect(NULL);

            pair_check_traffic(passing);
            pair_destroy(passing);
        }
        sleep_ms(1);
        pattern_check(sink->addr, BYTES, round);
    }
}

struct bystander *bystander_start(struct daemon *weftd)
{
    struct bystander *bystander = shared_memory(sizeof(*bystander));

    bystander->weftd = weftd;
    bystander->process = spawn_function(BESIDE(weftd), keep_transferring, bystander);
    bystander_await_progress(bystander);
    return bystander;
}

void bystander_await_progress(struct bystander *bystander)
{
    uint64_t wanted = bystander->rounds + 9;

    eventually(bystander->rounds >= wanted || !process_running(bystander->process));
    must(!bystander->process->ended, "%s", process_report(bystander->process));
}

void bystander_finish(struct bystander *bystander)
{
    static const char *const held[] = {"clients",          "qps",     "cqs",          "mrs",
                                       "registered_bytes", "streams", "work_requests"};

    bystander_await_progress(bystander);
    bystander->dismissed = true;
    process_wait_ok(bystander->process);
    for (size_t i = 0; i < sizeof(held) / sizeof(*held); i++)
        eventually(daemon_stat(bystander->weftd, text("device.%s", held[i])) == 0, "%s", held[i]);
    daemon_stop(bystander->weftd);
}

uint64_t draw(void)
{
    static bool seeded;

    if (!seeded) {
        const char *seed = getenv("WEFT_TEST_SEED");

        srand48(seed != NULL ? strtol(seed, NULL, 0) : 1);
        seeded = true;
    }
    uint64_t high = (uint32_t)mrand48();
    return high << 32 | (uint32_t)mrand48();
}

uint64_t draw_below(uint64_t limit)
{
    return draw() % limit;
}

void busy_client(void *started)
{
    uint8_t on_stack[20000] = {0};

    device_open();
    *(atomic_bool *)started = true;
    for (unsigned round = getpid();; round++) {
        struct end_options options = END_DEFAULTS;

        options.pd = ibv_alloc_pd(rdma_get_devices(NULL)[0]);
        struct pair pair = round % 2 == 0 ? pair_connect(&options) : pair_by_hand(&options);
        struct ibv_mr *direct = region_create(options.pd, sizeof(on_stack), ACCESS_ALL);
        struct ibv_mr *indirect = ibv_reg_mr(options.pd, on_stack, sizeof(on_stack), ACCESS_ALL);
        struct ibv_sge sge = region_sge(direct, 0, sizeof(on_stack));

        post(pair.server, work_request(IBV_WR_SEND, &sge, NULL, 0)); /* waits for a receive to the end */
        for (int i = 0; i < 32; i++)
            post(pair.client, work_request(IBV_WR_RDMA_WRITE, &sge, indirect, 0));
        next_completion(pair.client->send_cq);
        pair_destroy(pair);
        region_destroy(direct);
        must(ibv_dereg_mr(indirect) == 0 && ibv_dealloc_pd(options.pd) == 0);
    }
}
