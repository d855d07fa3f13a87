/* What the kernel has mapped in this process. Nothing here allocates. */
#pragma once

#include <sys/types.h>

#include "system.h"

struct mapping {
    struct range range;
    int protection; /* PROT_* */
    bool shared;
    dev_t device;
    ino_t inode; /* 0 for anonymous memory */
    uint64_t file_offset;
};

/* A walk towards higher addresses. */
struct mappings {
    int fd;
    bool failed; /* so a mapping that was not found may yet exist */
    struct mapping latest;
    size_t taken, filled;
    char text[2048];
};

void mappings_open(struct mappings *walk);
void mappings_close(struct mappings *walk);
/* Takes the next mapped piece off the front of *rest, and describes only that piece. */
bool mappings_take(struct mappings *walk, struct range *rest, struct mapping *piece);

/*
 * Whether the process can spare this many more mappings for a piece of memory of this size. A program that
 * runs out can neither allocate nor start threads. Needs the module's lock.
 */
bool mappings_can_spare(uint32_t count, size_t bytes);
/* Says that some were given back, which brings the next count forward. */
void mappings_released(void);
