/* Two plug-ins, each linked to a copy of HIP of its own: the system's, and a wheel's. */
#include "program.h"

#include <stdlib.h>

struct plugin {
    const struct route *route;
    __typeof__(&double_calls) calls;
};

static struct plugin load(const char *variable)
{
    if (!getenv(variable) || !getenv("WHEEL_ROUTE"))
        skip_test("it needs two copies of the HIP double");
    void *module = dlopen(getenv(variable), RTLD_NOW | RTLD_LOCAL);
    expect(module);
    return (struct plugin){dlsym(module, "route"), DOUBLE_FIND(module, double_calls)};
}

static void use_the_wheel(void *arg)
{
    const struct shared *buffer = arg;
    struct plugin wheel = load("WHEEL_ROUTE");
    void *ptr;
    for (int i = 0; i < 3; i++) {
        expect_zero(wheel.route->vendor.open(&ptr, buffer->handle, 1));
        expect_zero(wheel.route->vendor.close(ptr));
    }
    expect_eq(stats().hits, 1);
    /* An optimizer makes tail calls of these two. */
    long allocations = wheel.calls("hipMalloc");
    expect_zero(wheel.route->alloc(&ptr, BLOCK));
    expect_eq(wheel.calls("hipMalloc"), allocations + 1);
    expect_zero(wheel.route->free(ptr));
    expect_ok(ipccache_trim());
}

static void use_the_wheel_beside_the_systems(void *buffer)
{
    struct plugin system = load("ROUTE");
    use_the_wheel(buffer);
    expect_zero(system.calls(NULL));
}

static void run_unstarted(peer_fn *fn)
{
    (void)load("ROUTE");
    struct shared buffer = offer(peer_start(), BLOCK);
    struct peer *holder = peer_start(.no_vendor = true, .env = {KEPT_FOR_GOOD});
    peer_call(holder, fn, &buffer);
    peer_kill(holder);
}

TEST(a_copy_of_hip_with_a_wheels_name_is_served)
{
    run_unstarted(use_the_wheel);
}

TEST(a_call_goes_to_the_copy_of_hip_that_its_caller_is_linked_with)
{
    run_unstarted(use_the_wheel_beside_the_systems);
}
