/* The books: which runs of pages are shared. Every call needs the module's lock; ranges are whole pages. */
#pragma once

#include "range_tree.h"
#include "store.h"

/* Extents never overlap. Each holds its store, and has a home (move.h). */
struct extent {
    struct range_node node;
    struct store *store;
    uintptr_t home;
    bool shared_from_birth;
    bool unfenced; /* realloc() may grow or move it at any moment (growth.h) */
};

/* Whether its pages go back to private memory with their last region. */
static inline bool extent_is_movable(const struct extent *extent)
{
    return !extent->shared_from_birth && !extent->unfenced;
}

/* For finding overlaps and gaps. */
const struct range_tree *extents(void);
/* The extent that ends at address or runs across it, or NULL. */
struct extent *extent_before(uintptr_t address);
/* Takes the next shared piece off the front of *rest. The caller may change the books between calls. */
struct extent *extent_take(struct range *rest, struct range *piece);
struct range extent_home_of(const struct extent *extent, struct range piece);

/* Enters a record that the caller has filled in. */
void extent_add(struct extent *record);
/* Enters pages that are mapped from the store already, and gives them a home. NULL on failure. */
struct extent *extent_adopt(struct store *store, struct range range, bool shared_from_birth);
/* Takes piece, which lies in one extent, off the books. Uses up spare, a record for what lies behind it. */
void extent_cut(struct range piece, struct extent *spare);

/* The books no longer match the mappings, for want of memory or descriptors. New regions stay indirect. */
void extents_distrust(void);
bool extents_are_trusted(void);
/* For pages that may stay mapped, but cannot stay on the books: their store is never emptied or reused. */
void extents_abandon(struct store *store);

/* Forgets the parent's extents, and leaves their pages alone. */
void extents_fork_child(void);
