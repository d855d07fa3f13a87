/* Debian's RDMA programs, unchanged. rping and ucmatose exit 0 after a Terminate, so output is checked. */
#include <sched.h>
#include <stdlib.h>
#include <string.h>

#include <harness/harness.h>

#include <criterion/parameterized.h> /* only works after criterion.h */

struct path {
    unsigned memif_mtu; /* 0: the daemon that `weft run` starts for a user who is not root */
    bool markers;
};

struct exchange {
    struct process *server;
    struct process *client;
};

static const char *const perftests[] = {"ib_write_bw",  "ib_read_bw",  "ib_send_bw",
                                        "ib_write_lat", "ib_read_lat", "ib_send_lat"};

static struct criterion_test_params all_paths(void)
{
    static struct path paths[] = {{0, false}, {1500, false}, {1500, true}, {9000, false}, {9000, true}};

    return cr_make_param_array(struct path, paths, sizeof(paths) / sizeof(*paths));
}

static struct daemon_pair start_hosts(const struct path *path)
{
    if (path->memif_mtu != 0)
        return daemon_start_memif(
            text("--mtu %u --set mpa.markers=%s", path->memif_mtu, path->markers ? "on" : "off"));
    struct daemon *own = daemon_start_by_weft_run();
    return (struct daemon_pair){own, own};
}

static struct daemon_pair start_one_host(const char *flags)
{
    struct daemon *weftd = daemon_start_loop(flags);

    return (struct daemon_pair){weftd, weftd};
}

static void expect_all_released(struct daemon_pair hosts)
{
    static const char *const held[] = {"clients", "qps", "mrs", "connections", "listeners"};

    for (size_t i = 0; i < sizeof(held) / sizeof(*held); i++) {
        daemon_await_status(hosts.server, held[i], 0);
        daemon_await_status(hosts.client, held[i], 0);
    }
    must(daemon_stat(hosts.server, "mpa.crc_errors") + daemon_stat(hosts.client, "mpa.crc_errors") == 0);
}

/* The client's command gets the server's address as its last word. */
static struct exchange exchange(struct daemon_pair hosts, const char *server, const char *client)
{
    struct exchange both = {.server = spawn(ON(hosts.server), "%s", server)};

    daemon_await_listener(hosts.server, both.server);
    both.client = run(ON(hosts.client), "%s %s", client, hosts.server->address);
    must(both.client->status == 0, "%s%s", process_report(both.client), process_report(both.server));
    process_wait_ok(both.server);
    return both;
}

static void expect_printed(struct process *process, const char *wanted)
{
    must(process_printed(process, wanted), "\"%s\": %s", wanted, process_report(process));
}

static unsigned occurrences(const char *within, const char *wanted)
{
    unsigned count = 0;

    for (; (within = strstr(within, wanted)) != NULL; within++)
        count++;
    return count;
}

static struct process *perftest(struct daemon_pair hosts, const char *program, const char *flags)
{
    const char *command = text("%s -R -F %s", program, flags);

    return exchange(hosts, command, command).client;
}

static void expect_result_row(struct process *client, unsigned size)
{
    expect_printed(client, text("\n %u ", size));
}

ParameterizedTestParameters(stock, rdma_core_tools)
{
    return all_paths();
}

ParameterizedTest(struct path *path, stock, rdma_core_tools)
{
    skip_unless_installed("rping");
    skip_unless_installed("ibv_devinfo");
    struct daemon_pair hosts = start_hosts(path);

    struct process *devinfo = run_ok(ON(hosts.client), "ibv_devinfo -v");
    expect_printed(devinfo, "weft0");
    expect_printed(devinfo, "iWARP");
    expect_printed(devinfo, "PORT_ACTIVE");

    struct exchange rping =
        exchange(hosts, "rping -s -C 10 -S 20000 -V -v", "rping -c -C 10 -S 20000 -V -v -a");
    must(occurrences(rping.client->out, "ping data: rdma-ping-") == 10, "%s", rping.client->err);
    must(!process_printed(rping.client, "mismatch"));

    struct exchange ucmatose = exchange(hosts, "ucmatose -c 4", "ucmatose -c 4 -s");
    expect_printed(ucmatose.server, "data transfers complete");
    expect_printed(ucmatose.client, "data transfers complete");
    expect_printed(ucmatose.client, "return status 0");

    struct exchange simple = exchange(hosts, "rdma_server", "rdma_client -s");
    expect_printed(simple.server, "rdma_server: end 0");
    expect_printed(simple.client, "rdma_client: end 0");

    expect_all_released(hosts);
    must(daemon_stat(hosts.server, "rdmap.terminates_out") +
             daemon_stat(hosts.client, "rdmap.terminates_out") ==
         0);
}

ParameterizedTestParameters(stock, perftest_smallest_and_largest)
{
    return all_paths();
}

ParameterizedTest(struct path *path, stock, perftest_smallest_and_largest)
{
    skip_unless_installed("ib_write_bw");
    struct daemon_pair hosts = start_hosts(path);

    for (size_t i = 0; i < sizeof(perftests) / sizeof(*perftests); i++) {
        expect_result_row(perftest(hosts, perftests[i], "-n 5 -s 1"), 1);
        expect_result_row(perftest(hosts, perftests[i], "-n 5 -s 8388608"), 8388608);
    }
    expect_all_released(hosts);
}

ParameterizedTestParameters(soak, perftest_every_size)
{
    return all_paths();
}

ParameterizedTest(struct path *path, soak, perftest_every_size)
{
    skip_unless_installed("ib_write_bw");
    harness_allow_s(900);
    struct daemon_pair hosts = start_hosts(path);

    for (size_t i = 0; i < sizeof(perftests) / sizeof(*perftests); i++) {
        struct process *client = perftest(hosts, perftests[i], "-n 5 -a");

        for (unsigned size = 2; size <= 8U << 20; size *= 2)
            expect_result_row(client, size);
    }
    expect_all_released(hosts);
}

Test(stock, perftest_fifty_times_on_one_port)
{
    skip_unless_installed("ib_write_bw");
    struct daemon_pair hosts = start_one_host("");

    for (int i = 0; i < 50; i++)
        expect_result_row(perftest(hosts, "ib_write_bw", "-n 5 -s 4096"), 4096);
    expect_all_released(hosts);
}

Test(stock, large_writes_are_placed_directly)
{
    skip_unless_installed("ib_write_bw");
    struct daemon_pair hosts = start_one_host("--mtu 9000");

    perftest(hosts, "ib_write_bw", "-n 200 -s 1048576");
    int64_t direct = daemon_status(hosts.server, "placed_direct_bytes");
    int64_t indirect = daemon_status(hosts.server, "placed_indirect_bytes");
    must(direct + indirect >= 200 << 20 && indirect * 99 <= direct, "%ld direct, %ld indirect", direct,
         indirect);
}

static long system_calls_for(struct daemon_pair hosts, unsigned writes)
{
    const char *command = text("ib_write_bw -R -F -s 64 -n %u", writes);
    const char *summary = scratch_path("strace.%u", writes);

    exchange(hosts, command, text("strace -f -c -U calls -o %s %s", summary, command));
    return strtol(shell(NULL, "grep total %s", summary), NULL, 10);
}

Test(stock, posting_and_polling_make_no_system_call)
{
    skip_unless_installed("ib_write_bw");
    skip_unless_installed("strace");
    struct daemon_pair hosts = start_one_host("--idle poll");
    long few = system_calls_for(hosts, 1000);
    long many = system_calls_for(hosts, 51000);

    /* Set-up varies by a few calls from run to run. */
    must(few > 0 && many - few < 50, "%ld calls for 1,000 Writes, %ld for 51,000", few, many);
    cr_log_info("%ld system calls for 1,000 Writes, %ld for 51,000", few, many);
}

Test(stock, ping_pong_finishes_with_everyone_on_one_cpu)
{
    skip_unless_installed("ib_send_lat");
    const char *taskset = text("taskset -c %d", sched_getcpu());
    struct daemon *weftd = daemon_start((struct daemon_options){.program = text("%s weftd", taskset)});

    expect_result_row(
        perftest((struct daemon_pair){weftd, weftd}, text("%s ib_send_lat", taskset), "-n 1000 -s 8"), 8);
}

Test(stock, a_missing_daemon_is_explained)
{
    skip_unless_installed("ibv_devinfo");
    const char *socket = scratch_path("absent.sock");
    struct process *devinfo =
        run((struct launch){.weft_run = true, .env = text("WEFT_SOCKET=%s", socket)}, "ibv_devinfo");

    cr_assert_neq(devinfo->status, 0);
    expect_printed(devinfo, socket);
    expect_printed(devinfo, "weftd --socket");
}
