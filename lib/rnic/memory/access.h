/* From keys to memory: every byte that the device reads or writes for a client is checked here first. */
#pragma once

#include <abi/queues.h>

#include "memory/extent.h"

struct qp;

enum access_verdict {
    ACCESS_OK,
    ACCESS_UNKNOWN_KEY,
    ACCESS_FOREIGN_KEY, /* of another protection domain */
    ACCESS_WRAP,
    ACCESS_BOUNDS,
    ACCESS_RIGHTS,
};

/* Adds length bytes, not 0, to extents. A remote right among those needed lets key be a window's. */
enum access_verdict access_resolve(const struct qp *qp, uint32_t key, uint64_t iova, uint32_t length,
                                   uint32_t needed, struct extents *extents);

/* Sets extents to length bytes from offset in the list, which must be that long. */
enum access_verdict access_resolve_sges(const struct qp *qp, const struct abi_sge *sges, uint32_t offset,
                                        uint32_t length, uint32_t needed, struct extents *extents);
