/* Text that may come from anywhere, made fit for a terminal or for JSON; and fatal errors. */
#ifndef IPCCACHE_TOOLS_TEXT_H
#define IPCCACHE_TOOLS_TEXT_H

#include "base/error.h"

#include <stdio.h>

enum {
    TEXT_INVALID = 0xfffd
};

/* A short string that can be returned by value. */
struct text {
    char chars[48];
};

/* Reads one UTF-8 character and steps past it. A malformed byte is TEXT_INVALID. */
uint32_t text_next(const char **cursor);
/* Writes '?' for whatever could steer a terminal or is not UTF-8. */
void text_print(FILE *out, const char *text);
/* How many characters text_print() writes. */
size_t text_width(const char *text);
/* If it may take more of a terminal's columns than that, which is at least 4, ends it with "...".
 */
void text_cut(char *text, size_t columns);

struct text text_bytes(double bytes);
struct text text_time(double ns);

/* Prints "PROGRAM: message" on stderr. */
PRINTF_LIKE(1) void complain(const char *format, ...);
#define die(...) (complain(__VA_ARGS__), die_now())
_Noreturn void die_now(void);
/* calloc that does not fail. */
void *allocate(size_t count, size_t size);

static inline void must(ipccache_status_t status)
{
    if (status != IPCCACHE_SUCCESS)
        die("%s", ipccache_last_error());
}

/* For the library's inner functions. They are linked statically, with their own last error. */
static inline void must_inside(ipccache_status_t status)
{
    if (status != IPCCACHE_SUCCESS)
        die("%s", error_last()->text);
}

#endif
