/* The processes that share this one's IPCCACHE_DIR, in the order of their pids. */
#ifndef IPCCACHE_TOOLS_PROCESSES_H
#define IPCCACHE_TOOLS_PROCESSES_H

#include "ipc/survey.h"

#include <limits.h>

struct processes {
    struct survey_entry *entries;
    size_t count;
    char dir[PATH_MAX];
};

/* As survey_run(), but a failure is fatal. */
struct processes processes_ask(unsigned timeout_ms, int trim_pid, uint32_t flags);
void processes_free(struct processes *all);

#endif
