/*
 * A hierarchical timer wheel. A timer sits at the level of the highest digit in which its tick differs from
 * the wheel's, and moves down when the wheel reaches its slot. Bitmaps find that slot, so time that passes
 * without timers costs nothing.
 */
#pragma once

#include <base/util.h>
#include <tcp/timer.h>

#define WHEEL_TICK_BITS  10U /* about a microsecond */
#define WHEEL_LEVEL_BITS 6U
#define WHEEL_SLOTS      (1U << WHEEL_LEVEL_BITS)
#define WHEEL_LEVELS     9U /* all 64 bits of a deadline */

LIST_HEAD(timer_list, timer);

struct timer_wheel {
    uint64_t earliest_ns; /* no timer is due before this */
    uint64_t tick;
    struct timer_list near;          /* in this tick or before it */
    uint64_t occupied[WHEEL_LEVELS]; /* a stopped timer's bit stays until the wheel gets there */
    struct timer_list slots[WHEEL_LEVELS][WHEEL_SLOTS];
};

void timer_wheel_init(struct timer_wheel *wheel, uint64_t now_ns);
void timer_wheel_advance(struct timer_wheel *wheel, uint64_t now_ns);
