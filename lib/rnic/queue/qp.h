/* Queue pairs. One belongs to a core, and moves only to join a connection on another. */
#pragma once

#include "connect/pairing.h"
#include "core.h"
#include "queue/srq.h"

struct qp {
    struct named named;
    enum ibv_qp_state state;
    struct rnic_core *_Atomic core; /* other cores read it, to forward a doorbell */
    struct rnic_client *client;
    struct seat *seat;
    struct pd *pd;
    struct stream *stream;
    uint32_t refused_access;
    uint32_t tag;

    TAILQ_ENTRY(qp) ready_link;
    bool scheduled;
    bool watched;
    bool starved; /* its last turn ended on an empty send ring, so only new work needs another */
    bool closing; /* work numbered from close_at on is flushed, not sent */
    bool lost_completion;
    bool awaits_srq;

    uint32_t send_slots, send_taken, close_at;
    const struct abi_send *send_ring;
    STAILQ_HEAD(, work) outstanding; /* taken and not yet completed, in order */
    uint32_t outstanding_count;
    struct work *unsent; /* the last of them, until it is all framed */
    struct cq *send_cq, *receive_cq;
    struct abi_qp_state *shared;

    struct srq *srq;
    struct receive_ring receive_ring;
    struct pairing pairing;
    struct receive receive; /* the one being filled */

    TAILQ_ENTRY(qp) srq_link;
    uint32_t handle;
    struct event_source async;
    struct abi_qp_attr attr;
};

static inline uint32_t qp_number(const struct qp *qp)
{
    return qp->named.name;
}

static inline struct rnic_core *qp_core(const struct qp *qp)
{
    return atomic_load_explicit(&qp->core, memory_order_relaxed);
}

static inline void qp_prefetch(const struct qp *qp)
{
    prefetch_bytes(qp, offsetof(struct qp, pairing) + CACHE_LINE_BYTES);
}

int qp_create(struct call *call);
int qp_modify(struct call *call);
int qp_query(struct call *call);
int qp_destroy(struct call *call);
/* For a client that has died: the peer gets a reset. */
int qp_destroy_abruptly(struct call *call);

/* The control thread borrows the queue pair's core and another, and gives back the same two. */
struct rnic_core *qp_borrow_with(struct qp *qp, struct rnic_core *other);
void qp_return_with(struct rnic_core *home, struct rnic_core *other);
/* Both cores must be held, and the queue pair must have no stream. */
void qp_move(struct qp *qp, struct rnic_core *to);

void qp_set_state(struct qp *qp, enum ibv_qp_state state);
/* Forgets all work, without completions. The stream must have ended. */
void qp_reset(struct qp *qp);
/*
 * Enters the error state, and flushes. Work with a status of its own reports that. The stream must have
 * ended.
 */
void qp_fail(struct qp *qp);
/* The same, with an asynchronous event. */
void qp_fail_loudly(struct qp *qp, enum ibv_event_type event);
/* Sends what is already posted, then closes the connection and fails. */
void qp_close(struct qp *qp);
/* Ends a close whose work is done. */
void qp_check_closed(struct qp *qp);
