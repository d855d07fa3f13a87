/* The queues that frames wait in, between a core and its port or another core. */
#include <criterion/criterion.h>

#include <port/port.h>

#include "backlog.h"
#include "handoff.h"

static struct port *port;

static void open_loop(void)
{
    struct port_error error;

    port = port_open(&(struct port_params){.core_count = 1, .memory_bytes = 1 << 20}, &error);
    cr_assert(port, "%s", error.text);
}

static void close_loop(void)
{
    cr_expect_eq(rte_mempool_in_use_count(port->frames), 0);
    port_close(port);
}

TestSuite(queues, .init = open_loop, .fini = close_loop);

Test(queues, a_backlog_keeps_order_and_frees_what_does_not_fit)
{
    struct rte_mbuf *frames[7];
    struct backlog backlog;

    cr_assert(backlog_init(&backlog, 4) && rte_pktmbuf_alloc_bulk(port->frames, frames, 7) == 0);
    cr_assert_eq(backlog_append(&backlog, frames, 3), 0);
    backlog_consume(&backlog, 2);
    rte_pktmbuf_free_bulk(frames, 2);
    cr_assert_eq(backlog_append(&backlog, frames + 3, 4), 1);
    cr_assert_arr_eq(backlog_front(&backlog), frames + 2, 4 * sizeof(struct rte_mbuf *));
    cr_assert_eq(backlog_drop(&backlog), 4);
    cr_assert_eq(rte_mempool_in_use_count(port->frames), 0);
    free(backlog.frames);
}

Test(queues, a_full_handoff_ring_frees_the_rest)
{
    struct rte_ring *ring = handoff_create(4);
    struct rte_mbuf *frames[5];
    struct rte_mbuf *taken[5];

    cr_assert_eq(rte_pktmbuf_alloc_bulk(port->frames, frames, 5), 0);
    cr_assert_eq(handoff_put(ring, frames, 5), 2);
    cr_assert_eq(handoff_take(ring, taken, 5), 3);
    cr_assert_arr_eq(taken, frames, 3 * sizeof(struct rte_mbuf *));
    cr_assert_eq(rte_mempool_in_use_count(port->frames), 3);
    rte_pktmbuf_free_bulk(taken, 3);
    free(ring);
}
