/* weft status, stats, capture, doctor and demo. */
#include <signal.h>
#include <sys/stat.h>

#include "expect.h"

Test(commands, each_has_help_and_version_and_refuses_what_it_does_not_know)
{
    static const char *const commands[] = {"weftd",       "weft",       "weft run",
                                           "weft status", "weft stats", "weft capture",
                                           "weft doctor", "weft demo",  "weft-bench"};

    for (size_t i = 0; i < sizeof(commands) / sizeof(commands[0]); i++) {
        expect_exit(run(PLAIN, "%s --help", commands[i]), 0, text("Usage: %s ", commands[i]));
        expect_exit(run(PLAIN, "%s -h", commands[i]), 0, text("Usage: %s ", commands[i]));
        expect_exit(run(PLAIN, "%s --version", commands[i]), 0, " " WEFT_VERSION "\n");
        expect_exit(run(PLAIN, "%s --nonsense", commands[i]), 2, "--nonsense");
        expect_exit(run(PLAIN, "%s --help >/dev/full", commands[i]), 1, "No space left");
    }
}

Test(commands, the_manual_has_every_option)
{
    static const char *const pages[][2] = {{"weftd", "configuration"},
                                           {"weft status", "commands"},
                                           {"weft stats", "commands"},
                                           {"weft doctor", "commands"},
                                           {"weft-bench", "benchmark"}};

    for (size_t i = 0; i < sizeof(pages) / sizeof(pages[0]); i++) {
        const char *manual = read_text(source_path(text("docs/%s.md", pages[i][1])));
        char *options = text("%s", shell(NULL, "%s --help | grep -oE '^  --[a-z-]+'", pages[i][0]));

        for (char *option; (option = strtok_r(options, " \n", &options));)
            cr_expect(strstr(manual, option), "the manual lacks %s %s", pages[i][0], option);
    }
}

static const char *completions(const char *words)
{
    return run_ok(PLAIN,
                  "bash -c '. \"$0\"; COMP_WORDS=(\"$@\") COMP_CWORD=$(($# - 1));"
                  "\"_${1/-/_}\" \"$1\" \"${*: -1}\" \"${*: -2:1}\"; echo \"${COMPREPLY[*]}\"' '%s' %s",
                  source_path("config/completion.bash"), words)
        ->out;
}

Test(commands, the_shell_completes_each)
{
    cr_expect_str_eq(completions("weft st"), "status stats\n");
    cr_expect_str_eq(completions("weft stats --p"), "--prometheus\n");
    cr_expect_str_eq(completions("weftd --set mpa.m"), "mpa.markers=\n");
    cr_expect_str_eq(completions("weft-bench se"), "serve setup\n");
    cr_expect_str_eq(completions("weft-bench latency --i"), "--idle-connections\n");
    cr_expect_str_eq(completions("weft-bench latency --ver"), "--verify --version\n");
    cr_expect_str_eq(completions("weft-bench latency --op r"), "read\n");
}

Test(commands, status_describes_a_daemon_whose_link_is_down)
{
    static const char *const zeros[] = {
        "clients", "qps", "mrs", "listeners", "connections", "placed_direct_bytes", "placed_indirect_bytes"};
    struct daemon *weftd = daemon_start((struct daemon_options){
        .flags = text("--port memif:server:%s --addr 10.1.2.3/24 --mtu 4000", scratch_path("wire"))});
    json_t *status = daemon_json(weftd, "status");

    cr_expect(json_is_false(json_object_get(status, "link_up")));
    cr_expect_eq(json_number_at(status, "mtu"), 4000);
    for (size_t i = 0; i < sizeof(zeros) / sizeof(zeros[0]); i++)
        cr_expect_eq(json_number_at(status, zeros[i]), 0);
    expect_exit(run(BESIDE(weftd), "weft status"), 0, " 10.1.2.3/24\n");
    expect_exit(run(BESIDE(weftd), "weft doctor"), 1, "PROBLEM  link");
    daemon_stop(weftd);
    expect_exit(run(BESIDE(weftd), "weft status"), 1, text("weftd --socket %s", weftd->socket));
}

Test(commands, stats_watches_until_the_daemon_stops)
{
    struct daemon *weftd = daemon_start_loop("");
    struct process *watch = spawn(BESIDE(weftd), "weft stats --watch --json");

    expect_exit(run(BESIDE(weftd), "weft stats"), 0, "retransmissions");
    process_await_output(watch, "[]}\n{\"device\":");
    daemon_stop(weftd);
    expect_exit(watch, 1, "hung up");
}

Test(commands, a_capture_is_whole_and_private_and_excludes_another)
{
    struct daemon *weftd = daemon_start_loop("");
    struct process *capture = spawn(BESIDE(weftd), "weft capture -w first.pcapng");
    struct stat status;

    process_await_output(capture, "capturing");
    write_text(scratch_path("second.pcapng"), "an earlier capture");
    expect_exit(run(BESIDE(weftd), "weft capture -w second.pcapng"), 1, "already being captured");
    cr_expect_str_eq(read_text(scratch_path("second.pcapng")), "an earlier capture");

    run_ok(ON(weftd), "%s second.pcapng", build_path("app/weft/copy/weft-copy"));
    kill(capture->pid, SIGINT);
    expect_exit(capture, 0, "frames captured, 0 dropped");
    cr_expect(stat(scratch_path("first.pcapng"), &status) == 0 && (status.st_mode & 0777) == 0600);
    expect_exit(run(PLAIN, "grep -ac 'MPA ID Re[qp] Frame' first.pcapng"), 0, "");
    expect_exit(run(PLAIN, "grep -ac 'an earlier capture' first.pcapng"), 0, "");
}

Test(commands, a_capture_ends_with_its_disk_its_command_or_its_daemon)
{
    struct daemon *weftd = daemon_start_loop("");

    expect_exit(run(BESIDE(weftd), "weft capture -w /dev/full"), 1, "No space left");
    struct process *capture = spawn(BESIDE(weftd), "weft capture -w - >/dev/null");
    process_await_output(capture, "capturing");
    process_end(capture, SIGKILL);

    capture = spawn(BESIDE(weftd), "weft capture -w last.pcapng");
    process_await_output(capture, "capturing");
    daemon_stop(weftd);
    expect_exit(capture, 0, "the daemon has ended the capture");
}

Test(commands, the_demonstration_copies_any_file)
{
    struct launch launch = ON(daemon_start_loop(""));
    const char *copy = build_path("app/weft/copy/weft-copy");

    shell(NULL, "touch empty; head -c 9000001 /dev/urandom >'an odd one'");
    expect_exit(run(launch, "%s empty", copy), 0, "RDMA Read  0 bytes");
    expect_exit(run(launch, "%s 'an odd one'", copy), 0, "RDMA Read  9000001 bytes");
    cr_expect_eq(daemon_status(launch.daemon, "placed_direct_bytes") +
                     daemon_status(launch.daemon, "placed_indirect_bytes"),
                 2 * 9000001);
    expect_exit(run(launch, "%s .", copy), 1, "Is a directory");
    expect_exit(run(BESIDE(launch.daemon), "weft demo none"), 1, "cannot read none");
}
