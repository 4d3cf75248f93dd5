/* The library's start on first need, and what it does at fork and at exit. */
#include "base/clock.h"
#include "base/fd.h"
#include "base/log.h"
#include "base/process.h"
#include "base/settings.h"
#include "export/export.h"
#include "link/poller.h"
#include "link/sweep.h"
#include "progress/progress.h"

#include <inttypes.h>
#include <stdlib.h>

_Atomic uint64_t progress_copies[COPY_ROUTES];

static pthread_once_t init_once = PTHREAD_ONCE_INIT;
/* Makes starts take turns. First in the lock order. */
static pthread_mutex_t start_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool started, listening;
static bool forked; /* a child that never shares has no summary to print */

void progress_stats(ipccache_stats_t *stats)
{
    cache_stats(stats);
    export_stats(stats);
    stats->releases_pending = pending_count();
    stats->copies_vendor = progress_copies[COPY_VENDOR];
    stats->copies_memcpy = progress_copies[COPY_MEMCPY];
    stats->copies_cma = progress_copies[COPY_CMA];
    stats->copies_gdr = progress_copies[COPY_GDR];
}

static void print_stats(void)
{
    ipccache_stats_t stats;
    progress_stats(&stats);
    log_always(IPCCACHE_LOG_INFO,
               "hits=%" PRIu64 " misses=%" PRIu64 " driver_opens=%" PRIu64 " driver_closes=%" PRIu64
               " evictions=%" PRIu64 " mappings=%" PRIu64 " mapped_bytes=%" PRIu64
               " exports=%" PRIu64,
               stats.hits, stats.misses, stats.driver_opens, stats.driver_closes, stats.evictions,
               stats.mappings, stats.mapped_bytes, stats.exports);
}

/* Mappings are left to the kernel: closing them could wait for the GPU. */
static void at_exit(void)
{
    if (process_exiting)
        return;
    const struct backend *gpu = backend_chosen();
    bool calls_remain =
        !process_begin_exit(gpu && gpu->exit_patience ? gpu->exit_patience() : CLOCK_SECOND);
    if (gpu && gpu->before_exit)
        gpu->before_exit(calls_remain);
    bool cache_free = cache_begin_exit();
    if (!export_begin_exit() || !cache_free)
        return;
    sweep_at_exit();
    if (settings_get(SETTING_STATS) && (started || !forked))
        print_stats();
}

/* Handlers run in reverse order, so ours is registered again once the vendor has had its turn. */
static void register_exit(void)
{
    if (atexit(at_exit) != 0)
        log_warn("cannot register an exit handler; files will be left in IPCCACHE_DIR");
}

/* Only what the child keeps is locked. It drops the rest unseen, however half-changed. */
static void before_fork(void)
{
    fd_prepare_fork();
    host_before_fork();
    settings_before_fork();
    fd_before_fork();
}

static void after_fork_in_parent(void)
{
    fd_after_fork(false);
    settings_after_fork(false);
    host_after_fork();
}

/* Nothing here may use the heap: not every allocator's locks survive a fork. */
static void after_fork_in_child(void)
{
    fd_after_fork(true);
    settings_after_fork(true);
    host_after_fork();
    log_after_fork();
    process_after_fork();
    backend_after_fork();
    dir_after_fork();
    poller_after_fork();
    sweep_after_fork();
    cache_after_fork();
    export_after_fork();
    service_after_fork();
    pending_after_fork();
    for (int route = 0; route < COPY_ROUTES; route++)
        progress_copies[route] = 0;
    pthread_mutex_init(&start_lock, NULL);
    started = listening = false;
    forked = true;
}

static void init(void)
{
    process_init();
    cache_init();
    export_init();
    backend_on_chosen(register_exit);
    if (pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child) != 0)
        log_warn("cannot register a fork handler; a forked child must not use the library");
    register_exit();
}

void progress_init(void)
{
    pthread_once(&init_once, init);
}

/* Without the socket a process can still hold and export what is self-contained. It tries again at
 * each miss, since what was short may be there by then. */
static void try_to_listen(void)
{
    struct error before = *error_last();
    if (!settings_get(SETTING_TRACK)) {
        listening = true;
    } else if (export_listen() == IPCCACHE_SUCCESS) {
        listening = true;
        sweep_all_soon();
    } else {
        dir_warn_untracked();
        error_restore(&before);
    }
}

ipccache_status_t progress_start(void)
{
    if (process_exiting)
        return process_exit_error();
    if (listening || fd_are_lost())
        return service_health();
    pthread_mutex_lock(&start_lock);
    settings_freeze();
    ipccache_status_t status = service_start();
    if (status == IPCCACHE_SUCCESS && !listening) {
        started = true;
        try_to_listen();
    }
    pthread_mutex_unlock(&start_lock);
    return status;
}

ipccache_status_t progress_settings_changed(void)
{
    pthread_mutex_lock(&start_lock);
    ipccache_status_t status = started ? service_start() : IPCCACHE_SUCCESS;
    pthread_mutex_unlock(&start_lock);
    cache_settings_changed();
    return status;
}
