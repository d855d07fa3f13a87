/* A Soft-iWARP guest and a Weft, joined by a bridge in the test's own network namespace. */
#pragma once

#include <harness/harness.h>

#define GUEST_ADDRESS "10.77.0.2"
#define WEFT_ADDRESS  "10.77.0.3"
#define GUEST_LIMIT_S 600 /* it is emulated, and the host may be busy */

/* One end of a test: Soft-iWARP if weftd is NULL. */
struct host {
    const char *address;
    struct daemon *weftd;
};

#define SOFT_IWARP ((struct host){.address = GUEST_ADDRESS})

/* Call it first: it may need the machine's own network, to fetch the guest's kernel. */
void bridge_create(void);
/* Drops the frames between the guest and Weft that an nftables expression matches. */
void bridge_lose(const char *match);
/* Returns how many it dropped. */
long bridge_lose_nothing(void);

/* Boots a guest that runs one command. */
struct process *guest_spawn(const char *nic, const char *command);
/* Boots a guest that serves host_spawn(). */
struct process *guest_start(void);
void guest_stop(struct process *guest);

/* kind is "tap" or "packet". */
struct host weft_start(const char *kind, const char *flags);
/* Checks that no Terminate crossed and that no CRC was wrong. */
void weft_stop(struct host weft);

struct process *host_spawn(struct host host, const char *format, ...) PRINTF_LIKE(2);
/* Runs a program that listens on the port, and returns once it does. */
struct process *host_serve(struct host host, uint16_t port, const char *command);

/* rping exits with 0 after a Terminate too, so this counts the pings that it printed. */
void rping_check(struct process *rping, int pings);
void rping_between(struct host server, struct host client, int pings, int ping_bytes);
