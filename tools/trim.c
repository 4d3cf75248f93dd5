/* `ipccache trim`: has another process close its idle mappings. */
#include "base/clock.h"
#include "tools/commands.h"
#include "tools/measure/system.h"
#include "tools/processes.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    DEFAULT_TIMEOUT_MS = 10000,
    FIRST_WAIT_MS = 50
};

/* A survey waits out its timeout if any process is silent, so the timeout starts short and grows
 * only while `pid` has not answered. */
static void trim_request(int pid, bool trim, unsigned timeout_ms, struct wire_report *report)
{
    unsigned wait_ms = FIRST_WAIT_MS;
    for (unsigned left_ms = timeout_ms; left_ms > 0; left_ms -= wait_ms, wait_ms *= 2) {
        wait_ms = wait_ms < left_ms ? wait_ms : left_ms;
        struct processes all = processes_ask(wait_ms, trim ? pid : 0, 0);
        size_t at = 0;
        while (at < all.count && all.entries[at].pid != pid)
            at++;
        bool answered = at < all.count && all.entries[at].answered;
        if (answered)
            *report = all.entries[at].report;
        processes_free(&all);
        if (answered)
            return;
        if (at == all.count)
            die("process %d is not sharing memory through libipccache in %s", pid, all.dir);
    }
    die("process %d is silent: is it stopped?", pid);
}

static int trim_main(const struct command *command, int argc, char **argv)
{
    unsigned timeout_ms = DEFAULT_TIMEOUT_MS;
    while (option_next(command, argc, argv))
        timeout_ms = option_milliseconds(command, "--timeout", optarg);
    if (optind == argc)
        usage_error(command, "no PID given");
    int pid = (int)option_number(command, "PID", argv[optind++], INT_MAX);
    option_no_operands(command, argc, argv);

    /* A plain query goes first. A trim request would stay queued at a stopped process. */
    struct wire_report before;
    struct wire_report after;
    trim_request(pid, false, timeout_ms, &before);
    trim_request(pid, true, timeout_ms, &after);
    uint64_t deadline = clock_after(timeout_ms * CLOCK_MS);
    while (after.closes_pending > 0) {
        if (after.manual_close)
            die("process %d has IPCCACHE_CLOSE=manual: it will close %" PRIu64
                " mappings when it next calls ipccache_progress",
                pid, after.closes_pending);
        if (clock_now() >= deadline)
            die("process %d is still closing %" PRIu64 " mappings: a close waits for its GPU work",
                pid, after.closes_pending);
        system_sleep(10 * CLOCK_MS);
        trim_request(pid, false, timeout_ms, &after);
    }
    if (after.pinned_bytes > 0)
        die("process %d still pins %s that it no longer uses: %s", pid,
            text_bytes((double)after.pinned_bytes).chars, wire_pin_cause(after.pinned_by));
    printf("Process %d mapped %s and now maps %s; mappings in use: %" PRIu64 ".\n", pid,
           text_bytes((double)before.mapped_bytes).chars,
           text_bytes((double)after.mapped_bytes).chars, after.mappings_in_use);
    return EXIT_SUCCESS;
}

const struct command command_trim = {
    .name = "trim",
    .synopsis = "ipccache trim [--timeout TIME] PID",
    .summary = "Have a process close its idle mappings",
    .help = "Mappings in use stay. The exit status is 0 once the idle ones are closed.\n\n"
            "  --timeout TIME  how long to wait for an answer, and for the closes (default: 10s)\n",
    .options = (const struct option[]){{"timeout", required_argument, NULL, 't'}, OPTIONS_END},
    .run = trim_main,
};
