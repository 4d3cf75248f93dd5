/* The settings: one table for the environment, ipccache_configure, `ipccache info` and the docs. */
#ifndef IPCCACHE_BASE_SETTINGS_H
#define IPCCACHE_BASE_SETTINGS_H

#include <ipccache.h>
#include <limits.h>
#include <stdbool.h>

enum setting {
    SETTING_ENABLE,
    SETTING_BACKEND, /* an ipccache_backend_t, or SETTING_BACKEND_AUTO */
    SETTING_MAX_MAPPINGS,
    SETTING_MAX_BYTES,
    SETTING_IDLE_TIMEOUT, /* times are in nanoseconds */
    SETTING_KEEP,         /* in hundredths of a percent; SETTING_INF for all */
    SETTING_CLOSE,        /* SETTING_CLOSE_* */
    SETTING_TRACK,
    SETTING_DIR, /* see settings_dir() */
    SETTING_TIMEOUT,
    SETTING_MIN_SIZE,
    SETTING_SHORT_COPY,
    SETTING_XPMEM,
    SETTING_LOG, /* an ipccache_log_level_t, or 0 */
    SETTING_STATS,
    SETTING_COUNT
};

enum {
    SETTING_BACKEND_AUTO = 5,
    SETTING_CLOSE_BACKGROUND = 0,
    SETTING_CLOSE_MANUAL = 1
};
#define SETTING_INF UINT64_MAX

struct setting_info {
    const char *name; /* without IPCCACHE_ */
    const char *default_text, *forms, *help;
    const char *origin; /* "default", "environment" or "ipccache_configure" */
    char value[PATH_MAX];
};

/* Takes no lock once the environment has been read, which the first call does. */
uint64_t settings_get(enum setting setting);
void settings_dir(char path[PATH_MAX]);
ipccache_status_t settings_configure(const char *name, const char *text);
void settings_describe(enum setting setting, struct setting_info *info);
/* Sharing has begun: DIR, TRACK and BACKEND can no longer change. */
void settings_freeze(void);

#endif
