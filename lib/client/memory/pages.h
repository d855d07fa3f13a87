/* Which of the program's pages are shared. Every call needs the module's lock; ranges are whole pages. */
#pragma once

#include "range_tree.h"
#include "store.h"

/* For finding overlaps and gaps. */
const struct range_tree *pages_shared(void);

/* Whether pages_share() is worth calling: some of range is private, and nothing forbids moving it. */
bool pages_may_share(struct range range);
/* Moves what it safely can. The pages must be present, and the daemon must not be touching them. */
void pages_share(struct range range);
/* Records pages that were mapped from the store at birth, and stay shared until they are unmapped. */
bool pages_adopt(const struct store *store, struct range range);

/* The longest run of range that lies in one store, or NULL. */
const struct store *pages_window(struct range range, struct range *window);

/* Makes moved pages private again. Any that it cannot move stay shared and watched, and so still work. */
void pages_unshare(struct range range);
/* Frees the shared pages that are no longer mapped in range. */
void pages_forget_unmapped(struct range range);
/* The program has moved range elsewhere with mremap(): makes the pages private there. */
void pages_follow(struct range range, uintptr_t moved_to);

/* What MADV_DONTNEED does to private memory. */
void pages_zero(struct range range);
/* Makes advice outlast the sharing. */
void pages_keep_advice(struct range range, int advice);

/* The copy is made before the fork: one made in the child would show the parent's later writes. */
void pages_fork_prepare(void);
void pages_fork_parent(void);
void pages_fork_child(void);
