/* CUBIC (RFC 9438), leaving slow start by HyStart++ (RFC 9406). */
#include <math.h>

#include "congestion.h"

#define CUBIC_C    0.4F
#define CUBIC_BETA 0.7F
#define RENO_ALPHA (3 * (1 - CUBIC_BETA) / (1 + CUBIC_BETA))

#define HYSTART_SAMPLES     8U
#define HYSTART_RISE_MIN_NS (4 * NS_PER_MS)
#define HYSTART_RISE_MAX_NS (16 * NS_PER_MS)
#define CAUTIOUS_DIVISOR    4U
#define CAUTIOUS_ROUNDS     5U

static void watch_delay(struct congestion *cc, const struct ack_sample *sample)
{
    struct cubic *cubic = &cc->cubic;

    if (sample->starts_round) {
        cubic->last_round_min_rtt_ns = cubic->round_min_rtt_ns;
        cubic->round_min_rtt_ns = 0;
        cubic->round_samples = 0;
        if (cubic->cautious_rounds && cubic->cautious_rounds++ == CAUTIOUS_ROUNDS) {
            cubic->cautious_rounds = 0;
            cc->ssthresh = cc->cwnd;
        }
    }
    if (!sample->rtt_ns)
        return;
    if (!cubic->round_min_rtt_ns || sample->rtt_ns < cubic->round_min_rtt_ns)
        cubic->round_min_rtt_ns = sample->rtt_ns;
    if (cubic->round_samples < HYSTART_SAMPLES)
        cubic->round_samples++;
    if (cubic->round_samples < HYSTART_SAMPLES || !cubic->last_round_min_rtt_ns)
        return;
    uint64_t rise_ns = MAX(HYSTART_RISE_MIN_NS, MIN(cubic->last_round_min_rtt_ns / 8, HYSTART_RISE_MAX_NS));

    if (cubic->cautious_rounds) {
        if (cubic->round_min_rtt_ns < cubic->baseline_rtt_ns)
            cubic->cautious_rounds = 0;
    } else if (cubic->round_min_rtt_ns >= cubic->last_round_min_rtt_ns + rise_ns) {
        cubic->baseline_rtt_ns = cubic->round_min_rtt_ns;
        cubic->cautious_rounds = 1;
    }
}

static void start_epoch(struct congestion *cc, const struct ack_sample *sample)
{
    struct cubic *cubic = &cc->cubic;

    cubic->epoch_ns = sample->now_ns;
    cubic->reno_bytes = (float)cc->cwnd;
    cubic->w_max_bytes = MAX(cubic->w_max_bytes, cc->cwnd);
    cubic->k_s = cbrtf((float)(cubic->w_max_bytes - cc->cwnd) / (float)sample->mss / CUBIC_C);
}

static void avoid_congestion(struct congestion *cc, const struct ack_sample *sample, uint32_t bytes)
{
    struct cubic *cubic = &cc->cubic;
    float cwnd = (float)cc->cwnd;
    float mss = (float)sample->mss;
    float share = MIN((float)bytes / cwnd, 1);

    if (!cubic->epoch_ns)
        start_epoch(cc, sample);
    else if (sample->now_ns - cubic->grown_ns > 2 * (uint64_t)sample->srtt_ns)
        cubic->epoch_ns += sample->now_ns - cubic->grown_ns - sample->srtt_ns; /* idle time does not count */
    cubic->grown_ns = sample->now_ns;

    float t_s = (float)(sample->now_ns - cubic->epoch_ns + sample->srtt_ns) / (float)NS_PER_S - cubic->k_s;
    float target = (float)cubic->w_max_bytes + CUBIC_C * t_s * t_s * t_s * mss;

    cubic->reno_bytes += (cubic->reno_bytes < (float)cubic->w_max_bytes ? RENO_ALPHA : 1) * mss * share;
    target = MAX(cwnd, MIN(target, 1.5F * cwnd));
    cubic->credit_bytes += MAX((target - cwnd) * share, MIN(cubic->reno_bytes - cwnd, (float)bytes));
    uint32_t whole_bytes = (uint32_t)cubic->credit_bytes;

    cubic->credit_bytes -= (float)whole_bytes;
    congestion_grow(cc, whole_bytes);
}

static void cubic_acked(struct congestion *cc, const struct ack_sample *sample)
{
    if (sample->may_grow) {
        uint32_t bytes = sample->delivered_bytes;

        if (cc->ssthresh == UINT32_MAX)
            watch_delay(cc, sample);
        bytes = congestion_slow_start(cc, cc->cubic.cautious_rounds ? bytes / CAUTIOUS_DIVISOR : bytes);
        if (bytes)
            avoid_congestion(cc, sample, bytes);
    }
    congestion_pace_window(cc, sample);
}

static uint32_t cubic_reduce(struct congestion *cc, bool for_loss)
{
    struct cubic *cubic = &cc->cubic;
    bool is_losing_ground = cc->cwnd < cubic->w_max_bytes;

    (void)for_loss;
    cubic->epoch_ns = 0;
    cubic->cautious_rounds = 0;
    cubic->prior_w_max_bytes = cubic->w_max_bytes;
    cubic->w_max_bytes = is_losing_ground ? (uint32_t)((float)cc->cwnd * (1 + CUBIC_BETA) / 2) : cc->cwnd;
    return (uint32_t)((float)cc->cwnd * CUBIC_BETA);
}

static void cubic_undo(struct congestion *cc)
{
    cc->cubic.epoch_ns = 0;
    cc->cubic.w_max_bytes = cc->cubic.prior_w_max_bytes;
}

const struct congestion_ops congestion_cubic = {
    .acked = cubic_acked, .reduce = cubic_reduce, .undo = cubic_undo};
