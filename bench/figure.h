/* A measured figure, beside its peer and its target. */
#ifndef BENCH_FIGURE_H
#define BENCH_FIGURE_H

#include "tools/json.h"

#include <math.h>

enum unit {
    UNIT_NS,
    UNIT_BYTES,
    UNIT_PERCENT,
    UNIT_COUNT
};

enum rule {
    NO_TARGET,
    AT_MOST,      /* value <= limit */
    AT_LEAST,     /* value >= limit */
    TIMES_FASTER, /* peer / value >= limit */
    TIMES_PEER,   /* value / peer <= limit */
    ADDS_AT_MOST  /* value - peer <= limit */
};

enum verdict {
    VERDICT_NONE, /* there is no target */
    VERDICT_MET,
    VERDICT_MISSED,
    VERDICT_UNKNOWN /* the value, the peer or the limit could not be measured */
};

/* Its strings are static, since another process prints them. NAN is what could not be measured, and
 * INFINITY a time that never came. */
struct figure {
    const char *name;
    double value;
    const char *peer; /* or NULL */
    double peer_value;
    enum rule rule;
    double limit;
    enum unit unit;
    unsigned threads; /* 0 where that is beside the point */
    const char *note; /* why something is NAN */
    const char *group;
};

enum verdict figure_verdict(const struct figure *figure);
/* Without `judge` they show no verdict. */
void figures_print(const struct figure *figures, size_t count, bool judge);
void figure_json(const struct figure *figure, bool judge, struct json *json);

#endif
