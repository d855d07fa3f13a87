#include "admin.h"

#include <sys/socket.h>

#include <base/log.h>

#define PATIENCE_S 30

int admin_connect(struct admin *admin)
{
    struct timeval patience = {.tv_sec = PATIENCE_S};
    int error = abi_connect(&admin->fd, admin->path);

    if (!error)
        setsockopt(admin->fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
    return error;
}

bool admin_open(struct admin *admin)
{
    int error = admin_connect(admin);

    if (error)
        abi_explain_connect(error, admin->path);
    return !error;
}

int admin_call(const struct admin *admin, enum abi_admin_op op, const struct abi_fds *passed)
{
    struct abi_request request = {.op = op};
    struct abi_reply reply;

    return abi_call(admin->fd, &request, passed, &reply, NULL);
}

void admin_explain(const struct admin *admin, int error)
{
    if (error == EAGAIN)
        log_error("the daemon at %s has not answered for %d s", admin->path, PATIENCE_S);
    else if (error == ECONNRESET)
        log_error("the daemon at %s hung up: it has stopped, or its log says why", admin->path);
    else if (error == EPERM)
        log_error("only root and the owner of the daemon at %s may do that", admin->path);
    else if (error != EPROTONOSUPPORT) /* which abi_call() has explained */
        log_error("the daemon at %s failed the request: %s", admin->path, strerror(error));
}

json_t *admin_report(const struct admin *admin, enum abi_admin_op op)
{
    struct abi_request request = {.op = op};
    struct abi_reply reply;
    struct abi_fds returned = {0};
    int error = abi_call(admin->fd, &request, NULL, &reply, &returned);
    json_t *report = NULL;

    /* Buffered: json_loadfd() would read a byte at a time. */
    FILE *file = !error && returned.count == 1 ? fdopen(returned.fds[0], "r") : NULL;
    if (file) {
        report = json_loadf(file, 0, NULL);
        returned.count = 0;
        (void)fclose(file);
    }
    abi_fds_close(&returned);
    if (!report)
        admin_explain(admin, error ? error : EBADMSG);
    return report;
}
