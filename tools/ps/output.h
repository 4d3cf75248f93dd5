/* The two outputs of `ipccache ps`. */
#ifndef IPCCACHE_TOOLS_PS_OUTPUT_H
#define IPCCACHE_TOOLS_PS_OUTPUT_H

#include "tools/ps/accounts.h"

#include <math.h>

/* `everything` adds the counters, and the rows of host memory beside those of GPUs. */
void ps_print_tables(const struct processes *all, const struct accounts *accounts, bool everything);
void ps_print_json(const struct processes *all, const struct accounts *accounts);

static inline double ps_hit_rate(const struct wire_report *report)
{
    double all = (double)report->hits + (double)report->misses;
    return all > 0 ? (double)report->hits / all : NAN;
}

static inline const char *ps_owner_state(bool known, bool gone)
{
    if (!known)
        return "unknown";
    return gone ? "gone" : "alive";
}

#endif
