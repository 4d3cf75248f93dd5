/* A call by one of the library's threads outlasts exit's patience, and returns only after the
 * vendor has gone. The double reports any call that follows it. */
#include "harness/test.h"
#include "kits/hip.h"

#include <stdio.h>
#include <stdlib.h>

struct late_call {
    char name[32];
    bool in_gdrcopy;
    struct shared buffer;
};

static struct late_call late;
static void *late_library;

#define LATE(name) DOUBLE_FIND(late_library, double_##name)

static void let_the_call_return(void)
{
    LATE(hold)(late.name, false);
    eventually(LATE(count)(DOUBLE_WAITING_CALLS) == 0);
    sleep_ms(50);
}

static void start_the_vendor(void *arg)
{
    late = *(struct late_call *)arg;
    expect_zero(atexit(let_the_call_return));
    kit_start();
    late_library = late.in_gdrcopy ? dlopen(GDR_DOUBLE_PATH, RTLD_NOW) : driver_library;
    expect(late_library);
}

static void exit_during(struct late_call call, peer_fn *provoke)
{
    struct peer *peer = peer_start(.no_vendor = true);
    peer_call(peer, start_the_vendor, &call);
    peer_run(peer, provoke);
    peer_exit(peer);
}

static void start_a_close(void *unused)
{
    (void)unused;
    ipccache_ref_t ref = hold(NULL, &late.buffer);
    LATE(hold)(late.name, true);
    expect_ok(ipc_handle_release_async(&ref, NULL)); /* so that no close runs in this thread */
    expect_ok(ipccache_configure("TIMEOUT", "1s"));
    expect_ok(ipccache_configure("MAX_MAPPINGS", "0"));
    eventually(LATE(count)(DOUBLE_WAITING_CALLS) > 0);
}

static void exit_during_a_close(const char *name, enum memory_kind kind)
{
    struct late_call call = {.buffer = share_kind(NULL, BLOCK, kind)};
    (void)snprintf(call.name, sizeof(call.name), "%s", name);
    exit_during(call, start_a_close);
}

/* Level Zero's validation layer crashes by itself if a call returns into it after its teardown. */
TEST(a_close_that_returns_after_the_vendor_has_gone_calls_it_no_more, .needs = CAP_DOUBLE,
     .in.env = {"ZE_ENABLE_VALIDATION_LAYER=0"})
{
    exit_during_a_close(kit->close_call, MEMORY_DEVICE);
}

TEST(a_vmm_close_that_returns_after_the_vendor_has_gone_calls_it_no_more,
     .needs = CAP_DOUBLE | CAP_VMM)
{
    exit_during_a_close(kit_has(CAP_CUDA) ? "cuMemUnmap" : hip_unmap_call(), MEMORY_VMM);
}

TEST(a_pool_close_that_returns_after_the_vendor_has_gone_calls_it_no_more,
     .needs = CAP_DOUBLE | CAP_CUDA)
{
    exit_during_a_close("cuMemFreeAsync", MEMORY_POOL);
}

/* The sweep takes the latest pin first, and would then ask the driver about the other. */
static void start_a_sweep(void *unused)
{
    (void)unused;
    char *kept = memory_alloc(BLOCK, MEMORY_DEVICE);
    char *freed = memory_alloc(BLOCK, MEMORY_DEVICE);
    expect_ok(ipccache_copy(kept, "x", 1, IPCCACHE_SYNC));
    expect_ok(ipccache_copy(freed, "x", 1, IPCCACHE_SYNC));
    LATE(hold)(late.name, true);
    memory_free(freed);
    eventually(LATE(count)(DOUBLE_WAITING_CALLS) > 0);
}

TEST(a_sweep_of_gdrcopys_pins_ends_when_exit_begins, .needs = CAP_DOUBLE | CAP_CUDA)
{
    exit_during((struct late_call){.name = "gdr_unmap", .in_gdrcopy = true}, start_a_sweep);
}

static void start_a_round_of_polling(void *unused)
{
    (void)unused;
    (void)share_many(NULL, 100, BLOCK);
    LATE(hold)(late.name, true);
    eventually(LATE(count)(DOUBLE_WAITING_CALLS) > 0);
}

TEST(a_round_of_polling_ends_when_exit_begins, .needs = CAP_DOUBLE | CAP_CUDA)
{
    exit_during((struct late_call){.name = "cuPointerGetAttribute"}, start_a_round_of_polling);
}
