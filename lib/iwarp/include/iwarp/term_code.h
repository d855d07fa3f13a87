/* Every layer's verdicts, as a Terminate carries them (RFC 5040 4.8, 5041 7.2, 5044 8, 6581 8). */
#pragma once

#include <stdint.h>

/* X(name, layer and type and code, meaning) */
#define TERM_CODES(X)                                                                                        \
    X(RDMAP_LOCAL, 0x0000, "local catastrophic error")                                                       \
    X(RDMAP_INVALID_STAG, 0x0100, "invalid STag")                                                            \
    X(RDMAP_BOUNDS, 0x0101, "outside the region")                                                            \
    X(RDMAP_RIGHTS, 0x0102, "access rights violation")                                                       \
    X(RDMAP_FOREIGN_STAG, 0x0103, "STag of another stream")                                                  \
    X(RDMAP_TO_WRAP, 0x0104, "tagged offset wraps")                                                          \
    X(RDMAP_CANNOT_INVALIDATE, 0x0109, "STag cannot be invalidated")                                         \
    X(RDMAP_PROTECTION, 0x01ff, "protection error")                                                          \
    X(RDMAP_VERSION, 0x0205, "invalid RDMAP version")                                                        \
    X(RDMAP_OPCODE, 0x0206, "unexpected opcode")                                                             \
    X(RDMAP_STREAM_FAILED, 0x0207, "catastrophic error on this stream")                                      \
    X(RDMAP_ALL_FAILED, 0x0208, "catastrophic error on all streams")                                         \
    X(RDMAP_INVALIDATE_FAILED, 0x0209, "STag cannot be invalidated")                                         \
    X(RDMAP_MALFORMED, 0x02ff, "malformed message")                                                          \
    X(DDP_LOCAL, 0x1000, "local catastrophic DDP error")                                                     \
    X(DDP_INVALID_STAG, 0x1100, "invalid STag for placement")                                                \
    X(DDP_BOUNDS, 0x1101, "placement outside the region")                                                    \
    X(DDP_FOREIGN_STAG, 0x1102, "placement by an STag of another stream")                                    \
    X(DDP_TO_WRAP, 0x1103, "placement offset wraps")                                                         \
    X(DDP_TAGGED_VERSION, 0x1104, "invalid DDP version")                                                     \
    X(DDP_INVALID_QN, 0x1201, "invalid queue number")                                                        \
    X(DDP_NO_BUFFER, 0x1202, "no receive or Read slot is free")                                              \
    X(DDP_MSN, 0x1203, "MSN out of range")                                                                   \
    X(DDP_MO, 0x1204, "invalid message offset")                                                              \
    X(DDP_TOO_LONG, 0x1205, "message too long for its buffer")                                               \
    X(DDP_UNTAGGED_VERSION, 0x1206, "invalid DDP version")                                                   \
    X(MPA_LOST, 0x2001, "TCP connection closed or lost")                                                     \
    X(MPA_CRC, 0x2002, "wrong CRC")                                                                          \
    X(MPA_MARKER, 0x2003, "marker and length disagree")                                                      \
    X(MPA_BAD_START, 0x2004, "invalid start-up frame")                                                       \
    X(MPA_LOCAL, 0x2005, "local catastrophic MPA error")                                                     \
    X(MPA_IRD, 0x2006, "too little IRD")                                                                     \
    X(MPA_RTR, 0x2007, "no matching ready-to-receive message")

/* Set in every code, because 0x0000 is a cause on the wire. */
#define TERM_PRESENT 0x10000U

enum term_code {
    TERM_NONE,
#define X(name, cause, meaning) TERM_##name = TERM_PRESENT | (cause),
    TERM_CODES(X)
#undef X
};

enum term_kind {
    TERM_KIND_PROTECTION = 0x01,
    TERM_KIND_OPERATION = 0x02,
    TERM_KIND_TAGGED = 0x11,
    TERM_KIND_UNTAGGED = 0x12,
};

/* The layer and type. A peer may send any value. */
static inline uint8_t term_kind(enum term_code code)
{
    return (uint8_t)(code >> 8);
}

const char *term_meaning(enum term_code code);
