/* Shares pages, and makes them private again. Every call needs the module's lock; ranges are whole pages. */
#pragma once

#include "extent.h"

/* Whether pages_share() is worth calling: range is not yet one run, and nothing forbids moving it. */
bool pages_may_share(struct range range);
/*
 * The daemon maps a region from one store. So this is the store of the longest run in range; or else of one
 * in near, which a later region may span; or else a free one. NULL if there is none.
 */
struct store *pages_choose_store(struct range range, struct range near);
/* Moves what it safely can. The pages must be present, and the daemon must not be touching them. */
void pages_share(struct store *store, struct range range);

/* The longest run of range that lies in one store, or NULL. */
struct store *pages_window(struct range range, struct range *window);

/* Makes moved pages private again. Any that it cannot move stay shared and watched, and so still work. */
void pages_unshare(struct range range);
/* The same, for pages that another thread may be passing to realloc(). Leaves those that it could grow. */
void pages_release(struct range range);
/* Takes the shared pages that are no longer mapped in range off the books. */
void pages_forget_unmapped(struct range range);
/*
 * Frees the pages in range that were forgotten. Not for the watcher: the thread that unmapped them has gone
 * on, and may be growing a mapping back over them.
 */
void pages_free_unmapped(struct range range);
/* The program has moved range elsewhere with mremap(): makes the pages private there. */
void pages_follow(struct range range, uintptr_t moved_to);

/* What MADV_DONTNEED does to private memory. */
void pages_zero(struct range range);
/* Makes advice outlast the sharing. */
void pages_keep_advice(struct range range, int advice);
