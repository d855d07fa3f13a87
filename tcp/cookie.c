/* SYN cookies (RFC 4987 3.6): 24 bits that prove the SYN, over 8 that recall its options. */
#include "conn.h"

#define PERIOD_NS    (64 * NS_PER_S) /* a cookie is good in its own period and the next */
#define OPTIONS_MASK 0xffU
#define SHIFT_MASK   0x0fU /* all ones for none */
#define SACK_BIT     0x10U
#define MSS_SHIFT    5U

static const uint16_t mss_steps[] = {64, 536, 1220, 1400, 1440, 1460, 8940, 8960};

static uint32_t sign(const struct tcp_stack *stack, const struct flow *flow, uint32_t peer_seq,
                     uint32_t options, uint32_t periods_ago)
{
    struct {
        struct flow flow;
        uint32_t peer_seq, options, period;
    } facts = {*flow, peer_seq, options, (uint32_t)(stack->now_ns / PERIOD_NS) - periods_ago};

    return ((uint32_t)tcp_keyed_hash(stack, &facts, sizeof(facts)) & ~OPTIONS_MASK) | options;
}

uint32_t tcp_cookie_make(struct tcp_stack *stack, const struct segment *syn)
{
    const struct syn_options *offer = &syn->header.syn;
    uint32_t step = offer->mss ? ARRAY_COUNT(mss_steps) - 1 : 1;

    while (offer->mss && step > 0 && mss_steps[step] > offer->mss)
        step--;
    stack->cookies_until_ns = stack->now_ns + 2 * PERIOD_NS;
    stack->counters.syn_cookies++;
    return sign(stack, &syn->flow, syn->header.seq,
                step << MSS_SHIFT | (offer->sack_permitted ? SACK_BIT : 0) |
                    (offer->has_window_shift ? offer->window_shift : SHIFT_MASK),
                0);
}

bool tcp_cookie_check(const struct tcp_stack *stack, const struct segment *ack, struct syn_options *options)
{
    uint32_t cookie = ack->header.ack - 1;
    uint32_t peer_seq = ack->header.seq - 1;
    uint32_t bits = cookie & OPTIONS_MASK;

    *options = (struct syn_options){
        .mss = mss_steps[bits >> MSS_SHIFT],
        .window_shift = bits & SHIFT_MASK,
        .has_window_shift = (bits & SHIFT_MASK) != SHIFT_MASK,
        .sack_permitted = bits & SACK_BIT,
    };
    return tcp_cookies_are_out(stack) && (cookie == sign(stack, &ack->flow, peer_seq, bits, 0) ||
                                          cookie == sign(stack, &ack->flow, peer_seq, bits, 1));
}
