/*
 * weft-copy [FILE]: moves a file, piece by piece, into another process by RDMA Write, fetches each piece back
 * by RDMA Read, and compares. With no file it uses random bytes.
 */
#include <errno.h>
#include <rdma/rdma_verbs.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <base/clock.h>
#include <base/log.h>

#define PIECE_BYTES  ((size_t)4 << 20)
#define RANDOM_BYTES (UINT64_C(64) << 20)

/* The receiver's buffer, sent as private data. Both ends are on one host, so in its byte order. */
struct window {
    uint64_t address;
    uint32_t rkey;
};

struct sender {
    struct rdma_cm_id *id;
    struct window window;
    struct ibv_mr *source, *returned;
    uint64_t bytes, write_ns, read_ns;
};

static void require(bool succeeded, const char *what)
{
    if (succeeded)
        return;
    log_error("%s: %s", what, strerror(errno));
    exit(EXIT_FAILURE);
}

static struct rdma_cm_id *create_endpoint(uint16_t port, int flags)
{
    struct rdma_addrinfo hints = {.ai_flags = flags, .ai_port_space = RDMA_PS_TCP};
    struct rdma_addrinfo *address = NULL;
    struct ibv_qp_init_attr queues = {.cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC, .sq_sig_all = 1};
    struct rdma_cm_id *id = NULL;
    char service[8];

    (void)snprintf(service, sizeof(service), "%u", port);
    require(rdma_getaddrinfo("127.0.0.1", service, &hints, &address) == 0, "rdma_getaddrinfo");
    require(rdma_create_ep(&id, address, NULL, &queues) == 0, "rdma_create_ep");
    rdma_freeaddrinfo(address);
    return id;
}

static struct ibv_mr *register_piece(struct rdma_cm_id *id, unsigned access)
{
    void *bytes = aligned_alloc((size_t)getpagesize(), PIECE_BYTES);

    require(bytes, "aligned_alloc");
    struct ibv_mr *region = ibv_reg_mr(id->pd, bytes, PIECE_BYTES, IBV_ACCESS_LOCAL_WRITE | access);
    require(region, "ibv_reg_mr");
    return region;
}

/* Once connected it does nothing at all, which is the point of RDMA. */
static _Noreturn void receive(int port_pipe)
{
    struct rdma_cm_id *listener = create_endpoint(0, RAI_PASSIVE);
    struct rdma_cm_id *id = NULL;

    require(rdma_listen(listener, 1) == 0, "rdma_listen");
    uint16_t port = ntohs(rdma_get_src_port(listener));
    require(write(port_pipe, &port, sizeof(port)) == sizeof(port), "write");
    require(rdma_get_request(listener, &id) == 0, "rdma_get_request");

    struct ibv_mr *region = register_piece(id, IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ);
    struct window window = {.address = (uintptr_t)region->addr, .rkey = region->rkey};
    struct rdma_conn_param parameters = {
        .private_data = &window, .private_data_len = sizeof(window), .responder_resources = 1};
    require(rdma_accept(id, &parameters) == 0, "rdma_accept");
    for (;;)
        pause();
}

static pid_t start_receiver(uint16_t *port)
{
    int ends[2];

    require(pipe(ends) == 0, "pipe");
    pid_t pid = fork();
    require(pid >= 0, "fork");
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        close(ends[0]);
        receive(ends[1]);
    }
    close(ends[1]);
    if (read(ends[0], port, sizeof(*port)) != sizeof(*port))
        exit(EXIT_FAILURE); /* it has said why */
    close(ends[0]);
    return pid;
}

static struct sender connect_sender(uint16_t port)
{
    struct sender sender = {.id = create_endpoint(port, 0)};

    sender.source = register_piece(sender.id, 0);
    sender.returned = register_piece(sender.id, 0);
    require(rdma_connect(sender.id, &(struct rdma_conn_param){.initiator_depth = 1}) == 0, "rdma_connect");
    const struct rdma_conn_param *reply = &sender.id->event->param.conn;
    errno = EPROTO;
    require(reply->private_data_len >= sizeof(sender.window), "the receiver's private data");
    memcpy(&sender.window, reply->private_data, sizeof(sender.window));
    return sender;
}

/* Returns how long it took. */
static uint64_t transfer(const struct sender *sender, enum ibv_wr_opcode opcode, const struct ibv_mr *local,
                         size_t length)
{
    struct ibv_sge sge = {.addr = (uintptr_t)local->addr, .length = (uint32_t)length, .lkey = local->lkey};
    struct ibv_send_wr request = {.opcode = opcode,
                                  .sg_list = &sge,
                                  .num_sge = 1,
                                  .wr.rdma = {sender->window.address, sender->window.rkey}};
    struct ibv_send_wr *refused = NULL;
    struct ibv_wc completion;
    uint64_t start_ns = clock_now_ns();

    errno = ibv_post_send(sender->id->qp, &request, &refused);
    require(errno == 0, "ibv_post_send");
    require(rdma_get_send_comp(sender->id, &completion) == 1, "rdma_get_send_comp");
    if (completion.status != IBV_WC_SUCCESS) {
        log_error("the transfer failed: %s", ibv_wc_status_str(completion.status));
        exit(EXIT_FAILURE);
    }
    return clock_now_ns() - start_ns;
}

static bool copy_piece(struct sender *sender, size_t length)
{
    const uint8_t *source = sender->source->addr;
    uint8_t *returned = sender->returned->addr;

    for (size_t i = 0; i < length; i++)
        returned[i] = (uint8_t)~source[i]; /* so that a byte which never arrives cannot match */
    sender->write_ns += transfer(sender, IBV_WR_RDMA_WRITE, sender->source, length);
    sender->read_ns += transfer(sender, IBV_WR_RDMA_READ, sender->returned, length);
    if (memcmp(source, returned, length) != 0) {
        log_error("the piece at offset %ju came back changed", (uintmax_t)sender->bytes);
        return false;
    }
    sender->bytes += length;
    return true;
}

static void print_rate(const char *operation, uint64_t bytes, uint64_t elapsed_ns)
{
    printf("  %-11s%ju bytes in %.1f ms, %.1f Gb/s\n", operation, (uintmax_t)bytes, (double)elapsed_ns / 1e6,
           8.0 * (double)bytes / (double)elapsed_ns);
}

int main(int argc, char **argv)
{
    const char *path = argc > 1 ? argv[1] : "/dev/urandom";
    uint64_t most_bytes = argc > 1 ? UINT64_MAX : RANDOM_BYTES;
    uint16_t port = 0;
    size_t length = 0;

    FILE *file = fopen(path, "re");
    require(file, path);
    pid_t receiver = start_receiver(&port);
    struct sender sender = connect_sender(port);
    do {
        length = fread(sender.source->addr, 1, PIECE_BYTES, file);
        require(!ferror(file), path);
        if (!copy_piece(&sender, length))
            return EXIT_FAILURE;
    } while (length == PIECE_BYTES && sender.bytes < most_bytes);

    rdma_disconnect(sender.id);
    kill(receiver, SIGKILL);
    waitpid(receiver, NULL, 0);
    print_rate("RDMA Write", sender.bytes, sender.write_ns);
    print_rate("RDMA Read", sender.bytes, sender.read_ns);
    puts("  every byte came back the same");
    return EXIT_SUCCESS;
}
