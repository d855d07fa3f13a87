/*
 * Takes a destroyed queue's unread notices out of a completion channel, so that the descriptor is readable
 * only while there is an event to get.
 *
 * A socket gives up only its first entries. So as many of those are read as there are dead ones, and each
 * live one among them is returned later, in place of a dead one that is still in the socket.
 */
#pragma once

#include <pthread.h>
#include <stddef.h>
#include <stdint.h>

struct stand_in {
    uint32_t written; /* the handle in the socket */
    uint32_t meant;   /* 0 for none */
};

struct notices {
    pthread_mutex_t lock;
    struct stand_in *stand_ins;
    size_t count;
};

void notices_init(struct notices *notices);
void notices_free(struct notices *notices);
/* What a handle that was read from the channel stands for: a queue's handle, or 0. */
uint32_t notices_resolve(struct notices *notices, uint32_t written);
/* The daemon must be done with the handle, and not have reused it. With no memory, the notices stay. */
void notices_withdraw(struct notices *notices, int fd, uint32_t handle);
