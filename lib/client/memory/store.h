/* A memfd that holds shared pages. The page for an address is at that address, less base. */
#pragma once

#include "mappings.h"

struct store {
    int fd;
    dev_t device;
    ino_t inode;
    uintptr_t base;
    size_t page_bytes;
};

#define HUGE_PAGE_BYTES ((size_t)2 << 20)

/*
 * The process's one sparse store, as large as the address space, so that the pages of any region lie together
 * in it. NULL if it cannot be made, or does not reach as far as range.
 */
const struct store *store_common(struct range range);
void store_close_common(void);
/* Maps new huge pages, in a store of their own. False if there are too few. */
bool store_map_huge(struct store *store, size_t bytes);

/* Whether piece shows the pages that the store keeps for the addresses from origin on. */
bool store_backs(const struct store *store, const struct mapping *piece, uintptr_t origin);
bool store_write(const struct store *store, struct range range);
bool store_read(const struct store *store, struct range range, uintptr_t to);
/* Replaces whatever is mapped at range, in one step. */
bool store_map(const struct store *store, struct range range);
/* Frees the pages. They read as zeros afterwards. */
void store_erase(const struct store *store, struct range range);
