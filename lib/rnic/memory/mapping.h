/* Clients' memfds, mapped into the daemon. */
#pragma once

#include <stdint.h>

struct rnic_client;

/* Process-wide: keeps a client from killing the daemon with SIGBUS. Harmless to repeat. */
void mapping_guard_install(void);

/* 0 with *mapped NULL if the daemon can spare no mapping; EBADF or EINVAL if the client lied. */
int mapping_open(struct rnic_client *client, int fd, uint64_t offset, uint64_t length, uint8_t **mapped);
void mapping_close(struct rnic_client *client, uint8_t *mapped, uint64_t length);
