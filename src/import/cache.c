/* The cache as a whole: its start, its end and its timers. */
#include "base/fork.h"
#include "import/internal.h"

#include <stdlib.h>

struct cache cache;
FORK_ZEROES(cache);
struct hit_globals hit_globals;
FORK_ZEROES(hit_globals);
static bool initialized;

void import_init(void)
{
    initialized = true;
    clock_init_condition(&cache.changed);
    clock_init_condition(&cache.queues.work);
    thread_cache_init();
    uint64_t cookie;
    process_random(&cookie, sizeof(cookie));
    hit_globals.cookie = cookie;
    process_random(hit_globals.hash_key, sizeof(hit_globals.hash_key));
    process_random(hit_globals.name_key, sizeof(hit_globals.name_key));
}

static void import_after_fork(void)
{
    if (initialized)
        import_init();
}
FORK_CALLS(import_after_fork);

bool import_begin_exit(void)
{
    bool locked = process_lock_for_exit(&cache.lock);
    for (int i = 0; i < BACKEND_COUNT; i++)
        hit_globals.current[i] = NULL;
    if (locked) {
        pthread_cond_broadcast(&cache.changed);
        cache_unlock();
    }
    return locked;
}

void import_settings_changed(void)
{
    cache_lock();
    evict_enforce();
    closer_wake();
    cache_unlock();
    poller_wake();
}

void cache_forget_owner(uint64_t owner)
{
    cache_lock();
    const struct device *device = cache.devices;
    cache_unlock();
    for (; device; device = device->next)
        backend_forget(device->backend, owner, false);
}

uint64_t import_serve(uint64_t now)
{
    cache_lock();
    uint64_t due = clock_earlier(idle_serve(now), entries_retry(now));
    due = clock_earlier(due, closer_serve(now));
    due = clock_earlier(due, exits_serve(now));
    struct owner *unused = cache.unused_owners;
    cache.unused_owners = NULL;
    const struct device *devices = cache.devices;
    cache_unlock();

    struct owner *owner;
    struct owner *next;
    LL_FOREACH_SAFE2 (unused, owner, next, next_unused) {
        cache_forget_owner(owner->id);
        free(owner);
    }
    uint64_t timeout = settings_get(SETTING_IDLE_TIMEOUT);
    for (const struct device *device = devices; device && timeout != SETTING_INF;
         device = device->next)
        due = clock_earlier(due, backend_expire(device->backend, now, timeout));
    return due;
}
