/*
 * A key-value store that clients read with one-sided RDMA Reads: a look-up costs the server's CPU nothing.
 *
 *     cc -o kv kv.c $(pkg-config --cflags --libs weft)
 *     weft run -- ./kv serve 7471 colour=blue shape=round &
 *     weft run -- ./kv get 127.0.0.1 7471 colour
 *
 * The server lays a hash table out in registered memory and tells each client where it is. The table never
 * changes afterwards. One that did would need a checksum in each slot, since a Read may overlap a write.
 */
#include <endian.h>
#include <err.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <weft.h>

#define SLOTS 1024U

struct slot {
    char key[32]; /* empty in an unused slot */
    char value[224];
};

/* Travels as the private data of the server's accept. */
struct directory {
    __be64 address;
    __be32 key;
} __attribute__((packed));

/* Where a key is looked for on its nth try: FNV-1a, with linear probing. */
static size_t slot_index(const char *key, uint32_t try)
{
    uint32_t hash = 2166136261U;

    while (*key)
        hash = (hash ^ (uint8_t)*key++) * 16777619U;
    return (hash + try) % SLOTS;
}

static void put(struct slot *table, char *pair)
{
    const char *key = strsep(&pair, "=");

    if (!pair || !*key || strlen(key) >= sizeof(table->key) || strlen(pair) >= sizeof(table->value))
        errx(2, "'%s': want KEY=VALUE, of at most %zu and %zu bytes", key, sizeof(table->key) - 1,
             sizeof(table->value) - 1);
    for (uint32_t try = 0; try < SLOTS; try++) {
        struct slot *slot = &table[slot_index(key, try)];

        if (!*slot->key || strcmp(slot->key, key) == 0) {
            snprintf(slot->key, sizeof(slot->key), "%s", key);
            snprintf(slot->value, sizeof(slot->value), "%s", pair);
            return;
        }
    }
    errx(2, "the table holds only %u keys", SLOTS);
}

/* A listener if host is NULL. Each connection comes with a queue pair and its completion queues. */
static struct rdma_cm_id *create_endpoint(const char *host, const char *port)
{
    struct rdma_addrinfo hints = {.ai_flags = host ? 0 : RAI_PASSIVE, .ai_port_space = RDMA_PS_TCP};
    struct ibv_qp_init_attr queues = {.cap = {1, 1, 1, 1, 0}, .sq_sig_all = 1};
    struct rdma_addrinfo *address;
    struct rdma_cm_id *id;

    if (rdma_getaddrinfo(host ? host : "0.0.0.0", port, &hints, &address) != 0)
        errx(1, "cannot resolve the address, or port %s", port);
    if (rdma_create_ep(&id, address, NULL, &queues) != 0)
        err(1, "cannot create an endpoint");
    rdma_freeaddrinfo(address);
    return id;
}

/* Lends the table to one client, until it leaves. Its look-ups never show here. */
static void lend(struct rdma_cm_id *client, struct slot *table)
{
    struct ibv_mr *region = rdma_reg_read(client, table, SLOTS * sizeof(*table));
    struct rdma_cm_event *farewell;

    if (!region)
        err(1, "cannot register the table");
    struct directory directory = {htobe64((uintptr_t)table), htobe32(region->rkey)};
    struct rdma_conn_param reply = {
        .private_data = &directory, .private_data_len = sizeof(directory), .responder_resources = 1};
    if (rdma_accept(client, &reply) == 0 && rdma_get_cm_event(client->channel, &farewell) == 0)
        rdma_ack_cm_event(farewell);
    rdma_dereg_mr(region);
    rdma_destroy_ep(client);
}

static _Noreturn void serve(const char *port, char **pairs)
{
    /* Any memory would do. This kind is already shared with the daemon, so registering copies nothing. */
    struct slot *table = weft_alloc(SLOTS * sizeof(*table));
    struct rdma_cm_id *client;

    if (!table)
        err(1, "cannot allocate the table");
    while (*pairs)
        put(table, *pairs++);
    struct rdma_cm_id *listener = create_endpoint(NULL, port);
    if (rdma_listen(listener, 16) != 0)
        err(1, "cannot listen on port %s", port);
    while (rdma_get_request(listener, &client) == 0)
        lend(client, table);
    err(1, "cannot take another client");
}

static void read_slot(struct rdma_cm_id *id, struct ibv_mr *copy, struct directory directory, size_t index)
{
    uint64_t address = be64toh(directory.address) + index * sizeof(struct slot);
    struct ibv_wc completion;

    if (rdma_post_read(id, NULL, copy->addr, copy->length, copy, 0, address, be32toh(directory.key)) != 0 ||
        rdma_get_send_comp(id, &completion) != 1)
        err(1, "cannot read the table");
    if (completion.status != IBV_WC_SUCCESS)
        errx(1, "cannot read the table: %s", ibv_wc_status_str(completion.status));
}

static int get(const char *host, const char *port, const char *key)
{
    struct rdma_cm_id *id = create_endpoint(host, port);
    struct slot slot;
    struct ibv_mr *copy = rdma_reg_msgs(id, &slot, sizeof(slot));
    struct directory directory;
    int found = 0;

    if (!copy || rdma_connect(id, &(struct rdma_conn_param){.initiator_depth = 1}) != 0)
        err(1, "cannot connect to %s, port %s", host, port);
    if (id->event->param.conn.private_data_len < sizeof(directory))
        errx(1, "%s, port %s, is not a key-value store", host, port);
    memcpy(&directory, id->event->param.conn.private_data, sizeof(directory));

    for (uint32_t try = 0; try < SLOTS && !found; try++) {
        read_slot(id, copy, directory, slot_index(key, try));
        if (!*slot.key)
            break;
        found = strncmp(slot.key, key, sizeof(slot.key)) == 0;
    }
    if (found)
        printf("%.*s\n", (int)sizeof(slot.value), slot.value);
    else
        warnx("%s: no such key", key);
    rdma_disconnect(id);
    rdma_dereg_mr(copy);
    rdma_destroy_ep(id);
    return !found;
}

int main(int argc, char **argv)
{
    if (argc >= 3 && strcmp(argv[1], "serve") == 0)
        serve(argv[2], argv + 3);
    if (argc == 5 && strcmp(argv[1], "get") == 0)
        return get(argv[2], argv[3], argv[4]);
    errx(2, "usage: kv serve PORT [KEY=VALUE]... | kv get HOST PORT KEY");
}
