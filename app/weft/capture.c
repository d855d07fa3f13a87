/* weft capture. The daemon writes to a pipe and we write the file, so a slow disk holds up only us. */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

#include <base/log.h>

#include "admin.h"
#include "command.h"

#define PIPE_BYTES (1 << 20)

struct capture {
    struct admin admin;
    int pipe_fd;
    int signal_fd;
    const char *path;
    FILE *file;
};

static int take_over_signals(void)
{
    sigset_t signals;

    (void)signal(SIGPIPE, SIG_IGN);
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGHUP);
    sigprocmask(SIG_BLOCK, &signals, NULL);
    return signalfd(-1, &signals, SFD_CLOEXEC);
}

static bool start(struct capture *capture)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) != 0) {
        log_error("cannot make a pipe: %s", strerror(errno));
        return false;
    }
    capture->pipe_fd = ends[0];
    fcntl(capture->pipe_fd, F_SETPIPE_SZ, PIPE_BYTES);
    int error = admin_call(&capture->admin, ABI_ADMIN_CAPTURE_START, &(struct abi_fds){1, {ends[1]}});
    close(ends[1]);
    if (error == EBUSY)
        log_error("the daemon at %s is already being captured; stop that capture first", capture->admin.path);
    else if (error)
        admin_explain(&capture->admin, error);
    return !error;
}

/* Frames carry other programs' memory, so a new file is private. */
static bool open_file(struct capture *capture)
{
    umask(0077);
    capture->file =
        strcmp(capture->path, "-") == 0 ? fdopen(dup(STDOUT_FILENO), "w") : fopen(capture->path, "we");
    if (!capture->file)
        log_error("cannot write %s: %s", capture->path, strerror(errno));
    return capture->file;
}

/* Copies until the daemon closes the pipe, which a signal asks it to. Returns 0, or the errno of a write. */
static int copy_frames(struct capture *capture, bool *stop_sent)
{
    static uint8_t buffer[PIPE_BYTES];
    struct abi_request stop = {.version = ABI_VERSION, .op = ABI_ADMIN_CAPTURE_STOP};
    struct pollfd waits[] = {{.fd = capture->pipe_fd, .events = POLLIN},
                             {.fd = capture->signal_fd, .events = POLLIN}};

    while (TEMP_FAILURE_RETRY(poll(waits, *stop_sent ? 1 : 2, -1)) > 0) {
        if (!*stop_sent && waits[1].revents) {
            abi_send(capture->admin.fd, &stop, sizeof(stop), NULL);
            *stop_sent = true;
        }
        if (!waits[0].revents)
            continue;
        ssize_t length = read(capture->pipe_fd, buffer, sizeof(buffer));
        if (length <= 0)
            return length < 0 ? errno : 0;
        if (fwrite(buffer, (size_t)length, 1, capture->file) != 1 || fflush(capture->file) != 0)
            break;
    }
    return errno;
}

static bool report_end(const struct capture *capture, bool stop_sent)
{
    struct abi_reply reply;

    if (!stop_sent || abi_receive(capture->admin.fd, &reply, sizeof(reply), NULL) != 0) {
        log_info("the daemon has ended the capture");
        return true;
    }
    log_info("%ju frames captured, %ju dropped", (uintmax_t)reply.admin[ABI_CAPTURE_FRAMES],
             (uintmax_t)reply.admin[ABI_CAPTURE_DROPPED]);
    if (reply.admin[ABI_CAPTURE_ERROR])
        log_error("the capture is cut short: %s", strerror((int)reply.admin[ABI_CAPTURE_ERROR]));
    return !reply.admin[ABI_CAPTURE_ERROR];
}

static bool record(struct capture *capture)
{
    bool stop_sent = false;

    /* The file comes last, so that a refusal leaves an earlier capture in it. */
    if (!admin_open(&capture->admin) || !start(capture) || !open_file(capture))
        return false;
    capture->signal_fd = take_over_signals();
    log_info("capturing to %s; Ctrl-C stops", capture->path);
    int error = copy_frames(capture, &stop_sent);
    if (fclose(capture->file) != 0 && !error)
        error = errno;
    if (!error)
        return report_end(capture, stop_sent);
    if (error != EPIPE) /* Wireshark has seen enough */
        log_error("cannot write %s: %s", capture->path, strerror(error));
    return error == EPIPE;
}

static int capture_main(const struct command *command, int argc, char **argv)
{
    static const struct option options[] = {COMMON_OPTIONS};
    struct capture capture = {0};

    while (command_next_option(command, argc, argv, "hw:", options) != -1)
        capture.path = optarg;
    command_limit_operands(command, argc, argv, 0);
    if (!capture.path)
        command_misused(command, "no file to write");
    if (strcmp(capture.path, "-") == 0 && isatty(STDOUT_FILENO))
        command_misused(command, "pcapng is not for a terminal; try: weft capture -w - | wireshark -k -i -");
    return record(&capture) ? EXIT_SUCCESS : EXIT_FAILURE;
}

const struct command command_capture = {
    .name = "capture",
    .arguments = "-w FILE",
    .summary = "Record the daemon's frames as pcapng",
    .details =
        "Runs until interrupted. Frames that cannot be written in time are left out and counted, so\n"
        "that the data path never waits. It is for root and the daemon's owner, one capture at a time.\n\n"
        "  -w FILE   where to write; - is standard output: weft capture -w - | wireshark -k -i -\n",
    .main = capture_main,
};
