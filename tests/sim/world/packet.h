/* What the network does to the bytes of an untagged Ethernet frame. */
#pragma once

#include "random.h"

#define PACKET_TOO_BIG_BYTES_MAX 256U

/* False if the frame is not ECN-capable. */
bool packet_mark_congestion(uint8_t *frame);
/* Spares what only Ethernet's own CRC would protect. */
void packet_flip_bit(uint8_t *frame, uint32_t length, struct random *random);
/* Swaps two words of TCP payload, if there are two, which leaves the checksum right. */
void packet_swap_words(uint8_t *frame, uint32_t length, struct random *random);
/* Blanks the TCP options of a SYN whose kinds have their bits set in kinds. */
void packet_strip_options(uint8_t *frame, uint32_t length, uint32_t kinds);
/*
 * Cuts a TCP segment at a random byte, if it has two: the frame keeps the first part. Returns rest's length,
 * or 0.
 */
uint32_t packet_split(uint8_t *frame, uint32_t *length, uint8_t *rest, struct random *random);
/* A router's answer to an IP frame that exceeds mtu. Returns its length. */
uint32_t packet_too_big(uint8_t answer[static PACKET_TOO_BIG_BYTES_MAX], const uint8_t *frame, uint32_t mtu);
/* Mends the IP, TCP and ICMP checksums of any bytes, as far as their lengths make sense. */
void packet_set_checksums(uint8_t *frame, uint32_t length);
