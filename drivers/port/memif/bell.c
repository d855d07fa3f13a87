#include "bell.h"

#include <errno.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <rte_atomic.h>

#define BELL_VERSION 1

struct bell_message {
    struct msghdr header;
    struct iovec data;
    uint8_t version;
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(2 * sizeof(int))];
};

static struct cmsghdr *message_init(struct bell_message *message)
{
    *message = (struct bell_message){
        .header = {.msg_iov = &message->data,
                   .msg_iovlen = 1,
                   .msg_control = message->control,
                   .msg_controllen = sizeof(message->control)},
        .data = {&message->version, sizeof(message->version)},
        .version = BELL_VERSION,
    };
    return CMSG_FIRSTHDR(&message->header);
}

/* Closes the descriptors on failure. */
static bool map_page(struct bell *bell, bool valid)
{
    void *page = valid ? mmap(NULL, sizeof(*bell->page), PROT_READ | PROT_WRITE, MAP_SHARED, bell->page_fd, 0)
                       : MAP_FAILED;

    if (page == MAP_FAILED) {
        close(bell->page_fd);
        close(bell->event_fd);
        return false;
    }
    bell->page = page;
    return true;
}

bool bell_create(struct bell *bell, uint32_t frame_bytes_max)
{
    bell->page_fd = memfd_create("weft-bell", MFD_CLOEXEC);
    bell->event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (!map_page(bell, bell->event_fd >= 0 && ftruncate(bell->page_fd, sizeof(*bell->page)) == 0))
        return false;
    bell->page->frame_bytes_max = frame_bytes_max;
    return true;
}

void bell_destroy(struct bell *bell)
{
    if (!bell->page)
        return;
    munmap(bell->page, sizeof(*bell->page));
    close(bell->page_fd);
    close(bell->event_fd);
    bell->page = NULL;
}

bool bell_send(const struct bell *bell, int socket_fd)
{
    struct bell_message message;
    struct cmsghdr *rights = message_init(&message);
    int fds[] = {bell->page_fd, bell->event_fd};

    rights->cmsg_len = CMSG_LEN(sizeof(fds));
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(rights), fds, sizeof(fds));
    return sendmsg(socket_fd, &message.header, MSG_DONTWAIT | MSG_NOSIGNAL) > 0;
}

int bell_receive(struct bell *bell, int socket_fd)
{
    struct bell_message message;
    const struct cmsghdr *rights = message_init(&message);
    int fds[] = {-1, -1};

    if (recvmsg(socket_fd, &message.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC) < 0)
        return errno;
    if (message.header.msg_controllen == 0 || rights->cmsg_type != SCM_RIGHTS)
        return ECONNRESET;
    memcpy(fds, CMSG_DATA(rights), rights->cmsg_len - CMSG_LEN(0));
    bell->page_fd = fds[0];
    bell->event_fd = fds[1];
    bool valid = message.version == BELL_VERSION && bell->event_fd >= 0 &&
                 lseek(bell->page_fd, 0, SEEK_END) >= (off_t)sizeof(*bell->page);
    return map_page(bell, valid) ? 0 : EPROTO;
}

void bell_set_asleep(const struct bell *bell, bool asleep)
{
    atomic_store_explicit(&bell->page->asleep, asleep, memory_order_relaxed);
    /* Pairs with the barrier in bell_ring(): we see the peer's frames, or it sees us asleep. */
    rte_smp_mb();
}

void bell_ring(const struct bell *bell)
{
    rte_smp_mb(); /* pairs with the barrier in bell_set_asleep() */
    if (atomic_load_explicit(&bell->page->asleep, memory_order_relaxed) &&
        atomic_exchange(&bell->page->asleep, 0))
        eventfd_write(bell->event_fd, 1);
}
