#include "qp_index.h"

#include "qp.h"

/* A freed slot rests while there are few, so that one stale completion cannot meet its generation again. */
#define FRESH_SLOTS 4096U

static uint32_t take_slot(struct qp_index *index)
{
    uint32_t position = index->oldest_free;

    if (position && index->highest_used >= FRESH_SLOTS) {
        index->oldest_free = index->slots[position].next;
        return position;
    }
    if (index->highest_used == ABI_QP_HANDLES - 1)
        return 0;
    position = ++index->highest_used;
    index->slots[position].tag = position;
    return position;
}

uint32_t qp_index_add(struct qp_index *index, struct qp *qp)
{
    uint32_t position = take_slot(index);

    if (!position)
        return 0;
    index->slots[position].qp = qp;
    return index->slots[position].tag;
}

static uint32_t *bucket_of(struct qp_index *index, uint32_t position)
{
    return &index->buckets[index->slots[position].qp->public.qp_num % QP_INDEX_BUCKETS];
}

void qp_index_add_number(struct qp_index *index, uint32_t tag)
{
    uint32_t position = tag % ABI_QP_HANDLES;
    uint32_t *bucket = bucket_of(index, position);

    index->slots[position].next = *bucket;
    *bucket = position;
}

void qp_index_retire_tag(struct qp_index *index, uint32_t tag)
{
    index->slots[tag % ABI_QP_HANDLES].tag = qp_index_next_tag(tag);
}

void qp_index_remove(struct qp_index *index, uint32_t tag)
{
    uint32_t position = tag % ABI_QP_HANDLES;
    struct qp_index_slot *slot = &index->slots[position];
    uint32_t *chain = bucket_of(index, position);

    while (*chain && *chain != position)
        chain = &index->slots[*chain].next;
    if (*chain)
        *chain = slot->next;
    slot->qp = NULL;
    slot->next = 0;
    *(index->oldest_free ? &index->slots[index->newest_free].next : &index->oldest_free) = position;
    index->newest_free = position;
}

struct qp *qp_index_find_number(const struct qp_index *index, uint32_t number)
{
    uint32_t position = index->buckets[number % QP_INDEX_BUCKETS];

    while (position && index->slots[position].qp->public.qp_num != number)
        position = index->slots[position].next;
    return index->slots[position].qp;
}
