/*
 * Lets two Wefts on one memif wake each other, which DPDK's driver cannot. Over a second socket each gives
 * the other an eventfd, and a page in which it says that it is asleep. A peer without one still works.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

struct bell_page {
    _Atomic uint32_t asleep;
    uint32_t frame_bytes_max; /* what its owner can receive */
};

struct bell {
    struct bell_page *page; /* NULL when there is no bell */
    int page_fd;
    int event_fd;
};

bool bell_create(struct bell *bell, uint32_t frame_bytes_max);
void bell_destroy(struct bell *bell);

bool bell_send(const struct bell *bell, int socket_fd);
/* Does not block. 0, EAGAIN, or another errno value if the peer has gone or sent something else. */
int bell_receive(struct bell *bell, int socket_fd);

/* For the owner, before it looks at its ring for the last time, and after it wakes. */
void bell_set_asleep(const struct bell *bell, bool asleep);
/* For the peer, after it has put frames in the ring. */
void bell_ring(const struct bell *bell);
