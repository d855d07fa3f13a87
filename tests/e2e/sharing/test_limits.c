/* What each user may have and do. */
#include <errno.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "bystander.h"

#define OTHER_USER(weftd) ((struct launch){.daemon = (weftd), .unprivileged = true})

static struct daemon *start_shared(const char *flags)
{
    skip_unless_root();
    return daemon_start_loop(text("--set daemon.group=nogroup %s", flags));
}

static struct ibv_pd *pd;
static struct ibv_cq *cq;

static void *make_channel(void)
{
    return ibv_create_comp_channel(pd->context);
}

static void *make_pd(void)
{
    return ibv_alloc_pd(pd->context);
}

static void *make_cq(void)
{
    return ibv_create_cq(pd->context, 1, NULL, NULL, 0);
}

static void *make_srq(void)
{
    return ibv_create_srq(pd, &(struct ibv_srq_init_attr){.attr = {.max_wr = 1, .max_sge = 1}});
}

static void *make_qp(void)
{
    return ibv_create_qp(pd, &(struct ibv_qp_init_attr){.send_cq = cq, .recv_cq = cq, .qp_type = IBV_QPT_RC});
}

static void *make_small_region(void)
{
    static char byte;

    return ibv_reg_mr(pd, &byte, 1, 0);
}

static void *make_large_region(void)
{
    static char bytes[1 << 20];

    return ibv_reg_mr(pd, bytes, sizeof(bytes), 0);
}

static void *make_id(void)
{
    static struct rdma_event_channel *channel;
    struct rdma_cm_id *id;

    channel = channel != NULL ? channel : rdma_create_event_channel();
    return rdma_create_id(channel, &id, NULL, RDMA_PS_TCP) == 0 ? id : NULL;
}

enum {
    MOST = 24
};

struct limit {
    const char *name;
    const char *unit;
    void *(*make)(void);
};

static void use_up(void *argument)
{
    const struct limit *limit = argument;
    int made = 0;

    pd = ibv_alloc_pd(device_open());
    cq = make_cq();
    while (made <= MOST && limit->make() != NULL)
        made++;
    must(errno == ENOMEM && made <= MOST && made >= MOST - 2, "made %d, then: %m", made);
    puts("used up");
    fflush(stdout);
    pause();
}

Test(limits, each_fails_at_once_is_named_and_binds_one_user_only)
{
    static const struct limit limits[] = {
        {"channels", "", make_channel},
        {"pds", "", make_pd},
        {"cqs", "", make_cq},
        {"srqs", "", make_srq},
        {"qps", "", make_qp},
        {"mrs", "", make_small_region},
        {"registered_bytes", "MiB", make_large_region},
        {"connections", "", make_id},
    };
    const char *flags = "";

    for (size_t i = 0; i < sizeof(limits) / sizeof(*limits); i++)
        flags = text("%s --set limits.%s=%d%s", flags, limits[i].name, MOST, limits[i].unit);
    struct bystander *bystander = bystander_start(start_shared(flags));
    /* Twice over, to see that a dead process's share comes back. */
    for (size_t i = 0; i < 2 * sizeof(limits) / sizeof(*limits); i++) {
        struct process *greedy = spawn_function(OTHER_USER(bystander->weftd), use_up, (void *)&limits[i / 2]);

        process_await_output(greedy, "used up");
        process_await_output(bystander->weftd->process, text("limits.%s", limits[i / 2].name));
        bystander_await_progress(bystander);
        process_end(greedy, SIGKILL);
        daemon_await_status(bystander->weftd, "clients", 1);
    }
    bystander_finish(bystander);
}

static void expect_no_device(void *error)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);

    must(devices == NULL || devices[0] == NULL || ibv_open_device(devices[0]) == NULL);
    must(error == NULL || errno == *(int *)error, "%m");
}

Test(limits, count_all_of_a_users_processes)
{
    struct daemon *weftd = daemon_start_loop("--set limits.clients=1");

    device_open();
    process_wait_ok(spawn_function(BESIDE(weftd), expect_no_device, &(int){ENOMEM}));
    process_await_output(weftd->process, "limits.clients");
    must(daemon_status(weftd, "clients") == 1);
}

Test(access, a_client_gives_its_memory_to_no_other_users_daemon)
{
    skip_unless_root();
    struct daemon *weftd = daemon_start((struct daemon_options){.unprivileged = true});

    daemon_use(weftd);
    expect_no_device(NULL);
    must(daemon_status(weftd, "clients") == 0);
}

static void try_to_share_port(void *port)
{
    struct rdma_cm_id *id = cm_create_id();

    must(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &(int){1}, sizeof(int)) == 0);
    must(rdma_bind_addr(id, socket_address("127.0.0.1", *(uint16_t *)port)) != 0 || rdma_listen(id, 0) != 0);
    must(errno == EADDRINUSE, "%m");
}

Test(access, no_one_listens_over_another_users_listener)
{
    struct daemon *weftd = start_shared("");
    struct rdma_cm_id *id = cm_create_id();

    must(rdma_set_option(id, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &(int){1}, sizeof(int)) == 0);
    must(rdma_bind_addr(id, socket_address("0.0.0.0", 0)) == 0 && rdma_listen(id, 0) == 0);
    process_wait_ok(spawn_function(OTHER_USER(weftd), try_to_share_port, &(uint16_t){cm_port(id)}));
}
