/* Finds the queue pairs that have work. Clients take turns, and so do the queue pairs of each. */
#pragma once

#include "queue/qp.h"

static inline void scheduler_add(struct qp *qp)
{
    if (qp->scheduled)
        return;
    qp->scheduled = true;
    if (TAILQ_EMPTY(&qp->seat->ready))
        TAILQ_INSERT_TAIL(&qp_core(qp)->ready, qp->seat, ready_link);
    TAILQ_INSERT_TAIL(&qp->seat->ready, qp, ready_link);
}

/* Takes the queue pair off every list of its core. */
void scheduler_forget(struct qp *qp);
/* Asks the client to ring when it posts a receive. Look in the ring once more afterwards. */
void scheduler_await_receive(struct qp *qp);
void scheduler_end_receive_wait(struct qp *qp);

void scheduler_collect(struct rnic_core *core);
void scheduler_run(struct rnic_core *core);
/* False if there is work after all. */
bool scheduler_sleep(struct rnic_core *core);
void scheduler_wake(struct rnic_core *core);
