/* The service thread: it reads the links, keeps the timers, and never waits for a GPU. */
#include "base/clock.h"
#include "base/fd.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/packet.h"
#include "base/process.h"
#include "base/settings.h"
#include "export/export.h"
#include "ipc/poller.h"
#include "ipc/sweep.h"
#include "runtime/runtime.h"

#include <errno.h>
#include <stdio.h>

#define SHORT_COPY_PERIOD (50 * CLOCK_MS)

static atomic_bool running, broken;
static atomic_bool short_copies; /* there has been one since the last sweep, or it left something */

static void answer(int fd, const struct wire_message *question)
{
    if (question->header.type == WIRE_TRIM) {
        import_evict_all();
        runtime_forget_unused(false);
    }
    if (question->header.type == WIRE_STATUS && (question->first & WIRE_SHORTAGE))
        import_relieve_shortage();
    struct wire_report report = {.header = wire_header(WIRE_REPORT)};
    (void)snprintf(report.name, sizeof(report.name), "%s", program_invocation_short_name);
    import_report(&report);
    export_report(&report);
    (void)packet_send(fd, &report,
                      offsetof(struct wire_report, rows) + report.row_count * sizeof(*report.rows),
                      NULL);
}

void service_sweep_short_copies(void)
{
    if (!short_copies && !atomic_exchange(&short_copies, true))
        poller_ring();
}

static uint64_t serve_short_copies(uint64_t now, uint64_t due)
{
    if (!short_copies)
        return CLOCK_NEVER;
    if (due == CLOCK_NEVER || now < due)
        return clock_earlier(due, now + SHORT_COPY_PERIOD);
    short_copies = false;
    if (!gate_enter())
        return CLOCK_NEVER;
    if (backend_chosen()->short_copies->sweep())
        short_copies = true;
    gate_leave();
    return now + SHORT_COPY_PERIOD;
}

static void *serve(void *arg)
{
    (void)arg;
    uint64_t short_copies_due = CLOCK_NEVER;
    for (unsigned ready = 0;;) {
        if (ready & 1U << POLLER_HOLDER)
            import_read_owners();
        if (ready & 1U << POLLER_OWNER)
            export_read_holders();
        uint64_t now = clock_now();
        uint64_t due = export_serve(now, answer);
        due = clock_earlier(due, pending_serve(now));
        due = clock_earlier(due, import_serve(now));
        due = clock_earlier(due, sweep_serve(now));
        short_copies_due = serve_short_copies(now, short_copies_due);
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
    ipccache_status_t status = poller_open();
    if (status == IPCCACHE_SUCCESS)
        status = process_thread("ipccache", serve, NULL);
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

static void service_after_fork(void)
{
    running = broken = short_copies = false;
}
FORK_CALLS(service_after_fork);
