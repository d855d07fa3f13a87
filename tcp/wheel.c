#include "wheel.h"

void timer_wheel_init(struct timer_wheel *wheel, uint64_t now_ns)
{
    *wheel = (struct timer_wheel){.earliest_ns = NEVER_NS, .tick = now_ns >> WHEEL_TICK_BITS};
}

static void place(struct timer_wheel *wheel, struct timer *timer)
{
    uint64_t tick = timer->deadline_ns >> WHEEL_TICK_BITS;
    struct timer_list *list = &wheel->near;

    if (tick > wheel->tick) {
        uint32_t level = (63U - (uint32_t)__builtin_clzll(tick ^ wheel->tick)) / WHEEL_LEVEL_BITS;
        uint64_t slot = (tick >> (level * WHEEL_LEVEL_BITS)) % WHEEL_SLOTS;

        wheel->occupied[level] |= UINT64_C(1) << slot;
        list = &wheel->slots[level][slot];
    }
    LIST_INSERT_HEAD(list, timer, link);
}

void timer_stop(struct timer *timer)
{
    if (!timer_running(timer))
        return;
    LIST_REMOVE(timer, link);
    timer->link.le_prev = NULL;
}

void timer_start(struct timer_wheel *wheel, struct timer *timer, uint64_t deadline_ns)
{
    timer_stop(timer);
    timer->deadline_ns = deadline_ns;
    wheel->earliest_ns = MIN(wheel->earliest_ns, deadline_ns);
    place(wheel, timer);
}

struct slot {
    uint32_t level, index;
    uint64_t first_tick;
};

static bool next_slot(const struct timer_wheel *wheel, struct slot *slot)
{
    for (uint32_t level = 0; level < WHEEL_LEVELS; level++) {
        if (!wheel->occupied[level])
            continue;
        uint32_t shift = level * WHEEL_LEVEL_BITS;
        uint32_t index = (uint32_t)__builtin_ctzll(wheel->occupied[level]);
        uint64_t digits_above = (wheel->tick >> shift) & ~(uint64_t)(WHEEL_SLOTS - 1);

        *slot = (struct slot){.level = level, .index = index, .first_tick = (digits_above | index) << shift};
        return true;
    }
    return false;
}

/* Fires the timers of the list that are within the wheel's tick and due, and places the others anew. */
static void expire(struct timer_wheel *wheel, struct timer_list *list, uint64_t now_ns)
{
    struct timer_list taken = *list;

    if (LIST_EMPTY(list))
        return;
    LIST_FIRST(&taken)->link.le_prev = &taken.lh_first;
    LIST_INIT(list);
    while (!LIST_EMPTY(&taken)) {
        struct timer *timer = LIST_FIRST(&taken);

        timer_stop(timer);
        if (timer->deadline_ns <= now_ns && timer->deadline_ns >> WHEEL_TICK_BITS <= wheel->tick)
            timer->fire(timer);
        else
            place(wheel, timer);
    }
}

void timer_wheel_advance(struct timer_wheel *wheel, uint64_t now_ns)
{
    uint64_t now_tick = now_ns >> WHEEL_TICK_BITS;
    const struct timer *timer;
    struct slot slot;

    if (now_ns < wheel->earliest_ns)
        return;
    expire(wheel, &wheel->near, now_ns);
    while (next_slot(wheel, &slot) && slot.first_tick <= now_tick) {
        wheel->tick = slot.first_tick;
        wheel->occupied[slot.level] &= ~(UINT64_C(1) << slot.index);
        expire(wheel, &wheel->slots[slot.level][slot.index], now_ns);
    }
    wheel->tick = MAX(wheel->tick, now_tick);

    wheel->earliest_ns = next_slot(wheel, &slot) ? slot.first_tick << WHEEL_TICK_BITS : NEVER_NS;
    LIST_FOREACH(timer, &wheel->near, link)
        wheel->earliest_ns = MIN(wheel->earliest_ns, timer->deadline_ns);
}
