/* Telling the program that an owner has exited. Its callbacks may block and may call the library,
 * so they run on a thread of their own, with no lock held. */
#include "base/callbacks.h"
#include "base/fork.h"
#include "base/history.h"
#include "base/log.h"
#include "import/internal.h"

#include <stdlib.h>

enum {
    REPORTED_KEPT = 1024
};

/* A forked child keeps these, and drops the rest. cache.lock guards both. */
static struct callbacks callbacks;

static struct {
    struct owner_name *due;
    /* A dying process goes on listening for a moment, so a miss can meet its end a second time. */
    struct history reported;
    bool running; /* the thread */
    pthread_t thread;
    struct callback calling; /* a copy; its serial is 0 between calls */
} exits;
FORK_ZEROES(exits);

static bool exits_is_news(uint64_t owner, uint64_t name)
{
    uint64_t hash = hash64(&name, sizeof(name), owner);
    if (history_get(&exits.reported, hash, &(uint64_t){0}))
        return false;
    history_put(&exits.reported, REPORTED_KEPT, hash, 0);
    return true;
}

void exits_report(struct owner *owner)
{
    for (struct owner_name *name; (name = owner->names) != NULL;) {
        DL_DELETE(owner->names, name);
        if (callbacks.first && exits_is_news(owner->id, name->name)) {
            name->last_callback = callbacks.last_serial;
            DL_APPEND(exits.due, name);
            poller_wake();
        } else {
            free(name);
        }
    }
}

/* The list can change during each call, so the next callback is looked for from its start. */
static void exits_call_back(const struct owner_name *name)
{
    uint64_t done = 0;
    for (const struct callback *at = callbacks.first; at && at->serial <= name->last_callback;) {
        if (at->serial <= done) {
            at = at->next;
            continue;
        }
        done = at->serial;
        ipccache_owner_exit_fn function = (ipccache_owner_exit_fn)at->function;
        void *arg = at->arg;
        exits.calling = *at;
        cache_unlock();
        GATED_CALLBACK(function(name->name, arg));
        cache_lock();
        exits.calling.serial = 0;
        pthread_cond_broadcast(&cache.changed);
        at = callbacks.first;
    }
}

static void *exits_run(void *arg)
{
    cache_lock();
    exits.thread = pthread_self();
    for (struct owner_name *name; (name = exits.due) != NULL; free(name)) {
        DL_DELETE(exits.due, name);
        exits_call_back(name);
    }
    exits.running = false;
    cache_unlock();
    return arg;
}

uint64_t exits_serve(uint64_t now)
{
    if (!exits.due || exits.running || process_exiting)
        return CLOCK_NEVER;
    exits.running = process_thread("ipccache-exits", exits_run, NULL) == IPCCACHE_SUCCESS;
    if (exits.running)
        return CLOCK_NEVER;
    log_warn_once("%s; an owner's exit is reported when it starts", error_last()->text);
    return now + THREAD_RETRY;
}

ipccache_status_t import_add_owner_exit(ipccache_owner_exit_fn function, void *arg)
{
    cache_lock();
    ipccache_status_t status = callbacks_add(&callbacks, (callback_fn)function, arg);
    cache_unlock();
    return status;
}

/* Exit has waited for the call already, and an interpreter may have ended its thread for good. */
static bool exits_must_await(callback_fn function, const void *arg)
{
    return exits.calling.serial && exits.calling.function == function && exits.calling.arg == arg &&
           exits.thread != pthread_self() && !process_exiting;
}

ipccache_status_t import_remove_owner_exit(ipccache_owner_exit_fn function, void *arg)
{
    cache_lock();
    ipccache_status_t status = callbacks_remove(&callbacks, (callback_fn)function, arg);
    /* Also after a failure: the callback may have removed itself, and still be running. */
    while (exits_must_await((callback_fn)function, arg))
        (void)clock_wait(&cache.changed, &cache.lock, CLOCK_NEVER);
    cache_unlock();
    return status;
}
