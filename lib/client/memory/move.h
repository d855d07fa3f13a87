/*
 * Swaps the pages of one mapping for a copy, under the program's feet. Other threads' writes wait meanwhile.
 *
 * Shared pages keep a home: an empty private mapping of the same size, which is filled and put in their place
 * to make them private again. Where it can be, the home is the program's own mapping, set aside. That one
 * keeps its advice and memory policy, and is the only one that the kernel will join to its old neighbours.
 */
#pragma once

#include "store.h"

/* Returns the home; or 0, with nothing changed. */
uintptr_t move_in(const struct store *store, struct range range);
/* Uses the home up; or returns false, with nothing changed. origin is where the pages were moved in. */
bool move_out(const struct store *store, const struct mapping *piece, uintptr_t origin, uintptr_t home);

/* The last step of move_out(), for a home that is full already. */
bool home_enter(const struct mapping *piece, uintptr_t home);
void home_empty(struct range home);
void home_free(struct range home);
