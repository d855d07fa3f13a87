#include "table.h"

#include <stdlib.h>

#include "device.h"

#define FIRST_CAPACITY 16U
#define NAME_MASK      ((1U << NAME_BITS) - 1)

bool handle_table_full(const struct handle_table *table)
{
    return handle_next(table) >= table->capacity;
}

bool handle_reserve(struct handle_table *table)
{
    if (!handle_table_full(table))
        return true;
    uint32_t capacity = MAX(2 * table->capacity, FIRST_CAPACITY);
    uint32_t *freed = reallocarray(table->freed, capacity, sizeof(*freed));
    if (!freed)
        return false;
    table->freed = freed;
    void *_Atomic *slots = reallocarray((void *)table->slots, capacity, sizeof(*slots));
    if (!slots)
        return false;
    for (uint32_t i = table->capacity; i < capacity; i++)
        atomic_init(&slots[i], NULL);
    table->slots = slots;
    table->capacity = capacity;
    return true;
}

uint32_t handle_next(const struct handle_table *table)
{
    return table->freed_count > 0 ? table->freed[table->freed_count - 1] : table->highest + 1;
}

uint32_t handle_add(struct handle_table *table, void *object)
{
    uint32_t handle = table->freed_count > 0 ? table->freed[--table->freed_count] : ++table->highest;

    atomic_store_explicit(&table->slots[handle], object, memory_order_release);
    return handle;
}

void handle_remove(struct handle_table *table, uint32_t handle)
{
    atomic_store_explicit(&table->slots[handle], NULL, memory_order_relaxed);
    table->freed[table->freed_count++] = handle;
}

void handle_table_free(struct handle_table *table)
{
    free((void *)table->slots);
    free(table->freed);
}

/* At most half full, so that a free name takes two draws on average. */
bool name_table_full(const struct name_table *table)
{
    return table->count >= table->capacity / 2;
}

static bool name_table_grow(struct name_table *table)
{
    struct name_table grown = {.capacity = MAX(2 * table->capacity, FIRST_CAPACITY)};

    if (grown.capacity > NAME_MASK + 1)
        return false;
    grown.slots = calloc(grown.capacity, sizeof(*grown.slots));
    if (!grown.slots)
        return false;
    for (uint32_t i = 0; i < table->capacity; i++)
        if (table->slots[i])
            name_add(&grown, table->slots[i]);
    name_table_free(table);
    *table = grown;
    return true;
}

uint32_t name_reserve(struct name_table *table, struct rnic *rnic)
{
    if (name_table_full(table) && !name_table_grow(table))
        return 0;
    for (;;) {
        uint32_t name = device_random(rnic) & NAME_MASK;

        /* Programs give queue pairs 0, 1 and all ones special meanings, and some hardware does STag 0. */
        if (name > 1 && name != NAME_MASK && !table->slots[name & (table->capacity - 1)])
            return name;
    }
}

void name_add(struct name_table *table, struct named *entry)
{
    atomic_store_explicit(&table->slots[entry->name & (table->capacity - 1)], entry, memory_order_release);
    table->count++;
}

void name_remove(struct name_table *table, const struct named *entry)
{
    atomic_store_explicit(&table->slots[entry->name & (table->capacity - 1)], NULL, memory_order_relaxed);
    table->count--;
}

void name_table_free(struct name_table *table)
{
    free((void *)table->slots);
}
