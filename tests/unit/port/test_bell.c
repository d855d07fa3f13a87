#include <criterion/criterion.h>
#include <errno.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "memif/bell.h"

static int ends[2];

static void connect_ends(void)
{
    cr_assert_eq(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
}

TestSuite(bell, .init = connect_ends);

Test(bell, rings_once_and_only_for_a_sleeper)
{
    struct bell own;
    struct bell peer;
    eventfd_t rings;

    cr_assert(bell_create(&own, 1518) && bell_send(&own, ends[0]));
    cr_assert_eq(bell_receive(&peer, ends[1]), 0);
    cr_assert_eq(peer.page->frame_bytes_max, 1518);
    bell_ring(&peer);
    cr_assert_neq(eventfd_read(own.event_fd, &rings), 0);

    bell_set_asleep(&own, true);
    bell_ring(&peer);
    bell_ring(&peer);
    cr_assert(eventfd_read(own.event_fd, &rings) == 0 && rings == 1);
}

Test(bell, anything_else_is_refused)
{
    struct bell peer = {0};

    cr_assert_eq(bell_receive(&peer, ends[1]), EAGAIN);
    cr_assert_eq(write(ends[0], "\1", 1), 1);
    cr_assert_eq(bell_receive(&peer, ends[1]), ECONNRESET);
    cr_assert(bell_send(&(struct bell){.page_fd = eventfd(0, 0), .event_fd = eventfd(0, 0)}, ends[0]));
    cr_assert_eq(bell_receive(&peer, ends[1]), EPROTO);
    close(ends[0]);
    cr_assert_eq(bell_receive(&peer, ends[1]), ECONNRESET);
    cr_assert_null(peer.page);
}
