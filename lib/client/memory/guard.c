#include "guard.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>

#include "growth.h"
#include "helper.h"
#include "keys.h"
#include "pages.h"
#include "process.h"
#include "region.h"
#include "snapshot.h"
#include "userfault.h"

/* More than the threads of a process can plausibly unmap during one fork. */
#define DEFERRED_MAX 4096U

/* Error-checking, so that a hook which is reached under the lock can tell, and stand aside. */
static pthread_mutex_t lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
static int holder_cancel_state;
static _Atomic bool ever_used;
static bool watcher_started;
static pthread_barrier_t watcher_ready;
static pthread_mutex_t watcher_start_lock = PTHREAD_MUTEX_INITIALIZER;
static uint32_t changes_under_way;

/*
 * fork() takes malloc's lock after our handler has run, and a thread that is stopped in munmap() may hold it.
 * So the module's lock is free during a fork, and the watcher only notes what it reads.
 */
static struct {
    bool under_way;
    bool paused;
    uint32_t deferred_count;
    struct unmapping deferred[DEFERRED_MAX];
} forking;

static bool acquire(void)
{
    if (pthread_mutex_lock(&lock) != 0)
        return false;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &holder_cancel_state);
    return true;
}

void guard_unlock(void)
{
    int cancel_state = holder_cancel_state;

    pthread_mutex_unlock(&lock);
    pthread_setcancelstate(cancel_state, NULL);
}

static void await_progress(void)
{
    int cancel_state = holder_cancel_state;

    pthread_cond_wait(&progress, &lock);
    holder_cancel_state = cancel_state;
}

static void account_for(const struct unmapping *unmapping)
{
    struct range range = unmapping->range;

    regions_revoke(range, regions_serial());
    if (unmapping->moved_to) {
        pages_follow(range, unmapping->moved_to);
        userfault_unwatch(range_at(unmapping->moved_to, range_bytes(range)));
    } else if (range_tree_first(extents(), range)) {
        if (!regions_reserved(range))
            growth_expect(range);
        pages_forget_unmapped(range);
    } else if (extents()->root) {
        growth_adopt(range, 0); /* the hole may have cut growth off from the pages that it grew from */
    }
}

static bool deferred_move_starts_at(uintptr_t address)
{
    for (uint32_t i = 0; i < forking.deferred_count; i++)
        if (forking.deferred[i].moved_to == address)
            return true;
    return false;
}

static void take_event(const struct unmapping *unmapping)
{
    uintptr_t moved_end = unmapping->moved_to + range_bytes(unmapping->range);

    /* A move's thread waits on, until the event for the addresses that it left has been read too. */
    if (unmapping->moved_to && !deferred_move_starts_at(moved_end))
        growth_blank(moved_end);
    if (forking.under_way)
        forking.deferred[forking.deferred_count++] = *unmapping;
    else
        account_for(unmapping);
}

/* A fork goes ahead without the pause if the daemon is stopped, but an unmapping during the fork cannot. */
static void pause_for_rest_of_fork(void)
{
    forking.paused = forking.paused || regions_pause();
}

/* Reading an event lets its thread go on and reuse the addresses, so all access is stopped first. */
static void catch_up(void)
{
    struct unmapping unmapping;
    bool paused = false;

    if (!userfault_unmapping_pending())
        return;
    keys_suspend(true);
    do {
        while (forking.deferred_count == DEFERRED_MAX)
            await_progress();
        if (forking.under_way)
            pause_for_rest_of_fork();
        else
            paused = paused || regions_pause();
        if (userfault_read(&unmapping))
            take_event(&unmapping);
        else
            sched_yield();
    } while (userfault_unmapping_pending());
    if (paused)
        regions_resume();
    keys_suspend(forking.deferred_count != 0);
}

static void await_fork(void)
{
    while (forking.under_way)
        await_progress();
}

void guard_lock(void)
{
    ever_used = true;
    acquire();
    await_fork();
    catch_up();
}

static void *watch_for_unmapping(void *unused)
{
    (void)unused;
    pthread_setname_np(pthread_self(), "weft-memory");
    process_set_watcher(gettid());
    pthread_barrier_wait(&watcher_ready);
    while (userfault_await_unmapping(-1) >= 0) {
        acquire();
        catch_up();
        guard_unlock();
    }
    return NULL;
}

/* Nothing is watched before this returns. */
static void start_watcher(void)
{
    pthread_mutex_lock(&watcher_start_lock);
    if (!watcher_started) {
        guard_lock();
        bool opened = userfault_open();
        guard_unlock();
        pthread_barrier_init(&watcher_ready, NULL, 2);
        if (opened && helper_start(watch_for_unmapping)) {
            pthread_barrier_wait(&watcher_ready);
        } else if (opened) {
            guard_lock();
            userfault_close();
            guard_unlock();
        }
        pthread_barrier_destroy(&watcher_ready);
        watcher_started = true;
    }
    pthread_mutex_unlock(&watcher_start_lock);
}

int memory_register(const struct abi_mr_params *params, struct memory_region **region, uint32_t *key)
{
    start_watcher();
    guard_lock();
    int error = region_add(params, region, key);
    guard_unlock();
    return error;
}

int memory_deregister(struct memory_region *region)
{
    guard_lock();
    int error = region_remove(region);
    guard_unlock();
    return error;
}

bool guard_was_used(void)
{
    return ever_used;
}

bool guard_lock_if_used(void)
{
    return ever_used && acquire();
}

static bool prepare_change(struct change *change, enum change_kind kind)
{
    struct range range = change->node.range;

    await_fork();
    catch_up();
    changes_under_way++;
    change->serial = regions_serial();
    change->paused = regions_pause();
    regions_reserve(&change->node);
    if (kind == CHANGE_DISCARDS)
        return true;
    regions_detach(range);
    pages_unshare(range);
    if (range_tree_first(extents(), range))
        return false;
    userfault_unwatch(range);
    return true;
}

bool change_begin(struct change *change, struct range range, enum change_kind kind)
{
    int saved_errno = errno;

    *change = (struct change){.node.range = range};
    if (!guard_lock_if_used())
        return true;
    change->matters = regions_touch(range);
    /* An allocator may be calling, with a lock that the fork needs. The watcher will free the pages. */
    if (change->matters && forking.under_way && kind == CHANGE_DISCARDS && userfault_is_open() &&
        forking.deferred_count < DEFERRED_MAX) {
        pause_for_rest_of_fork();
        forking.deferred[forking.deferred_count++] = (struct unmapping){.range = range};
        keys_suspend(true);
        change->matters = false;
    }
    bool ready = !change->matters || prepare_change(change, kind);
    guard_unlock();
    errno = saved_errno;
    return ready;
}

void change_end(struct change *change, struct range lost)
{
    int saved_errno = errno;

    if (!change->matters)
        return;
    guard_lock();
    regions_revoke(lost, change->serial);
    pages_forget_unmapped(lost);
    pages_free_unmapped(lost);
    if (range_bytes(lost) < range_bytes(change->node.range))
        regions_rewatch(change->node.range);
    regions_unreserve(&change->node);
    if (change->paused)
        regions_resume();
    changes_under_way--;
    pthread_cond_broadcast(&progress);
    guard_unlock();
    errno = saved_errno;
}

void memory_fork_prepare(void)
{
    acquire();
    while (forking.under_way || changes_under_way)
        await_progress();
    catch_up();
    /* The pause makes the copy consistent, and spares the daemon a wait for our address space's lock. */
    forking.paused = regions_try_pause();
    snapshot_take();
    forking.under_way = true;
    guard_unlock();
}

void memory_fork_parent(void)
{
    acquire();
    snapshot_discard();
    for (uint32_t i = 0; i < forking.deferred_count; i++)
        account_for(&forking.deferred[i]);
    keys_suspend(false);
    if (forking.paused)
        regions_resume();
    forking.deferred_count = 0;
    forking.under_way = false;
    pthread_cond_broadcast(&progress);
    guard_unlock();
}

/* The other threads are gone, wherever they were. The inherited userfaultfds would act on the parent. */
void memory_fork_child(void)
{
    lock = (pthread_mutex_t)PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
    watcher_start_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    progress = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    forking.deferred_count = 0;
    forking.under_way = false;
    watcher_started = false;
    process_set_watcher(0);
    helper_fork_child();
    userfault_close();
    regions_fork_child();
    snapshot_enter();
}
