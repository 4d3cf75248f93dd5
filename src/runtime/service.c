/* The service thread: it reads the sockets, runs the timers, and never waits for a GPU. */
#include "base/clock.h"
#include "base/fd.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/packet.h"
#include "base/process.h"
#include "base/settings.h"
#include "export/export.h"
#include "ipc/command_line.h"
#include "ipc/parts.h"
#include "ipc/poller.h"
#include "ipc/sweep.h"
#include "runtime/runtime.h"

#include <errno.h>
#include <stdio.h>

#define SHORT_COPY_PERIOD (50 * CLOCK_MS)

static atomic_bool running, broken;
FORK_ZEROES(running);
FORK_ZEROES(broken);
/* The back ends that have made a short copy since their last sweep, or kept something in it. */
static atomic_uint to_sweep;
FORK_ZEROES(to_sweep);

static void service_fill_report(struct wire_report *report)
{
    report->manual_close = settings_get(SETTING_CLOSE) == SETTING_CLOSE_MANUAL;
    report->returning_bytes =
        report->manual_close || process_exiting ? 0 : import_returning_bytes();
    ipccache_stats_t stats;
    import_stats(&stats, report);
    report->hits = stats.hits;
    report->misses = stats.misses;
    report->evictions = stats.evictions;
    report->mappings = stats.mappings;
    report->mappings_in_use = stats.mappings_in_use;
    report->mapped_bytes = stats.mapped_bytes;
    report->idle_bytes = stats.idle_bytes;
    report->pinned_bytes = stats.pinned_bytes;
    struct export_totals totals = export_totals();
    report->exports = totals.live.count;
    report->exported_bytes = totals.live.bytes;
    report->ended_exports = totals.ended.count;
    report->ended_bytes = totals.ended.bytes;
}

/* An fd, or -1. */
static int service_make_listing(void)
{
    struct listing listing = {0};
    listing_add_process(&listing, process_id(), 0, false, command_line_own());
    export_list(&listing);
    import_list(&listing);
    return listing_to_fd(&listing);
}

static void service_answer(int fd, const struct wire_message *question)
{
    if (question->header.type == WIRE_TRIM) {
        import_evict_all();
        runtime_forget_unused(false);
    }
    if (question->header.type == WIRE_STATUS && (question->first & WIRE_SHORTAGE))
        import_relieve_shortage();
    static struct wire_report report; /* too large for a stack frame; only this thread uses it */
    memset(&report, 0, sizeof(report));
    report.header = wire_header(WIRE_REPORT);
    (void)snprintf(report.name, sizeof(report.name), "%s", program_invocation_short_name);
    service_fill_report(&report);
    size_t size = offsetof(struct wire_report, rows) + report.row_count * sizeof(*report.rows);
    bool wanted = question->header.type == WIRE_STATUS && (question->first & WIRE_LISTING);
    int listing = wanted ? service_make_listing() : -1;
    if (listing < 0 || packet_send(fd, &report, size, &(struct packet_fds){1, {listing}}) != 0)
        (void)packet_send(fd, &report, size, NULL);
    fd_close(listing);
}

void service_sweep_short_copies(const struct backend *gpu)
{
    if (!(to_sweep & backend_bit(gpu)) && atomic_fetch_or(&to_sweep, backend_bit(gpu)) == 0)
        poller_wake();
}

/* Takes the deadline that it gave last, and gives the next. */
static uint64_t service_sweep(uint64_t now, uint64_t due)
{
    if (!to_sweep)
        return CLOCK_NEVER;
    if (due == CLOCK_NEVER || now < due)
        return clock_earlier(due, now + SHORT_COPY_PERIOD);
    unsigned set = atomic_exchange(&to_sweep, 0);
    BACKEND_FOR_EACH (gpu, set)
        if (GATED_OR(gpu->short_copies->sweep(), false))
            to_sweep |= backend_bit(gpu);
    return now + SHORT_COPY_PERIOD;
}

static void *service_run(void *arg)
{
    (void)arg;
    uint64_t short_copies_due = CLOCK_NEVER;
    for (unsigned ready = 0;;) {
        if (ready & 1U << POLLER_HOLDER)
            import_read_owners();
        if (ready & 1U << POLLER_OWNER)
            export_read_holders();
        uint64_t now = clock_now();
        uint64_t due = export_serve(now, service_answer);
        due = clock_earlier(due, parts_serve(now));
        due = clock_earlier(due, pending_serve(now));
        due = clock_earlier(due, requests_expire(now));
        due = clock_earlier(due, import_serve(now));
        due = clock_earlier(due, sweep_serve(now));
        short_copies_due = service_sweep(now, short_copies_due);
        if (!poller_sleep(clock_earlier(due, short_copies_due), &ready))
            break;
    }
    broken = true;
    (void)fd_lost_error();
    if (!process_exiting)
        log_error("%s", error_last()->text);
    return NULL;
}

ipccache_status_t service_start(void)
{
    if (running ||
        (!settings_get(SETTING_TRACK) && settings_get(SETTING_CLOSE) == SETTING_CLOSE_MANUAL))
        return service_health();
    command_line_read();
    ipccache_status_t status = poller_open();
    if (status == IPCCACHE_SUCCESS)
        status = process_thread("ipccache", service_run, NULL);
    running = status == IPCCACHE_SUCCESS;
    return status;
}

bool service_is_running(void)
{
    return running && !broken;
}

ipccache_status_t service_health(void)
{
    return broken || fd_are_lost() ? fd_lost_error() : IPCCACHE_SUCCESS;
}
