/* The calling thread's last failure. Each setter returns its status, for `return error_set(...)`.
 */
#ifndef IPCCACHE_BASE_ERROR_H
#define IPCCACHE_BASE_ERROR_H

#include <ipccache.h>
#include <stdbool.h>

#define PRINTF_LIKE(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

enum {
    ERROR_TEXT_SIZE = 512
};

struct error {
    int code;
    char text[ERROR_TEXT_SIZE];
};

/* The text gives the cause and, where there is one, the remedy. */
PRINTF_LIKE(2) ipccache_status_t error_set(ipccache_status_t status, const char *format, ...);
/* The same, with the vendor's code. */
PRINTF_LIKE(3)
ipccache_status_t error_driver(ipccache_status_t status, int code, const char *format, ...);
/* For a failed system call. Appends the errno's text and any limit behind it, and picks the status:
 * NO_RESOURCES, ACCESS or DRIVER. */
PRINTF_LIKE(2) ipccache_status_t error_system(int code, const char *format, ...);
/* The same for a failed mmap, which has limits of its own. */
PRINTF_LIKE(2) ipccache_status_t error_map(int code, const char *format, ...);
ipccache_status_t error_no_memory(void);

/* On the way out of a public call: puts its name before the text of a failure. */
ipccache_status_t error_finish(const char *call, ipccache_status_t status);
/* Never NULL. A caller that tries something and ignores its failure copies and restores this. */
const struct error *error_last(void);
void error_restore(const struct error *saved);
/* While muted, the thread's failures are neither formatted nor kept. Calls nest. */
void error_mute(bool muted);

#endif
