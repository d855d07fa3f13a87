#include "record.h"

#include "system.h"

#define BATCH_BYTES ((size_t)1024 * RECORD_BYTES)

static void *free_list;
static struct range unused;

void *record_get(void)
{
    void *record = free_list;

    if (record) {
        free_list = *(void **)record;
        return record;
    }
    if (range_is_empty(unused)) {
        uintptr_t batch = system_allocate(BATCH_BYTES);

        if (!batch)
            return NULL;
        unused = (struct range){batch, batch + BATCH_BYTES};
    }
    record = pointer_to(unused.start);
    unused.start += RECORD_BYTES;
    return record;
}

void record_put(void *record)
{
    *(void **)record = free_list;
    free_list = record;
}
