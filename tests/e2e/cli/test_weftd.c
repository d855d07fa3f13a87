/* Starting and stopping weftd. */
#include <signal.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "expect.h"

Test(weftd, options_override_the_file_and_check_reads_back_equal)
{
    write_text(scratch_path("a.conf"), "[port]\nmtu = 4000\nvlan = 7\n[ip]\naddresses = 10.0.0.1/8\n");
    const char *first = run_ok(PLAIN, "weftd --mtu 9k --addr 10.0.0.2/8 --addr fd00::2/64 --config a.conf "
                                      "--socket s --idle POLL --set mpa.markers=yes --check")
                            ->out;

    cr_expect(strstr(first, "mtu = 9216\nvlan = 7\n") &&
                  strstr(first, "addresses = 10.0.0.2/8,fd00::2/64\n") && strstr(first, "idle = poll\n") &&
                  strstr(first, "markers = on\n"),
              "%s", first);
    write_text(scratch_path("b.conf"), first);
    cr_expect_str_eq(run_ok(PLAIN, "weftd --check --config b.conf")->out, first);
    cr_expect_neq(access(scratch_path("s.lock"), F_OK), 0);
}

Test(weftd, a_mistake_starts_nothing)
{
    write_text(scratch_path("a.conf"), "[mpa]\n\nmarker = on\n");
    expect_exit(run(PLAIN, "weftd --socket s --config a.conf"), 2, "a.conf:3: unknown key 'mpa.marker'");
    expect_exit(run(PLAIN, "weftd --socket s --config none.conf"), 2, "none.conf: No such file");
    expect_exit(run(PLAIN, "weftd --socket s --config ."), 2, "Is a directory");
    expect_exit(run(PLAIN, "weftd --socket s --mtu big"), 2, "--mtu: port.mtu: found 'big'");
    expect_exit(run(PLAIN, "weftd --socket s loop"), 2, "unexpected argument 'loop'");
    expect_exit(run(PLAIN, "weftd --socket s --set daemon.user=no-such-user"), 1, "useradd");
    expect_exit(run(PLAIN, "weftd --socket s --set daemon.group=no-such-group"), 1, "groupadd");
    expect_exit(run(PLAIN, "weftd --socket none/s"), 1, "No such file");
    cr_expect_neq(access(scratch_path("s"), F_OK), 0);
}

Test(weftd, a_second_daemon_leaves_the_first_alone_and_stopping_leaves_no_file)
{
    struct daemon *weftd = daemon_start_loop("");

    expect_exit(run(PLAIN, "weftd --socket %s", weftd->socket), 1, "already running");
    cr_expect_eq(daemon_status(weftd, "pid"), weftd->process->pid);
    daemon_stop(weftd);
    cr_expect_neq(access(weftd->socket, F_OK), 0);
    cr_expect_neq(access(text("%s.lock", weftd->socket), F_OK), 0);
}

Test(weftd, what_another_program_has_at_the_path_is_kept)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int fd = socket(AF_UNIX, SOCK_STREAM, 0);

    write_text(scratch_path("notes"), "precious");
    expect_exit(run(PLAIN, "weftd --socket notes"), 1, "is not a socket");
    cr_expect_str_eq(read_text(scratch_path("notes")), "precious");

    snprintf(address.sun_path, sizeof(address.sun_path), "%s", scratch_path("other"));
    cr_assert(bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0 && listen(fd, 1) == 0);
    expect_exit(run(PLAIN, "weftd --socket other"), 1, "another program is listening");
    cr_expect_eq(access(address.sun_path, F_OK), 0);
}

Test(weftd, a_service_manager_is_told_once_the_daemon_serves)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    struct launch launch = {.env = text("NOTIFY_SOCKET=%s WEFT_SOCKET=s", scratch_path("manager"))};
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0);
    char message[32] = "";

    snprintf(address.sun_path, sizeof(address.sun_path), "%s", scratch_path("manager"));
    cr_assert_eq(bind(fd, (struct sockaddr *)&address, sizeof(address)), 0);
    expect_exit(run(launch, "weftd --cores 1023"), 1, "cannot run on CPU");
    cr_expect_lt(recv(fd, message, sizeof(message) - 1, 0), 0);

    spawn(launch, "weftd");
    eventually(recv(fd, message, sizeof(message) - 1, 0) > 0);
    cr_expect_str_eq(message, "READY=1");
    run_ok(launch, "weft status");
}

Test(weftd, a_new_daemon_starts_while_the_killed_one_is_still_dying)
{
    struct daemon *weftd = daemon_start_loop("");

    for (int round = 0; round < 3; round++) {
        kill(weftd->process->pid, SIGKILL);
        weftd->process = spawn(PLAIN, "weftd --socket %s", weftd->socket);
        process_await_output(weftd->process, "is ready");
        cr_assert_eq(daemon_status(weftd, "pid"), weftd->process->pid);
    }
    daemon_stop(weftd);
}

Test(weftd, it_exits_when_unused_but_not_under_a_program_that_has_yet_to_open_the_device)
{
    struct launch launch = {.env = text("WEFT_SOCKET=%s", scratch_path("s"))};
    struct process *weftd = spawn(launch, "weftd --set daemon.exit_when_unused=2s");

    process_await_output(weftd, "is ready");
    run_ok(launch, "weft run -- sh -c 'sleep 3; weft status'");
    expect_exit(weftd, 0, "unused");
}
