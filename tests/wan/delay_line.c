/* Hands the packets routed into a tun interface back to the kernel, later. For kernels without netem. */
#include <err.h>
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <base/clock.h>

#define PACKET_BYTES_MAX 1500
#define LANE_PACKETS     8192U
#define READS_PER_TURN   16

struct packet {
    uint64_t due_ns;
    size_t length;
    uint8_t bytes[PACKET_BYTES_MAX];
};

/* All of a lane's packets wait equally long, so they leave in order. */
struct lane {
    uint64_t delay_ns;
    uint32_t head, tail;
    struct packet packets[LANE_PACKETS];
};

static struct lane prompt, late;

static int open_tun(const char *name)
{
    struct ifreq request = {.ifr_flags = IFF_TUN | IFF_NO_PI};
    int tun = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);

    snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
    if (tun < 0 || ioctl(tun, TUNSETIFF, &request) != 0)
        err(EXIT_FAILURE, "cannot create %s", name);
    return tun;
}

static uint64_t parse_number(const char *text)
{
    char *end;
    uint64_t number = strtoull(text, &end, 10);

    if (end == text || *end)
        errx(EXIT_FAILURE, "%s is not a whole number", text);
    return number;
}

static bool take(int tun, struct lane *lane)
{
    struct packet *packet = &lane->packets[lane->tail % LANE_PACKETS];

    if (lane->tail - lane->head == LANE_PACKETS)
        errx(EXIT_FAILURE, "over %u packets are in the line", LANE_PACKETS);
    ssize_t length = read(tun, packet->bytes, sizeof(packet->bytes));

    if (length <= 0)
        return false;
    packet->length = (size_t)length;
    packet->due_ns = clock_now_ns() + lane->delay_ns;
    lane->tail++;
    return true;
}

/* Returns when the next packet is due. */
static uint64_t release(int tun, struct lane *lane, uint64_t now_ns)
{
    for (; lane->head != lane->tail; lane->head++) {
        const struct packet *packet = &lane->packets[lane->head % LANE_PACKETS];

        if (packet->due_ns > now_ns)
            return packet->due_ns;
        if (write(tun, packet->bytes, packet->length) < 0)
            warn("cannot pass a packet on");
    }
    return NEVER_NS;
}

int main(int argc, char **argv)
{
    if (argc != 5)
        errx(EXIT_FAILURE, "usage: delay-line INTERFACE DELAY_US LATE_PER_MILLE LATE_BY_US");
    prompt.delay_ns = parse_number(argv[2]) * NS_PER_US;
    late.delay_ns = prompt.delay_ns + parse_number(argv[4]) * NS_PER_US;
    uint64_t late_per_mille = parse_number(argv[3]);
    struct pollfd tun = {.fd = open_tun(argv[1]), .events = POLLIN};

    prctl(PR_SET_TIMERSLACK, 1);
    fputs("ready\n", stderr);
    while (!(tun.revents & POLLERR)) {
        for (int reads = 0; reads < READS_PER_TURN; reads++)
            if (!take(tun.fd, (uint64_t)random() % 1000 < late_per_mille ? &late : &prompt))
                break;
        uint64_t now_ns = clock_now_ns();
        uint64_t prompt_ns = release(tun.fd, &prompt, now_ns);
        uint64_t late_ns = release(tun.fd, &late, now_ns);
        uint64_t wait_ns = MIN(MIN(prompt_ns, late_ns) - now_ns, NS_PER_S - 1);

        ppoll(&tun, 1, &(struct timespec){.tv_nsec = (long)wait_ns}, NULL);
    }
    errx(EXIT_FAILURE, "%s has gone", argv[1]);
}
