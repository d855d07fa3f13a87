/* Connections to the control socket that do not behave. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <abi/admin.h>

#include "expect.h"

#define CONNECTIONS_FOR_ONE_CLIENT 65

static const struct abi_request status_request = {.version = ABI_VERSION, .op = ABI_ADMIN_STATUS};

static int connect_to(const struct daemon *weftd)
{
    struct timeval patience = {.tv_sec = PATIENCE_S};
    int fd = -1;

    cr_assert_eq(abi_connect_path(weftd->socket, &fd), 0);
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
    return fd;
}

static int call(int fd, uint32_t op, const struct abi_fds *passed)
{
    return abi_call(fd, &(struct abi_request){.op = op}, passed, &(struct abi_reply){0}, NULL);
}

static int reply_error(int fd)
{
    struct abi_reply reply;

    cr_assert_eq(abi_receive(fd, &reply, sizeof(reply), NULL), 0);
    cr_assert_eq(reply.version, ABI_VERSION);
    return reply.error;
}

static void await_hang_up(int fd)
{
    cr_assert_eq(poll(&(struct pollfd){.fd = fd, .events = POLLRDHUP}, 1, PATIENCE_S * 1000), 1);
}

static size_t descriptors_of(const struct daemon *weftd)
{
    DIR *directory = opendir(text("/proc/%d/fd", weftd->process->pid));
    size_t count = 0;

    cr_assert_not_null(directory);
    while (readdir(directory))
        count++;
    closedir(directory);
    return count;
}

Test(control, junk_gets_an_error_and_its_descriptors_are_closed)
{
    static uint32_t junk[4096] = {ABI_VERSION, ABI_HELLO};
    struct daemon *weftd = daemon_start_loop("");
    int fd = connect_to(weftd);
    struct abi_fds many = {0};

    cr_assert_eq(call(fd, ABI_PD_ALLOC, NULL), ENOTCONN);
    size_t before = descriptors_of(weftd);
    while (many.count < ABI_FDS_MAX)
        many.fds[many.count++] = STDIN_FILENO;
    for (size_t length = sizeof(uint32_t); length < sizeof(junk); length = length * 2 + 1) {
        cr_assert_eq(abi_send(fd, junk, length, &many), 0);
        cr_assert_eq(reply_error(fd), EBADMSG);
    }
    cr_expect_neq(call(fd, ABI_HELLO, NULL), 0);
    cr_expect_neq(call(fd, ABI_HELLO, &many), 0);
    cr_expect_eq(call(fd, UINT32_MAX, &many), EOPNOTSUPP);
    cr_expect_eq(call(fd, ABI_ADMIN_CAPTURE_START, &many), EBADF);
    cr_expect_eq(call(fd, ABI_ADMIN_CAPTURE_STOP, NULL), EINVAL);
    cr_expect_eq(call(fd, ABI_ADMIN_STATUS, &many), 0);
    eventually(descriptors_of(weftd) <= before);

    struct abi_fds memory = {1, {open("/proc/self/mem", O_RDWR)}};
    cr_expect_eq(call(fd, ABI_HELLO, &memory), 0);
    cr_expect_eq(call(fd, ABI_HELLO, &memory), EISCONN);
    cr_expect_eq(daemon_status(weftd, "clients"), 1);
    daemon_stop(weftd);
}

Test(control, the_daemon_names_both_versions)
{
    struct daemon *weftd = daemon_start_loop("");
    int fd = connect_to(weftd);

    cr_assert_eq(abi_send(fd, (uint32_t[]){ABI_VERSION + 1, ABI_HELLO}, 2 * sizeof(uint32_t), NULL), 0);
    cr_expect_eq(reply_error(fd), EPROTONOSUPPORT);
    process_await_output(weftd->process,
                         text("version %u but this daemon speaks %u", ABI_VERSION + 1, ABI_VERSION));
}

Test(control, the_command_names_both_versions)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int listener = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    struct abi_request request;

    snprintf(address.sun_path, sizeof(address.sun_path), "%s", scratch_path("newer"));
    cr_assert(bind(listener, (struct sockaddr *)&address, sizeof(address)) == 0 && listen(listener, 1) == 0);
    struct process *command = spawn((struct launch){.env = "WEFT_SOCKET=newer", .weft_run = true}, "true");
    int fd = accept(listener, NULL, NULL);
    cr_assert_eq(abi_receive(fd, &request, sizeof(request), NULL), 0);
    abi_send(fd, (uint32_t[]){ABI_VERSION + 1, EPROTONOSUPPORT}, 2 * sizeof(uint32_t), NULL);
    expect_exit(command, 125, text("version %u but the daemon speaks %u", ABI_VERSION, ABI_VERSION + 1));
}

Test(control, a_connection_that_does_not_read_is_dropped_and_counts_until_it_closes)
{
    struct daemon *weftd = daemon_start_loop("--set limits.clients=1");
    int fds[CONNECTIONS_FOR_ONE_CLIENT];

    for (size_t i = 0; i < CONNECTIONS_FOR_ONE_CLIENT; i++) {
        fds[i] = connect_to(weftd);
        abi_send(fds[i], &status_request, sizeof(status_request), NULL);
        abi_send(fds[i], &status_request, sizeof(status_request), NULL);
        await_hang_up(fds[i]);
    }
    process_await_output(weftd->process, "does not read its replies");
    expect_exit(run(BESIDE(weftd), "weft status"), 1, "hung up");
    process_await_output(weftd->process, "limits.clients");
    close(fds[0]);
    run_ok(BESIDE(weftd), "weft status");
    daemon_stop(weftd);
}

Test(control, silent_connections_give_way)
{
    struct daemon *weftd = daemon_start_loop("--set limits.clients=1");
    size_t before = descriptors_of(weftd);
    int first = connect_to(weftd);

    for (int i = 0; i < 500; i++)
        connect_to(weftd);
    run_ok(BESIDE(weftd), "weft status");
    await_hang_up(first);
    cr_expect_leq(descriptors_of(weftd), before + CONNECTIONS_FOR_ONE_CLIENT + 2);
    daemon_stop(weftd);
}

Test(control, running_out_of_descriptors_is_survived)
{
    struct daemon *weftd = daemon_start((struct daemon_options){.program = "prlimit --nofile=100 weftd"});
    int fds[120];
    size_t refused = 0;

    for (size_t i = 0; i < 120; i++) {
        fds[i] = connect_to(weftd);
        refused += call(fds[i], ABI_PD_ALLOC, NULL) == ECONNRESET;
    }
    cr_expect(refused > 20 && refused < 100, "%zu", refused);
    process_await_output(weftd->process, "out of descriptors");
    cr_expect_eq(call(fds[0], ABI_ADMIN_STATUS, &(struct abi_fds){1, {STDIN_FILENO}}), EMFILE);
    for (size_t i = 0; i < 120; i++)
        close(fds[i]);
    run_ok(BESIDE(weftd), "weft status");
    daemon_stop(weftd);
}

/* Its last close waits for an hour, for a reader that never comes. */
static int lingering_socket(void)
{
    static char filler[65536];
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof(address);
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    cr_assert(bind(listener, (struct sockaddr *)&address, length) == 0 && listen(listener, 1) == 0);
    getsockname(listener, (struct sockaddr *)&address, &length);
    cr_assert_eq(connect(fd, (struct sockaddr *)&address, length), 0);
    while (send(fd, filler, sizeof(filler), MSG_DONTWAIT) > 0)
        continue;
    setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 3600}, sizeof(struct linger));
    return fd;
}

Test(control, a_descriptor_that_is_slow_to_close_holds_nobody_up)
{
    struct daemon *weftd = daemon_start_loop("");
    struct abi_fds passed = {1, {lingering_socket()}};
    int fd = connect_to(weftd);

    kill(weftd->process->pid, SIGSTOP); /* so that the last close is the daemon's */
    cr_assert_eq(abi_send(fd, &status_request, sizeof(status_request), &passed), 0);
    abi_fds_close(&passed);
    kill(weftd->process->pid, SIGCONT);
    cr_expect_eq(reply_error(fd), 0);
    run_ok(BESIDE(weftd), "weft status");
    daemon_stop(weftd);
}
