/*
 * A forked child's copy of the shared pages, which is kept in their homes. It is made before the fork: one
 * made in the child would show the parent's later writes. Every call needs the module's lock.
 */
#pragma once

void snapshot_take(void);
/* In the parent. */
void snapshot_discard(void);
/* In the child, which is left with no shared pages. */
void snapshot_enter(void);
