/* Who may use the daemon, and see what. */
#include <glob.h>
#include <signal.h>
#include <sys/prctl.h>

#include <harness/verbs.h>

#include "expect.h"

#define SHARED       "--set daemon.group=nogroup"
#define GUEST(weftd) ((struct launch){.daemon = (weftd), .unprivileged = true})

static void hold_a_connection(void *name)
{
    prctl(PR_SET_NAME, name);
    pair_connect(NULL);
    pause();
}

Test(access, the_socket_admits_its_group_and_nobody_else)
{
    skip_unless_root();
    expect_exit(run(GUEST(daemon_start_loop("")), "weft status"), 1, "join the group");
    expect_exit(run(GUEST(daemon_start_loop("--set daemon.group=daemon")), "weft doctor"), 1,
                "usermod -aG daemon ");
    expect_exit(run(GUEST(daemon_start_loop("")), "weft doctor"), 1, "daemon.group=GROUP");
    run_ok(GUEST(daemon_start_loop(SHARED)), "weft status");
}

static void expect_unprivileged(struct daemon *weftd, unsigned id)
{
    const char *ids = text("\t%u\t%u\t%u\t%u\n", id, id, id, id);
    glob_t threads;

    cr_assert_eq(glob(text("/proc/%d/task/*/status", weftd->process->pid), 0, NULL, &threads), 0);
    cr_expect_geq(threads.gl_pathc, 3); /* control, data, and DPDK's own */
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        const char *path = threads.gl_pathv[i];

        eventually(strstr(read_text(path), "NoNewPrivs:\t1\n"));
        cr_expect(strstr(read_text(path), text("Uid:%sGid:%s", ids, ids)), "%s", read_text(path));
        cr_expect(strstr(read_text(path), "CapPrm:\t0000000000000000\n"), "%s", read_text(path));
    }
    pair_check_traffic(pair_connect(NULL));
    daemon_stop(weftd);
}

Test(access, every_thread_drops_its_capabilities)
{
    skip_unless_root();
    expect_unprivileged(daemon_start_loop(""), 0);
}

Test(access, every_thread_becomes_the_configured_user)
{
    skip_unless_root();
    expect_unprivileged(daemon_start_loop("--set daemon.user=nobody"), UNPRIVILEGED_ID);
}

Test(access, captures_and_the_connections_of_others_are_for_the_owner)
{
    skip_unless_root();
    struct daemon *weftd = daemon_start_loop(SHARED);
    spawn_function(BESIDE(weftd), hold_a_connection, "of-root");
    spawn_function(GUEST(weftd), hold_a_connection, "of-guest");
    daemon_await_status(weftd, "connections", 4);

    struct process *stats = run_ok(BESIDE(weftd), "weft stats");
    cr_expect(process_printed(stats, "of-root") && process_printed(stats, "of-guest"), "%s", stats->out);
    stats = run_ok(GUEST(weftd), "sh -c 'weft stats; weft stats --json; weft stats --prometheus'");
    cr_expect(!process_printed(stats, "of-root") && process_printed(stats, "of-guest"), "%s", stats->out);
    expect_exit(run(GUEST(weftd), "weft capture -w stolen"), 1, "only root and the owner");
    cr_expect_neq(access(scratch_path("stolen"), F_OK), 0);
}

Test(access, a_programs_name_is_escaped_everywhere)
{
    static const char escaped[] = "\\x1b[2J\"\\x0a\\x5c\\xff}";
    struct daemon *weftd = daemon_start_loop("--set daemon.log_level=debug");

    spawn_function(BESIDE(weftd), hold_a_connection, "\033[2J\"\n\\\xff}");
    daemon_await_status(weftd, "connections", 2);
    json_t *row = json_array_get(json_object_get(daemon_json(weftd, "stats"), "connections"), 0);
    cr_expect_str_eq(json_string_value(json_object_get(row, "program")), escaped);
    expect_exit(run(BESIDE(weftd), "weft stats"), 0, escaped);
    process_await_output(weftd->process, "(\\x1b[2J\"\\x0a");

    skip_unless_installed("promtool");
    run_ok(BESIDE(weftd), "weft stats --prometheus >metrics");
    cr_expect(strstr(read_text(scratch_path("metrics")), "\\\\xff}\"} 2\n"));
    run_ok(PLAIN, "promtool check metrics <metrics");
}

static bool may_listen(const struct daemon *weftd, const char *wrapper, uint16_t port)
{
    struct process *server = spawn(ON(weftd), "%s rping -s -p %u", wrapper, port);

    eventually(!process_running(server) || daemon_status(weftd, "listeners") == 1);
    bool listening = process_running(server);
    if (listening)
        process_end(server, SIGKILL);
    else
        cr_expect(process_printed(server, "Permission denied"), "%s", process_report(server));
    daemon_await_status(weftd, "listeners", 0);
    return listening;
}

Test(access, low_ports_need_what_the_kernel_would_ask_for)
{
    static const char guest[] = "setpriv --reuid=65534 --regid=65534 --clear-groups";

    skip_unless_root();
    skip_unless_installed("rping");
    struct daemon *weftd = daemon_start_loop(SHARED " --set daemon.user=daemon");
    cr_expect(may_listen(weftd, "", 860));
    cr_expect_not(may_listen(weftd, "setpriv --bounding-set=-net_bind_service", 860));
    cr_expect_not(may_listen(weftd, guest, 1023));
    cr_expect(may_listen(weftd, guest, 1024));
    cr_expect(may_listen(
        weftd, text("%s --inh-caps=+net_bind_service --ambient-caps=+net_bind_service", guest), 860));
}
