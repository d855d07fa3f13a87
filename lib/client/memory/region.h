/* The process's regions, and what the daemon knows of them. Every call needs the module's lock. */
#pragma once

#include "memory.h"
#include "range_tree.h"

int region_add(const struct abi_mr_params *params, struct memory_region **region, uint32_t *key);
int region_remove(struct memory_region *region);

/* Whether range holds registered or shared pages. */
bool regions_touch(struct range range);
/* Regions are numbered as they are made. This is the latest number. */
uint64_t regions_serial(void);

/* Stops the daemon's access to all regions. If it returns true, resume. */
bool regions_pause(void);
/* The same, but gives up on a daemon that does not answer. */
bool regions_try_pause(void);
void regions_resume(void);

/* Tells the daemon that range has a new owner. Regions made since serial are the new owner's own. */
void regions_revoke(struct range range, uint64_t serial);
/* Takes their direct windows from the regions in range. */
void regions_detach(struct range range);

/* While node is listed its pages are neither moved back nor left unwatched, as if a region covered them. */
void regions_reserve(struct range_node *node);
void regions_unreserve(struct range_node *node);
bool regions_reserved(struct range range);
/* Watches again whatever of range still needs it. */
void regions_rewatch(struct range range);

/* Forgets the parent's regions. */
void regions_fork_child(void);
