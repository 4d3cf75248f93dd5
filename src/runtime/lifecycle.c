/* The library's start on first need, and what it does at fork and at exit. */
#include "base/clock.h"
#include "base/fd.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/process.h"
#include "base/settings.h"
#include "export/export.h"
#include "fence/fence.h"
#include "ipc/poller.h"
#include "ipc/presence.h"
#include "ipc/sweep.h"
#include "runtime/runtime.h"

#include <inttypes.h>
#include <stdlib.h>

_Atomic uint64_t runtime_copies[COPY_ROUTES];
FORK_ZEROES(runtime_copies);

static pthread_once_t init_once = PTHREAD_ONCE_INIT;
/* Serialises runtime_start(). First in the lock order. */
static pthread_mutex_t start_lock = PTHREAD_MUTEX_INITIALIZER;
FORK_ZEROES(start_lock);
static atomic_bool started, listening;
static bool forked; /* a child that never shares has no summary to print */

void runtime_stats(ipccache_stats_t *stats)
{
    import_stats(stats, NULL);
    stats->exports = export_totals().live.count;
    stats->releases_pending = pending_count();
    stats->copies_vendor = runtime_copies[COPY_VENDOR];
    stats->copies_memcpy = runtime_copies[COPY_MEMCPY];
    stats->copies_cma = runtime_copies[COPY_CMA];
    stats->copies_gdr = runtime_copies[COPY_GDR];
}

static void runtime_print_stats(void)
{
    ipccache_stats_t stats;
    runtime_stats(&stats);
    log_always(IPCCACHE_LOG_INFO,
               "hits=%" PRIu64 " misses=%" PRIu64 " driver_opens=%" PRIu64 " driver_closes=%" PRIu64
               " evictions=%" PRIu64 " mappings=%" PRIu64 " mapped_bytes=%" PRIu64
               " exports=%" PRIu64,
               stats.hits, stats.misses, stats.driver_opens, stats.driver_closes, stats.evictions,
               stats.mappings, stats.mapped_bytes, stats.exports);
}

/* Mappings are left to the kernel: closing them could wait for the GPU. */
static void runtime_at_exit(void)
{
    if (process_exiting)
        return;
    fences_at_exit();
    gate_close();
    BACKEND_FOR_EACH (gpu, backend_started())
        if (gpu->at_exit)
            gpu->at_exit();
    gate_abandon();
    bool cache_free = import_begin_exit();
    if (!export_begin_exit() || !cache_free)
        return;
    sweep_at_exit();
    if (settings_get(SETTING_STATS) && (started || !forked))
        runtime_print_stats();
}

/* Handlers run in reverse order, so ours is registered again after each vendor has started. */
static void runtime_register_exit(void)
{
    fork_bar(FORK_BRIEF); /* or the child could find the C library's list of handlers locked */
    int failure = atexit(runtime_at_exit);
    fork_unbar();
    if (failure)
        log_warn("cannot register an exit handler; files will be left in IPCCACHE_DIR");
}

static void runtime_start_anew(void)
{
    started = listening = false;
    forked = true;
}
FORK_CALLS(runtime_start_anew);

static void runtime_init_once(void)
{
    process_init();
    import_init();
    export_init();
    backend_on_start(runtime_register_exit);
    if (!fork_install())
        log_warn("cannot register a fork handler; a forked child must not use the library");
    runtime_register_exit();
}

void runtime_init(void)
{
    pthread_once(&init_once, runtime_init_once);
}

/* Without the socket a process can still hold and export what is self-contained. It tries again at
 * each miss, since the failure may have been a passing shortage. */
static void runtime_try_to_listen(void)
{
    struct error before = *error_last();
    if (!settings_get(SETTING_TRACK)) {
        listening = true;
    } else if (presence_listen() == IPCCACHE_SUCCESS) {
        listening = true;
        sweep_all_soon();
    } else {
        dir_warn_untracked();
        error_restore(&before);
    }
}

ipccache_status_t runtime_start(void)
{
    if (process_exiting)
        return gate_closed_error();
    if (listening || fd_are_lost())
        return service_health();
    pthread_mutex_lock(&start_lock);
    settings_freeze();
    if (instances_join(&runtime_instance))
        (void)instances_forward(&runtime_instance,
                                &(struct instance_request){.operation = INSTANCE_JOINED});
    ipccache_status_t status = service_start();
    if (status == IPCCACHE_SUCCESS && !listening) {
        started = true;
        runtime_try_to_listen();
    }
    pthread_mutex_unlock(&start_lock);
    return status;
}

ipccache_status_t runtime_settings_changed(void)
{
    pthread_mutex_lock(&start_lock);
    ipccache_status_t status = started ? service_start() : IPCCACHE_SUCCESS;
    pthread_mutex_unlock(&start_lock);
    backend_settings_changed();
    import_settings_changed();
    return status;
}
