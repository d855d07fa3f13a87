/*
 * Shared mappings that mremap() has grown behind the hooks, as realloc() does to a block that it had shrunk
 * to one page. Every call needs the module's lock.
 */
#pragma once

#include "system.h"

/*
 * Takes note if an unmapping that passed no hook has cut a run down to its first page, and so broken its
 * fence. Such pages stay shared and watched until they are unmapped, since no move could be sure to find
 * them.
 */
void growth_expect(struct range unmapped);

/*
 * Growth in place raises no event, so it is looked for whenever the books are about to be relied on. This
 * enters what it finds in range, or in the mapping that follows, with the pages `shift` bytes further on.
 * False if the mappings could not be read.
 */
bool growth_adopt(struct range range, uintptr_t shift);

/* Makes what a move has added behind end private and blank. The thread must still be inside mremap(). */
void growth_blank(uintptr_t end);
