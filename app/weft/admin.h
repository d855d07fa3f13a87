/* The command's link to the daemon. */
#pragma once

#include <jansson.h>

#include <abi/admin.h>

struct admin {
    int fd;
    char path[ABI_SOCKET_PATH_BYTES];
};

/* These two return 0 or errno, and log nothing. passed may be NULL. */
int admin_connect(struct admin *admin);
int admin_call(const struct admin *admin, enum abi_admin_op op, const struct abi_fds *passed);
/* Logs the failure of a call. */
void admin_explain(const struct admin *admin, int error);

/* These log why they fail. */
bool admin_open(struct admin *admin);
json_t *admin_report(const struct admin *admin, enum abi_admin_op op);
