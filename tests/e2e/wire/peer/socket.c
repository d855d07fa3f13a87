/* The peer's byte stream, with control over where TCP cuts it. */
#include "peer.h"

#include <errno.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/param.h>
#include <sys/socket.h>
#include <unistd.h>

struct peer *peer_create(int fd)
{
    struct peer *peer = calloc(1, sizeof(*peer));
    struct timeval patience = {.tv_sec = PATIENCE_S};

    must(peer, "out of memory");
    peer->fd = fd;
    peer->mulpdu_bytes = 1430;
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    /* Room for all that a test sends at a closed window, or behind a hole. */
    setsockopt(fd, SOL_SOCKET, SO_SNDBUFFORCE, &(int){1 << 20}, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof(patience));
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof(patience));
    return peer;
}

void peer_destroy(struct peer *peer)
{
    close(peer->fd);
    free(peer->queued);
    free(peer);
}

void peer_reset(struct peer *peer)
{
    setsockopt(peer->fd, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
    peer_destroy(peer);
}

void peer_queue_bytes(struct peer *peer, const void *bytes, size_t count)
{
    uint8_t *grown = realloc(peer->queued, peer->queued_bytes + count);

    must(grown, "out of memory");
    memcpy(grown + peer->queued_bytes, bytes, count);
    peer->queued = grown;
    peer->queued_bytes += count;
}

void peer_flush_some(struct peer *peer, size_t count)
{
    ssize_t sent = send(peer->fd, peer->queued, count, MSG_EOR | MSG_NOSIGNAL);

    must(sent == (ssize_t)count, "sent %zd bytes of %zu: %s", sent, count, strerror(errno));
    peer->queued_bytes -= count;
    memmove(peer->queued, peer->queued + count, peer->queued_bytes);
}

void peer_flush(struct peer *peer)
{
    peer_flush_some(peer, peer->queued_bytes);
}

void peer_flush_in_pieces(struct peer *peer, size_t piece_bytes)
{
    while (peer->queued_bytes)
        peer_flush_some(peer, MIN(piece_bytes, peer->queued_bytes));
}

void peer_await_acknowledgment(struct peer *peer)
{
    int unacknowledged = 0;

    for (uint64_t began_ms = now_ms(); now_ms() - began_ms < PATIENCE_S * UINT64_C(1000);) {
        must(ioctl(peer->fd, SIOCOUTQ, &unacknowledged) == 0, "SIOCOUTQ: %s", strerror(errno));
        if (!unacknowledged)
            return;
        usleep(50);
    }
    must(false, "%d bytes were never acknowledged", unacknowledged);
}

void peer_read(struct peer *peer, void *bytes, size_t count)
{
    for (size_t done = 0; done < count;) {
        ssize_t got = recv(peer->fd, (uint8_t *)bytes + done, count - done, 0);

        must(got > 0, "the peer got %zu bytes of %zu, then: %s", done, count, got ? strerror(errno) : "FIN");
        done += got;
    }
}

bool peer_has_input(struct peer *peer, int wait_ms)
{
    return poll(&(struct pollfd){.fd = peer->fd, .events = POLLIN}, 1, wait_ms) == 1;
}

static int expect_end(struct peer *peer)
{
    uint8_t bytes[64];
    ssize_t got = recv(peer->fd, bytes, sizeof(bytes), 0);

    must(got <= 0, "%zd bytes came where the stream should end", got);
    return got ? errno : 0;
}

void peer_expect_fin(struct peer *peer)
{
    int error = expect_end(peer);

    must(!error, "no FIN: %s", strerror(error));
}

void peer_expect_close(struct peer *peer)
{
    int error = expect_end(peer);

    must(!error || error == ECONNRESET, "the stream stayed open: %s", strerror(error));
}

int peer_drain(struct peer *peer)
{
    ssize_t got;

    do
        got = recv(peer->fd, peer->ulpdu, sizeof(peer->ulpdu), 0);
    while (got > 0);
    return got ? errno : 0;
}
