/* What a file of tests includes. Each test runs in a fresh process with device 0 current:
 *
 *     TEST(an_idle_mapping_goes_with_its_owner, .needs = CAP_GPU, .in.env = {"IPCCACHE_LOG=off"})
 *     {
 *         struct peer *owner = peer_start();
 *         struct shared buffer = share(owner, BLOCK);
 *         touch(NULL, &buffer);
 *         peer_kill(owner);
 *         eventually(stats().mappings == 0);
 *     }
 *
 * It must release what it holds. Memory and peers are ended for it. */
#ifndef CONFORMANCE_TEST_H
#define CONFORMANCE_TEST_H

#include "harness/driver.h"
#include "harness/inspect.h"
#include "harness/scratch.h"
#include "harness/share.h"
#include "harness/threads.h"

struct test {
    const char *name;
    void (*run)(void);
    unsigned needs;         /* CAP_* */
    bool alone;             /* it measures or fills a real device, so no other test may use that */
    unsigned seconds;       /* its deadline, if the usual one is too short */
    struct surroundings in; /* of the test's own process, and so of its peers */
    struct test *prev, *next;
};

#define TEST(...) TEST_WITH(__VA_ARGS__, )
#define TEST_WITH(function, ...)                                                                   \
    static void function(void);                                                                    \
    __attribute__((constructor)) static void add_##function(void)                                  \
    {                                                                                              \
        static struct test test = {.name = #function, .run = function, __VA_ARGS__};               \
        test_add(&test);                                                                           \
    }                                                                                              \
    static void function(void)

void test_add(struct test *test);
/* How often to repeat something: `quick`, or `full` with CONFORMANCE_FULL=1. */
unsigned long test_rounds(unsigned long quick, unsigned long full);

#endif
