#include "move.h"

#include <errno.h>
#include <signal.h>

#include "process.h"
#include "userfault.h"

/* What a move must put back as it was. */
struct hold {
    struct range range;
    sigset_t signals;
    bool locked;
};

static bool is_locked(struct range range)
{
    return syscall(SYS_msync, range.start, range_bytes(range), MS_INVALIDATE) != 0 && errno == EBUSY;
}

/* Signals wait too: a handler that wrote to the pages would wait for its own thread. */
static bool hold_begin(struct hold *hold, struct range range)
{
    sigset_t all;

    if (process_runs_on(range))
        return false;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &hold->signals);
    hold->range = range;
    hold->locked = is_locked(range);
    if (userfault_hold_writers(range))
        return true;
    pthread_sigmask(SIG_SETMASK, &hold->signals, NULL);
    return false;
}

static void hold_end(const struct hold *hold, bool replaced)
{
    if (replaced)
        userfault_wake(hold->range);
    else
        userfault_release(hold->range);
    if (hold->locked)
        syscall(SYS_mlock, hold->range.start, range_bytes(hold->range));
    pthread_sigmask(SIG_SETMASK, &hold->signals, NULL);
}

/* The range is empty for a moment, so this is done only if no one can see that. Returns where, or 0. */
static uintptr_t set_aside(const struct hold *hold)
{
    if (process_has_other_threads() && !userfault_hold_readers(hold->range))
        return 0;
    /* The kernel would go on charging for both the old lock and the new. */
    if (hold->locked)
        syscall(SYS_munlock, hold->range.start, range_bytes(hold->range));
    return system_remap(hold->range, MREMAP_DONTUNMAP, 0);
}

static uintptr_t replace_with_store(const struct store *store, const struct hold *hold)
{
    size_t bytes = range_bytes(hold->range);
    uintptr_t original = set_aside(hold);
    uintptr_t home = original ? original : system_allocate(bytes);

    if (!home)
        return 0;
    if (store_map(store, hold->range)) {
        home_empty(range_at(home, bytes));
        return home;
    }
    if (original)
        system_remap(range_at(home, bytes), MREMAP_FIXED, hold->range.start);
    else
        home_free(range_at(home, bytes));
    return 0;
}

uintptr_t move_in(const struct store *store, struct range range)
{
    struct hold hold;

    if (!hold_begin(&hold, range))
        return 0;
    uintptr_t home = store_write(store, range) ? replace_with_store(store, &hold) : 0;
    hold_end(&hold, home != 0);
    if (!home) {
        store_erase(store, range);
        return 0;
    }
    system_advise(range, MADV_POPULATE_READ);
    userfault_watch(range);
    return home;
}

bool move_out(const struct store *store, const struct mapping *piece, uintptr_t origin, uintptr_t home)
{
    size_t bytes = range_bytes(piece->range);
    struct hold hold;

    userfault_unwatch(range_at(home, bytes));
    if (!hold_begin(&hold, piece->range))
        return false;
    /* The copy takes time, in which another thread's free() may have unmapped the pages. */
    bool moved = store_read(store, range_at(origin, bytes), home) && userfault_still_held(piece->range) &&
                 home_enter(piece, home);
    hold_end(&hold, moved);
    if (!moved)
        home_empty(range_at(home, bytes));
    return moved;
}

bool home_enter(const struct mapping *piece, uintptr_t home)
{
    struct range full = range_at(home, range_bytes(piece->range));

    if (system_protect(full, piece->protection) && system_remap(full, MREMAP_FIXED, piece->range.start))
        return true;
    system_protect(full, PROT_READ | PROT_WRITE);
    return false;
}

void home_empty(struct range home)
{
    system_advise(home, MADV_DONTNEED_LOCKED);
}

/* A wide watch may have taken it in, and the watcher cannot answer while this thread has the lock. */
void home_free(struct range home)
{
    userfault_unwatch(home);
    system_unmap(home);
}
