/* Lines for stderr or the program's callbacks. Control characters in them are made harmless. */
#ifndef IPCCACHE_BASE_LOG_H
#define IPCCACHE_BASE_LOG_H

#include "base/error.h"

#include <stdatomic.h>

PRINTF_LIKE(2) void log_line(ipccache_log_level_t level, const char *format, ...);
/* Whatever IPCCACHE_LOG says: for what the user asked for by another setting. */
PRINTF_LIKE(2) void log_always(ipccache_log_level_t level, const char *format, ...);

/* ERROR is for a failure that no call can return; a failed call is INFO. */
#define log_error(...) log_line(IPCCACHE_LOG_ERROR, __VA_ARGS__)
#define log_warn(...) log_line(IPCCACHE_LOG_WARN, __VA_ARGS__)
#define log_info(...) log_line(IPCCACHE_LOG_INFO, __VA_ARGS__)
#define log_debug(...) log_line(IPCCACHE_LOG_DEBUG, __VA_ARGS__)
#define log_warn_once(...)                                                                         \
    do {                                                                                           \
        static atomic_flag warned_ = ATOMIC_FLAG_INIT;                                             \
        if (!atomic_flag_test_and_set(&warned_))                                                   \
            log_warn(__VA_ARGS__);                                                                 \
    } while (0)

void log_set_callback(ipccache_log_fn callback, void *arg);
/* These give the bare status of callbacks_add() and callbacks_remove(). */
ipccache_status_t log_add_callback(ipccache_log_fn callback, void *arg);
ipccache_status_t log_remove_callback(ipccache_log_fn callback, void *arg);
/* Replaces each control character of the string with '?'. */
void log_sanitize(char *text);

#endif
