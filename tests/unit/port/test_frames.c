/* The pool of frames, on the loop port. */
#include <criterion/criterion.h>
#include <sched.h>

#include <port/frames.h>
#include <port/port.h>

static struct port *port;
static cpu_set_t cpus_before;

static void open_loop(void)
{
    struct port_error error;

    sched_getaffinity(0, sizeof(cpus_before), &cpus_before);
    port = port_open(&(struct port_params){.core_count = 1, .memory_bytes = 1 << 20}, &error);
    cr_assert(port, "%s", error.text);
}

static void close_loop(void)
{
    cr_expect_eq(rte_mempool_in_use_count(port->frames), 0);
    port_close(port);
}

TestSuite(frames, .init = open_loop, .fini = close_loop);

Test(frames, opening_pins_nothing_and_sizes_the_pool)
{
    cpu_set_t cpus;

    sched_getaffinity(0, sizeof(cpus), &cpus);
    cr_assert(CPU_EQUAL(&cpus, &cpus_before));
    cr_assert_neq(access(rte_eal_get_runtime_dir(), F_OK), 0);
    cr_assert_eq(port->keepable_frames, (1 << 20) / frames_stride_bytes(9018));
    cr_assert_geq(rte_pktmbuf_data_room_size(port->frames), RTE_PKTMBUF_HEADROOM + 9018);
}

Test(frames, a_pool_runs_dry_and_gives_back_the_warmest_frame_first)
{
    struct rte_mempool *pool =
        frames_create(&(struct frames_params){.name = "few", .count = 4, .room_bytes = 64});
    struct rte_mbuf *frames[4];

    cr_assert_eq(rte_pktmbuf_alloc_bulk(pool, frames, 4), 0);
    cr_assert_null(rte_pktmbuf_alloc(pool));
    rte_pktmbuf_free(frames[0]);
    rte_pktmbuf_free(frames[2]);
    cr_assert_eq(rte_pktmbuf_alloc(pool), frames[2]);
    rte_mempool_free(pool);
}
