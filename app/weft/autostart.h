/* The user's own daemon, started on demand. */
#pragma once

#include "admin.h"

/*
 * Connects to the daemon, starting one if there is none and WEFT_SOCKET names none, and keeps it running for
 * as long as this process lives. Logs why it fails.
 */
bool autostart_connect(struct admin *admin);
