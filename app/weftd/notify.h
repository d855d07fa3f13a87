/* The readiness message of sd_notify(3). One datagram is not worth libsystemd in a privileged process. */
#pragma once

/* Does nothing unless a service manager has set NOTIFY_SOCKET. */
void notify_ready(void);
