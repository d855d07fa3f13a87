/* Memory windows. Work requests bind and invalidate them on any core, so each has a lock. */
#pragma once

#include <abi/queues.h>

#include "memory/region.h"

struct qp;

/* What a key allows: a range of a region, under a name. */
struct grant {
    struct region *region;
    uint32_t access;
    uint64_t iova, length;
    uint64_t address; /* of iova, in the client */
};

int window_alloc(struct call *call);
int window_free(struct call *call);

bool window_bind(const struct qp *qp, const struct abi_bind *bind);
/* Only a type 2 window can be invalidated, and a peer may do it only on the queue pair that bound it. */
bool window_invalidate(const struct qp *qp, uint32_t key, bool by_peer);
bool window_can_invalidate(const struct qp *qp, uint32_t key);
/* False unless the window is bound under this key, for this queue pair's use. */
bool window_grant(struct keyed *keyed, const struct qp *qp, uint32_t key, struct grant *grant);
