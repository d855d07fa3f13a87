/* The control thread's loop: accepts programs, and serves their requests without ever waiting for one. */
#pragma once

#include "daemon.h"

/* Runs until signal_fd is readable or the daemon has long been unused, then closes every client. */
bool control_serve(const struct daemon *daemon, int listen_fd, int signal_fd);
