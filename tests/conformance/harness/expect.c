/* Reports a failed check, and keeps time for those that wait. */
#include "harness/expect.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

void fail_at(const char *where, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    fprintf(stderr, "%s: ", where);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
    va_end(args);
    _exit(1);
}

void skip_test(const char *reason)
{
    fprintf(stderr, "%s\n", reason);
    _exit(EXIT_SKIPPED);
}

void check_range(const char *where, const char *what, long long value, long long low,
                 long long high)
{
    if (value >= low && value <= high)
        return;
    if (low == high)
        fail_at(where, "%s is %lld, not %lld", what, value, low);
    fail_at(where, "%s is %lld, not within %lld to %lld", what, value, low, high);
}

void check_status(const char *where, const char *call, ipccache_status_t status,
                  ipccache_status_t wanted)
{
    if (status != wanted)
        fail_at(where, "%s gave \"%s\", not \"%s\"; this thread's last error: %s", call,
                ipccache_status_string(status), ipccache_status_string(wanted),
                ipccache_last_error());
}

void check_text(const char *where, const char *text, const char *part)
{
    if (!strstr(text, part))
        fail_at(where, "\"%s\" does not contain \"%s\"", text, part);
}

void keep_waiting(const char *where, const char *condition, uint64_t since_ms)
{
    if (now_ms() - since_ms > PATIENCE_MS)
        fail_at(where, "%s is still false after %d ms", condition, PATIENCE_MS);
    sleep_ms(2);
}

uint64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

void sleep_ms(unsigned ms)
{
    struct timespec left = {.tv_sec = ms / 1000, .tv_nsec = (long)(ms % 1000) * 1000000};
    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}
