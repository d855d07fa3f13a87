/*
 * Notices a client whose memory keeps a core waiting, and marks it slow. Nothing else in the device reads the
 * real clock: a turn's time stands still while the kernel works.
 */
#pragma once

#include "client.h"
#include "core.h"

struct stopwatch {
    uint64_t start_ns;
    long sleeps; /* -1: not counted */
};

/* Around one system call on the client's memory. */
struct stopwatch stopwatch_start(const struct rnic_core *core, const struct rnic_client *client);
void stopwatch_stop(struct rnic_core *core, struct rnic_client *client, struct stopwatch watch);
