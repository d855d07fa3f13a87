/* A weftd on a tap port, with the scripted peer on the kernel's side and this process as Weft's program. */
#pragma once

#include <base/util.h>
#include <harness/verbs.h>

#include "peer/peer.h"

#define WEFT_ADDRESS "10.77.0.2"
#define PEER_ADDRESS "10.77.0.1"
#define PEER_IFACE   "peer0"
#define WEFT_PORT    7471
#define PEER_PORT    7472

#define FOR_EACH(item, array)                                                                                \
    for (typeof(&(array)[0]) item = (array); item < (array) + ARRAY_COUNT(array); item++)

#define REGION_BYTES  (256U * 1024)
#define HEADERS_BYTES 52 /* IPv4 and TCP, with timestamps */
/* The peer has no memory of its own to name, so any values do. These use every byte of their fields. */
#define PEER_STAG 0x11223344U
#define PEER_TO   UINT64_C(0x8899aabbccddee00)

#define USUAL_STARTUP                                                                                        \
    ((struct startup){.revision = 2,                                                                         \
                      .enhanced = true,                                                                      \
                      .crc = true,                                                                           \
                      .peer_to_peer = true,                                                                  \
                      .rtr = RTR_WRITE,                                                                      \
                      .ird = 16,                                                                             \
                      .ord = 16})

struct rig {
    struct daemon *weftd;
    struct rdma_cm_id *listener; /* on WEFT_PORT */
    int peer_listener;           /* on PEER_PORT */
    int64_t idle_mbufs;
};

/* A connection between the peer and a queue pair. */
struct link {
    struct peer *peer;
    struct end *end;
    struct ibv_mr *region; /* zeroed, with every right */
    uint8_t *bytes;        /* the region's */
    struct startup weft_frame;
    struct rdma_cm_event event; /* the one that brought the peer's start-up frame */
};

extern struct rig rig;

/* rig.c */
void rig_start(const char *flags);
/* On a packet port, since tap cannot send jumbo frames. */
void rig_start_on_veth(int mtu);
/* Checks that nothing has leaked, so close every link first. */
void rig_stop(void);
int64_t rig_stat(const char *path);
/* Loses the peer's frames that an nftables expression matches, after its TCP has counted them as sent. */
void rig_lose(const char *match);
void rig_lose_nothing(void);
/*
 * Stops the daemon, so that no ACK can tell the peer of a loss, and slow it, before it has sent a burst.
 * Start no program meanwhile: a fork waits for the daemon.
 */
void rig_pause(bool paused);
/* Names the row of a table that is being run. rig_report(), a suite's .fini, prints it after a failure. */
void scenario(const char *format, ...) PRINTF_LIKE(1);
void rig_report(void);
int peer_socket(void);
struct peer *peer_dial_from(int fd);
struct peer *peer_dial(void);
struct peer *peer_answer(void);

/* link.c. Each of the two ways to connect comes whole, and in steps. */
struct link link_from_peer(struct startup request, const struct end_options *options);
struct link link_request(struct peer *peer, struct startup request, const struct end_options *options);
void link_accept(struct link *link, struct startup request);
void link_send_rtr(struct link *link, enum rtr kind);

struct link link_from_weft(struct startup reply, const struct end_options *options);
struct link link_dial(const struct end_options *options);
void link_answer(struct link *link);
void link_reply(struct link *link, struct startup reply);
void link_expect_rtr(struct link *link, enum rtr kind);

struct link link_open(void);
struct rdma_cm_event link_expect_event(struct link *link, enum rdma_cm_event_type type);
/* The peer closes, and Weft must follow. */
void link_close(struct link *link);
void link_destroy(struct link *link);

/* A Write into the link's region. */
struct segment link_write(const struct link *link, size_t offset, const void *payload, uint32_t length);
/* Work on the start of the link's region, and on PEER_STAG at PEER_TO. It lasts until the next call. */
struct ibv_send_wr link_work(const struct link *link, enum ibv_wr_opcode opcode, uint32_t length);
/* Returns once Weft has answered an empty Read, and so has dealt with all that the peer sent before. */
void link_settle(struct link *link);
/* REGION_BYTES at most, which last until the next call. */
const uint8_t *pattern(size_t length, uint64_t seed);

/* exchanges.c. Each checks one kind of message from end to end. */
void peer_writes(struct link *link, uint32_t length);
void peer_reads(struct link *link, uint32_t length);
void peer_sends(struct link *link, enum opcode opcode, uint32_t length);
void peer_writes_with_immediate(struct link *link, enum opcode opcode, uint32_t length);
/* Returns what the target then holds. */
uint64_t peer_does_atomic(struct link *link, uint64_t original, struct atomic_request request);
void weft_writes(struct link *link, uint32_t length);
void weft_reads(struct link *link, uint32_t length);
void weft_sends(struct link *link, enum opcode opcode, uint32_t length);
void weft_writes_with_immediate(struct link *link, enum opcode opcode, uint32_t length);
void weft_does_atomic(struct link *link, enum atomic_operation operation);
/* A Write, Read and Send each way. */
void exchange_data(struct link *link, uint32_t length);
/* All but Terminate, each way. */
void exchange_every_opcode(struct link *link, uint32_t length);
