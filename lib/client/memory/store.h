/*
 * Where shared pages are kept: a stretch of a memfd, in which the page for an address is at that address,
 * less base.
 *
 * mremap() can grow a shared mapping without passing any hook, and the new part shows whatever comes next in
 * the file. So each run of pages has a store to itself, further from the next than any mapping can grow.
 */
#pragma once

#include "mappings.h"
#include "range_tree.h"

struct store {
    int fd;
    uint32_t holders;
    dev_t device;
    ino_t inode;
    uintptr_t base;
    size_t page_bytes;
    struct range span;           /* of the file */
    struct range_node leftovers; /* addresses that take in every page that was unmapped and not erased */
    bool may_grow;               /* over those, at any moment */
};

#define HUGE_PAGE_BYTES ((size_t)2 << 20)

/* An empty store in the process's sparse memfd, for pages near address, or NULL. Free until held. */
struct store *store_find_free(uintptr_t address);
/* Maps new huge pages, in a memfd of their own. False if there are too few. */
bool store_map_huge(struct store *store, size_t bytes);
void store_hold(struct store *store);
/* Pages are freed with the last holder. Until then, a mapping that is left may grow back over them. */
void store_release(struct store *store);
void stores_fork_child(void);

/* False under a finite RLIMIT_FSIZE, which the program may set at any time. */
bool stores_are_writable(void);
bool store_has_room_for(const struct store *store, struct range range);
/* The store in the sparse memfd that piece shows, or NULL. */
struct store *store_shown_by(const struct mapping *piece);
/* Whether piece shows the pages that the store keeps for the addresses from origin on. */
bool store_backs(const struct store *store, const struct mapping *piece, uintptr_t origin);

bool store_write(const struct store *store, struct range range);
bool store_read(const struct store *store, struct range range, uintptr_t to);
/* Replaces whatever is mapped at range, in one step. */
bool store_map(const struct store *store, struct range range);
/* Frees the pages. They read as zeros afterwards. */
void store_erase(const struct store *store, struct range range);

/* Notes that range has been unmapped, and that its pages are still in the store. */
void store_add_leftovers(struct store *store, struct range range);
void store_clear_leftovers(struct store *store);
/* The first store that may have leftovers in range and follows `after`, which may be NULL. */
struct store *store_next_with_leftovers(struct range range, const struct store *after);
