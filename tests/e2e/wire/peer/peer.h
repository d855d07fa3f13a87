/*
 * A scripted iWARP peer on a kernel TCP socket. It is written from RFCs 5040, 5041, 5044, 6581 and 7306 and
 * shares no code with the product, so a misreading has to be made twice to go unseen. It sends whatever it
 * is told to, and fails the test when it receives anything that the RFCs forbid.
 */
#pragma once

#include <harness/harness.h>

#define must_eq(found, expected)                                                                             \
    do {                                                                                                     \
        uint64_t found_ = (found), expected_ = (expected);                                                   \
        must(found_ == expected_, "%s is %lu (%#lx), not %lu (%#lx)", #found, found_, found_, expected_,     \
             expected_);                                                                                     \
    } while (0)

#define ULPDU_BYTES_MAX        65535
#define MULPDU_BYTES_MAX       64768 /* RFC 5044 3: the most whose markers can all point back */
#define TAGGED_HEADER_BYTES    14
#define UNTAGGED_HEADER_BYTES  18
#define READ_REQUEST_BYTES     28
#define ATOMIC_REQUEST_BYTES   52
#define ATOMIC_RESPONSE_BYTES  12
#define STARTUP_BYTES_MAX      (20 + 512)
#define READ_LIMIT_UNSPECIFIED 0x3fff

enum opcode {
    OP_WRITE,
    OP_READ_REQUEST,
    OP_READ_RESPONSE,
    OP_SEND,
    OP_SEND_INVALIDATE,
    OP_SEND_SOLICITED,
    OP_SEND_SOLICITED_INVALIDATE,
    OP_TERMINATE,
    OP_IMMEDIATE,
    OP_IMMEDIATE_SOLICITED,
    OP_ATOMIC_REQUEST,
    OP_ATOMIC_RESPONSE,
    OP_COUNT,
};

enum queue {
    QUEUE_SEND,
    QUEUE_REQUEST,
    QUEUE_TERMINATE,
    QUEUE_ATOMIC_RESPONSE,
    QUEUE_COUNT,
};

enum rtr {
    RTR_SEND = 1,
    RTR_WRITE = 2,
    RTR_READ = 4,
};

enum atomic_operation {
    ATOMIC_FETCH_ADD = 0,
    ATOMIC_COMPARE_SWAP = 2,
};

/* An MPA Request or Reply. */
struct startup {
    uint8_t revision;
    bool markers, crc, reject, enhanced;
    bool peer_to_peer;
    unsigned rtr;
    uint16_t ird, ord;
    uint16_t private_bytes; /* without the enhanced words */
    uint8_t private_data[512];
};

struct segment {
    uint8_t opcode;
    bool tagged, last;
    uint8_t ddp_version, rdmap_version;
    uint32_t stag; /* untagged: the one to invalidate */
    uint64_t to;
    uint32_t queue, msn, mo;
    const uint8_t *payload;
    uint32_t length;
};

struct read_request {
    uint32_t sink_stag;
    uint64_t sink_to;
    uint32_t length;
    uint32_t source_stag;
    uint64_t source_to;
};

struct atomic_request {
    uint32_t operation, id, stag;
    uint64_t to, data, data_mask, compare, compare_mask;
};

struct terminate {
    uint16_t cause; /* 0xLTCC: layer, type and code */
    bool has_length, has_ddp, has_rdmap;
    uint16_t segment_bytes;
    const uint8_t *headers;
    uint32_t headers_bytes;
};

struct peer {
    int fd;
    bool crc, markers_in, markers_out;
    uint64_t bytes_in, bytes_out; /* since the start-up frames, for the markers */
    uint32_t messages_in[QUEUE_COUNT], messages_out[QUEUE_COUNT];
    uint64_t fpdus;              /* sent and received */
    uint32_t mulpdu_bytes;       /* where its own messages are cut */
    uint32_t longest_fpdu_bytes; /* received, with its markers */
    uint8_t *queued;             /* framed, and not yet given to TCP */
    size_t queued_bytes;
    uint8_t ulpdu[ULPDU_BYTES_MAX];        /* the last one received */
    uint8_t request[ATOMIC_REQUEST_BYTES]; /* the body of the last request or response built */
};

/* socket.c */
struct peer *peer_create(int fd);
/* Closes with a FIN, unless bytes are unread. */
void peer_destroy(struct peer *peer);
void peer_reset(struct peer *peer);
void peer_queue_bytes(struct peer *peer, const void *bytes, size_t count);
/* Sends the first count queued bytes. Later ones never join their segment. */
void peer_flush_some(struct peer *peer, size_t count);
void peer_flush(struct peer *peer);
void peer_flush_in_pieces(struct peer *peer, size_t piece_bytes);
void peer_await_acknowledgment(struct peer *peer);
void peer_read(struct peer *peer, void *bytes, size_t count);
bool peer_has_input(struct peer *peer, int wait_ms);
void peer_expect_fin(struct peer *peer);
/* A FIN or a reset, with no byte before it. */
void peer_expect_close(struct peer *peer);
/* Reads and drops whatever comes first. Returns 0 for a FIN, or an errno. */
int peer_drain(struct peer *peer);

/* mpa.c */
uint32_t peer_crc32c(const uint8_t *bytes, size_t count);
void peer_queue_startup(struct peer *peer, bool is_reply, const struct startup *frame);
struct startup peer_read_startup(struct peer *peer, bool is_reply);
void peer_agree(struct peer *peer, const struct startup *sent, const struct startup *received);
void peer_queue_fpdu(struct peer *peer, const uint8_t *ulpdu, size_t length);
/* Into peer->ulpdu. Returns its length. */
uint32_t peer_read_fpdu(struct peer *peer);

/* rdmap.c. The builders return a whole, correct message, which a test may then spoil. */
struct segment tagged_message(enum opcode opcode, uint32_t stag, uint64_t to, const void *payload,
                              uint32_t length);
struct segment untagged_message(struct peer *peer, enum opcode opcode, const void *payload, uint32_t length);
struct segment read_request_message(struct peer *peer, struct read_request request);
struct segment atomic_request_message(struct peer *peer, struct atomic_request request);
struct segment atomic_response_message(struct peer *peer, uint32_t id, uint64_t original);
/* Returns the ULPDU's length. */
size_t segment_encode(const struct segment *segment, uint8_t *ulpdu);
/* Cuts it at peer->mulpdu_bytes. */
void peer_queue(struct peer *peer, struct segment message);
void peer_send(struct peer *peer, struct segment message);
/* The payload lasts until the next call. */
struct segment peer_read_segment(struct peer *peer);
/* Joins a message's segments into buffer, and returns its first header with the whole length. */
struct segment peer_expect(struct peer *peer, enum opcode opcode, void *buffer, size_t capacity);
struct read_request peer_expect_read_request(struct peer *peer);
struct atomic_request peer_expect_atomic_request(struct peer *peer);
uint64_t peer_expect_atomic_response(struct peer *peer, uint32_t id);
struct terminate peer_expect_terminate(struct peer *peer);
