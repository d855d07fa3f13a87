/* Makes up the next work request, applies it to the model, and posts it. */
#include "workload.h"

#define FAULTY_BYTES 24U

static struct random *random_of(const struct end *end)
{
    return end->program->workload->random;
}

static uint32_t pick_length(const struct end *end)
{
    struct random *random = random_of(end);
    uint32_t most = end->program->workload->message_bytes_max;

    return RANDOM_PICK(random, most, random_scale(random, most), random_scale(random, most),
                       random_between(random, 0, most));
}

static enum ibv_wr_opcode pick_opcode(const struct end *end)
{
    const struct window *lent = &end->peer->window;
    enum ibv_wr_opcode opcode =
        RANDOM_PICK(random_of(end), IBV_WR_SEND, IBV_WR_SEND, IBV_WR_SEND_WITH_IMM, IBV_WR_RDMA_WRITE,
                    IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_WRITE_WITH_IMM, IBV_WR_RDMA_READ,
                    IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_BIND_MW,
                    IBV_WR_LOCAL_INV, IBV_WR_SEND_WITH_INV);

    if (opcode == IBV_WR_BIND_MW && lent->state != WINDOW_FREE)
        return IBV_WR_RDMA_WRITE;
    if (opcode == IBV_WR_LOCAL_INV && (lent->state != WINDOW_BOUND || lent->used_until > end->peer->retired))
        return IBV_WR_RDMA_READ;
    if (opcode == IBV_WR_SEND_WITH_INV && end->window.state != WINDOW_BOUND)
        return IBV_WR_SEND;
    if (opcode == IBV_WR_SEND_WITH_IMM && !end->connection->by_hand)
        return IBV_WR_SEND;
    return opcode;
}

static bool overlap(const struct work *a, const struct work *b)
{
    return a->length && b->length && a->target < b->target + b->length && b->target < a->target + a->length;
}

static bool overlaps_unfinished(const struct end *end, const struct work *work,
                                bool (*kind)(const struct work *))
{
    for (const struct work *earlier = end->works + end->retired; earlier < work; earlier++) {
        if (kind(earlier) && overlap(earlier, work))
            return true;
    }
    return false;
}

/* Picks the part of the target, and the key that reaches it. */
static void aim(struct end *end, struct work *work, struct send *send, uint32_t alignment)
{
    struct random *random = random_of(end);
    uint64_t room = end->program->workload->target_bytes - work->length;
    const struct region *region = &end->peer->program->regions[random_below(random, REGION_READ_ONLY)];

    if (end->window.state == WINDOW_BOUND && random_one_in(random, 2)) {
        region = &end->window.region;
        end->window.used_until = end->posted + 1;
    }
    work->target = end->target + RANDOM_PICK(random, 0, room, random_between(random, 0, room),
                                             random_between(random, 0, room)) /
                                     alignment * alignment;
    send->header.remote_key = region->key;
    send->header.remote_address = region->base + work->target;
}

static uint8_t *modelled_target(const struct end *end, const struct work *work)
{
    return end->peer->program->expected + work->target;
}

static void change_target(struct end *end, struct work *work, const void *data)
{
    /* A Read may see later Writes, unless they are fenced. */
    if (overlaps_unfinished(end, work, work_fetches))
        work->flags |= IBV_SEND_FENCE;
    for (struct work *earlier = end->works; earlier < work; earlier++)
        earlier->overwritten |= overlap(earlier, work);
    if (!work->condemned && !end->peer->program->dead)
        memcpy(modelled_target(end, work), data, work->length);
}

static uint64_t local_area(const struct end *end)
{
    return end->areas + end->posted % end->send_slots * area_bytes(end->program->workload);
}

static void scatter(struct end *end, struct work *work, struct send *send)
{
    work->local = buffer_scatter(end->program, local_area(end), work->length);
    buffer_to_sges(end->program, &work->local, send->body.sges);
    send->header.count = work->local.count;
}

static void carry_payload(struct end *end, struct work *work, struct send *send)
{
    work->data = allocate(work->length);
    random_fill(random_of(end), work->data, work->length);
    if (work->length <= ABI_INLINE_BYTES_MAX && random_one_in(random_of(end), 2)) {
        work->flags |= IBV_SEND_INLINE;
        send->header.count = work->length;
        memcpy(send->body.inline_data, work->data, work->length);
    } else {
        scatter(end, work, send);
        buffer_write(end->program, &work->local, work->data);
    }
}

static void fetch_target(struct end *end, struct work *work)
{
    work->data = memcpy(allocate(work->length), modelled_target(end, work), work->length);
}

static void make_transfer(struct end *end, struct work *work, struct send *send)
{
    work->length = pick_length(end);
    aim(end, work, send, 1);
    /* Eager placement may overtake anything that is not yet placed. */
    if (end->peer->program->node->params.config.eager_placement &&
        overlaps_unfinished(end, work, work_writes))
        work->opcode = IBV_WR_RDMA_READ;
    if (work->opcode == IBV_WR_RDMA_READ) {
        scatter(end, work, send);
        fetch_target(end, work);
    } else {
        carry_payload(end, work, send);
        change_target(end, work, work->data);
    }
}

static void make_atomic(struct end *end, struct work *work, struct send *send)
{
    struct random *random = random_of(end);
    struct abi_atomic *atomic = &send->body.atomic;
    uint64_t value;

    work->length = sizeof(value);
    aim(end, work, send, sizeof(value));
    fetch_target(end, work);
    memcpy(&value, work->data, sizeof(value));
    work->local = (struct buffer){1, {{round_up(local_area(end), sizeof(value)), sizeof(value)}}};
    buffer_to_sges(end->program, &work->local, &atomic->result);
    send->header.count = 1;
    atomic->compare_add = RANDOM_PICK(random, value, random_next(random));
    atomic->swap = random_next(random);
    if (work->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        value += atomic->compare_add;
    else if (value == atomic->compare_add)
        value = atomic->swap;
    change_target(end, work, &value);
}

static void make_bind(struct end *end, struct send *send)
{
    struct window *window = &end->peer->window;
    const struct region *region = &end->program->regions[random_below(random_of(end), REGION_READ_ONLY)];

    window->state = WINDOW_CHANGING;
    window->region = (struct region){ibv_inc_rkey(window->region.key), region->base};
    send->body.bind = (struct abi_bind){
        .address = region->base + end->peer->target,
        .length = end->program->workload->target_bytes,
        .region_key = region->key,
        .window_key = window->region.key,
        .access = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
        .window_type = IBV_MW_TYPE_2,
    };
}

static void invalidate(struct window *window, struct work *work)
{
    window->state = WINDOW_CHANGING;
    work->immediate = window->region.key;
}

/* A short Write or Read that is wrong in one way. It must change nothing. */
static void make_faulty(struct end *end, struct work *work, struct send *send)
{
    const struct program *peer = end->peer->program;
    const struct region *region = &peer->regions[random_below(random_of(end), REGION_READ_ONLY)];

    work->opcode = RANDOM_PICK(random_of(end), IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ);
    work->local = (struct buffer){1, {{local_area(end), FAULTY_BYTES}}};
    buffer_to_sges(end->program, &work->local, send->body.sges);
    send->header = (struct abi_send_header){
        .count = 1, .remote_key = region->key, .remote_address = region->base + end->target};

    switch (random_below(random_of(end), 5)) {
    case 0:
        send->header.remote_key ^= 0x80;
        break;
    case 1:
        send->header.remote_address = region->base + peer->memory_bytes - FAULTY_BYTES + 1;
        break;
    case 2:
        work->opcode = IBV_WR_RDMA_WRITE;
        send->header.remote_key = peer->regions[REGION_READ_ONLY].key;
        send->header.remote_address = peer->regions[REGION_READ_ONLY].base + end->target;
        break;
    case 3:
        send->header.remote_key = end->window.stale_key;
        send->header.remote_address = end->window.region.base + end->target;
        break;
    default:
        send->body.sges[0].key ^= 0x80;
    }
}

static void make_work(struct end *end, struct work *work, struct send *send)
{
    work->opcode = pick_opcode(end);
    work->immediate = random_next(random_of(end));
    switch (work->opcode) {
    case IBV_WR_SEND_WITH_INV:
        invalidate(&end->window, work);
        work->flags |= IBV_SEND_FENCE; /* Reads through the window must be answered first */
        /* fall through */
    case IBV_WR_SEND:
    case IBV_WR_SEND_WITH_IMM:
        work->length = pick_length(end);
        work->target = UINT32_MAX; /* overlaps nothing */
        work->flags |= RANDOM_PICK(random_of(end), 0, IBV_SEND_SOLICITED);
        carry_payload(end, work, send);
        break;
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
    case IBV_WR_ATOMIC_CMP_AND_SWP:
        make_atomic(end, work, send);
        break;
    case IBV_WR_BIND_MW:
        make_bind(end, send);
        break;
    case IBV_WR_LOCAL_INV:
        invalidate(&end->peer->window, work);
        break;
    default:
        make_transfer(end, work, send);
    }
}

void work_post(struct end *end)
{
    struct random *random = random_of(end);
    struct work *work = &end->works[end->posted];
    bool faulty = end->mishap == MISHAP_FAULTY_WORK && end->posted == end->mishap_at;
    struct send send = {0};

    end->faulted |= faulty;
    work->condemned = end->faulted;
    if (faulty) {
        connection_doom(end->connection);
        make_faulty(end, work, &send);
    } else {
        make_work(end, work, &send);
    }

    end->posted++;
    if (end->posted == end->work_count || end->posted - end->retired == end->send_slots ||
        random_one_in(random, end->signal_odds))
        work->flags |= IBV_SEND_SIGNALED;
    if (random_one_in(random, 16))
        work->flags |= IBV_SEND_FENCE;
    send.header.opcode = work->opcode;
    send.header.flags = work->flags;
    send.header.immediate = work->immediate;
    world_trace(end->program->client->world,
                "end %u: post %u: opcode %u, flags %#x, %u bytes at %lu, key %#x%s", end->tag,
                end->posted - 1, work->opcode, work->flags, work->length, work->target,
                send.header.remote_key, faulty ? ", faulty" : "");
    qp_post_send(&end->qp, &send);
}
