/* Captures are read back by libpcap. */
#include <criterion/criterion.h>
#include <errno.h>
#include <fcntl.h>
#include <pcap/pcap.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "capture.h"

#include <rte_mbuf.h>

static void offer(struct capture *capture, uint16_t length)
{
    static uint8_t bytes[9014];
    struct rte_mbuf frame = {.buf_addr = bytes, .data_len = length, .pkt_len = length};

    memset(bytes, length, length);
    capture_frames(capture, CAPTURE_OUT, &(struct rte_mbuf *){&frame}, 1);
}

Test(capture, frames_of_every_alignment_read_back_whole)
{
    int fd = memfd_create("capture", 0);
    struct capture *capture = capture_start(fd);
    char why[PCAP_ERRBUF_SIZE];
    struct pcap_pkthdr *header;
    const uint8_t *bytes;

    for (uint16_t length = 9000; length <= 9014; length++)
        offer(capture, length);
    struct dataplane_capture_result result = capture_stop(capture);
    cr_assert(result.frames == 15 && result.dropped == 0 && result.error == 0);

    lseek(fd, 0, SEEK_SET);
    pcap_t *file = pcap_fopen_offline(fdopen(fd, "r"), why);
    cr_assert(file, "%s", why);
    cr_assert_eq(pcap_datalink(file), DLT_EN10MB);
    for (uint16_t length = 9000; length <= 9014; length++) {
        cr_assert_eq(pcap_next_ex(file, &header, &bytes), 1);
        cr_assert(header->caplen == length && header->len == length);
        cr_assert(bytes[0] == (uint8_t)length && bytes[length - 1] == (uint8_t)length);
        cr_assert_leq(labs(time(NULL) - header->ts.tv_sec), 3600);
    }
    cr_assert_eq(pcap_next_ex(file, &header, &bytes), PCAP_ERROR_BREAK);
    pcap_close(file);
}

static struct dataplane_capture_result flood(int fd)
{
    struct capture *capture = capture_start(fd);

    for (int frame = 0; frame < 5000; frame++)
        offer(capture, 9014);
    struct dataplane_capture_result result = capture_stop(capture);
    cr_assert(result.dropped > 0 && result.frames + result.dropped == 5000);
    return result;
}

Test(capture, a_reader_that_stalls_or_leaves_holds_nothing_up)
{
    int ends[2];

    (void)signal(SIGPIPE, SIG_IGN);
    cr_assert_eq(pipe(ends), 0);
    cr_assert_eq(flood(ends[1]).error, ETIMEDOUT);
    close(ends[0]);
    cr_assert_eq(flood(ends[1]).error, EPIPE);
}

Test(capture, a_full_disk_is_reported)
{
    cr_assert_eq(flood(open("/dev/full", O_WRONLY)).error, ENOSPC);
}

Test(capture, a_descriptor_that_cannot_be_written_is_refused)
{
    cr_assert(!capture_start(open("/dev/null", O_RDONLY)) && errno == EBADF);
    cr_assert(!capture_start(-1) && errno == EBADF);
}
