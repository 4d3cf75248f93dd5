/* Asking every process in IPCCACHE_DIR what it shares. */
#ifndef IPCCACHE_IPC_SURVEY_H
#define IPCCACHE_IPC_SURVEY_H

#include "ipc/listing.h"
#include "ipc/wire.h"

struct survey_entry {
    uint64_t id;
    int pid; /* 0 if it cannot be seen from here */
    int fd;  /* only while it is being asked */
    bool answered;
    struct wire_report report; /* its name ends with a NUL, but is any text */
    struct listing listing;    /* with WIRE_LISTING, if one came; the caller frees its bytes */
};

/* Asks all at once, and waits for none past the timeout. The process trim_pid, unless that is 0, is
 * also told to start closing its idle mappings. `flags` are those of WIRE_STATUS. The caller frees
 * *entries. */
ipccache_status_t survey_run(int timeout_ms, int trim_pid, uint32_t flags,
                             struct survey_entry **entries, size_t *count);
/* The same from inside a program, which it leaves out, and with no sweep first. */
ipccache_status_t survey_others(int timeout_ms, int trim_pid, uint32_t flags,
                                struct survey_entry **entries, size_t *count);

/* Waits until no other process has an untracked mapping. Such a one may be of anybody's memory, so
 * the wait ends after IPCCACHE_TIMEOUT even if the deadline is later. */
ipccache_status_t survey_await_no_untracked(uint64_t deadline);

#endif
