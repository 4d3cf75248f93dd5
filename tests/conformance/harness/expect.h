/* Checks that work in any process and thread of a test. A failure ends the process. */
#ifndef CONFORMANCE_EXPECT_H
#define CONFORMANCE_EXPECT_H

#include <ipccache.h>
#include <stdbool.h>

enum {
    EXIT_SKIPPED = 77,
    PATIENCE_MS = 30000 /* for anything that must happen; only a failing test waits it out */
};

#define STRING_OF(text) #text
#define LINE_STRING(line) STRING_OF(line)
#define HERE __FILE__ ":" LINE_STRING(__LINE__)
#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

#define fail_test(...) fail_at(HERE, __VA_ARGS__)
#define expect(condition) ((condition) ? (void)0 : fail_test("%s is false", #condition))
#define expect_eq(value, wanted) expect_range(value, wanted, wanted)
#define expect_range(value, low, high)                                                             \
    check_range(HERE, #value, (long long)(value), (long long)(low), (long long)(high))
#define expect_ok(call) expect_status(call, IPCCACHE_SUCCESS)
#define expect_status(call, wanted) check_status(HERE, #call, call, wanted)
#define expect_text(text, part) check_text(HERE, text, part)
/* This thread's last error mentions `part`. */
#define expect_error(part) expect_text(ipccache_last_error(), part)
/* For a call that gives 0 or an error code: the vendor's, a kit's or the system's. */
#define expect_zero(call) expect_eq(call, 0)
#define eventually(condition)                                                                      \
    for (uint64_t since_ = now_ms(); !(condition);)                                                \
    keep_waiting(HERE, #condition, since_)

__attribute__((format(printf, 2, 3))) _Noreturn void fail_at(const char *where, const char *format,
                                                             ...);
/* For what shows only once the test runs; else prefer the test's `needs`. */
_Noreturn void skip_test(const char *reason);
void check_range(const char *where, const char *what, long long value, long long low,
                 long long high);
void check_status(const char *where, const char *call, ipccache_status_t status,
                  ipccache_status_t wanted);
void check_text(const char *where, const char *text, const char *part);
void keep_waiting(const char *where, const char *condition, uint64_t since_ms);

uint64_t now_ms(void);
void sleep_ms(unsigned ms);

#endif
