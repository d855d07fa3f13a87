/* The scripted peer itself, against the examples in RFC 5044 4.4. */
#include "rig.h"

#include <string.h>

static void check_send_ends_with(struct peer *peer, size_t fpdu_bytes, const char *crc)
{
    static const uint8_t zeros[24];

    peer->queued_bytes = 0;
    peer_queue(peer, untagged_message(peer, OP_SEND, zeros, sizeof(zeros)));
    must_eq(peer->queued_bytes, fpdu_bytes);
    cr_assert_arr_eq(peer->queued + fpdu_bytes - 4, crc, 4);
}

Test(peer, frames_the_examples_of_the_rfc)
{
    struct peer *peer = peer_create(-1);

    peer->crc = peer->markers_out = true;
    check_send_ends_with(peer, 52, "\x52\x23\x99\x83");
    peer->bytes_out = 492;
    check_send_ends_with(peer, 52, "\x84\x92\x58\x98");
    peer_destroy(peer);
}
