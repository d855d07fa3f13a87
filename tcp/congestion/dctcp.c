/* DCTCP (RFC 8257): Reno that backs off in proportion to the bytes marked. Without ECN it is plain Reno. */
#include "congestion.h"

#define GAIN (1.0F / 16)

static void estimate_marks(struct dctcp *dctcp, const struct ack_sample *sample)
{
    dctcp->round_bytes += sample->delivered_bytes;
    if (sample->has_ecn_echo)
        dctcp->round_marked_bytes += sample->delivered_bytes;
    if (!sample->starts_round || !dctcp->round_bytes)
        return;
    float unmarked = 1 - (float)dctcp->round_marked_bytes / (float)dctcp->round_bytes;

    dctcp->calm += GAIN * (unmarked - dctcp->calm);
    dctcp->round_bytes = 0;
    dctcp->round_marked_bytes = 0;
}

static void dctcp_acked(struct congestion *cc, const struct ack_sample *sample)
{
    struct dctcp *dctcp = &cc->dctcp;

    estimate_marks(dctcp, sample);
    if (sample->may_grow) {
        dctcp->credit_bytes += congestion_slow_start(cc, sample->delivered_bytes);
        if (dctcp->credit_bytes >= cc->cwnd) {
            dctcp->credit_bytes %= cc->cwnd;
            congestion_grow(cc, sample->mss);
        }
    }
    congestion_pace_window(cc, sample);
}

static uint32_t dctcp_reduce(struct congestion *cc, bool for_loss)
{
    float alpha = for_loss ? 1 : 1 - cc->dctcp.calm;

    cc->dctcp.credit_bytes = 0;
    return (uint32_t)((float)cc->cwnd * (1 - alpha / 2));
}

const struct congestion_ops congestion_dctcp = {.acked = dctcp_acked, .reduce = dctcp_reduce};
