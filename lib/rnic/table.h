/* The two ways in which numbers name objects. The control thread changes a table; cores may read it. */
#pragma once

#include <stdatomic.h>

#include <base/util.h>

/* Handles are dense from 1. Growing moves the slots, so no core may be reading then. */
struct handle_table {
    void *_Atomic *slots;
    uint32_t *freed;
    uint32_t capacity, highest, freed_count;
};

static inline void *handle_find(const struct handle_table *table, uint32_t handle)
{
    /* Pairs with the release in handle_add(). */
    return handle < table->capacity ? atomic_load_explicit(&table->slots[handle], memory_order_acquire)
                                    : NULL;
}

bool handle_table_full(const struct handle_table *table);
/* Makes sure that the next handle_add() has a slot. */
bool handle_reserve(struct handle_table *table);
uint32_t handle_next(const struct handle_table *table);
uint32_t handle_add(struct handle_table *table, void *object);
void handle_remove(struct handle_table *table, uint32_t handle);
void handle_table_free(struct handle_table *table);

/*
 * Random 24-bit names, for STags and queue pair numbers. A name's low bits are its slot, and only a name
 * whose slot is free is given out, so a look-up is one load. Doubling keeps the slots apart, and again no
 * core may be reading.
 */
#define NAME_BITS 24

struct named {
    uint32_t name;
};

struct name_table {
    struct named *_Atomic *slots;
    uint32_t capacity, count;
};

static inline struct named *name_find(const struct name_table *table, uint32_t name)
{
    if (table->capacity == 0)
        return NULL;
    /* Pairs with the release in name_add(). */
    struct named *entry =
        atomic_load_explicit(&table->slots[name & (table->capacity - 1)], memory_order_acquire);
    return entry && entry->name == name ? entry : NULL;
}

struct rnic;

bool name_table_full(const struct name_table *table);
/* Makes room, and picks a free name for name_add(). 0 if there is no room. */
uint32_t name_reserve(struct name_table *table, struct rnic *rnic);
void name_add(struct name_table *table, struct named *entry);
void name_remove(struct name_table *table, const struct named *entry);
void name_table_free(struct name_table *table);
