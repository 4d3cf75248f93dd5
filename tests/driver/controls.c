/* The doubles' own features, through the CUDA one: other tests are only as good as these. */
#include "fixture.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static long count(enum double_counter counter)
{
    return DOUBLE(double_count)(counter);
}

static void test_chosen_calls_fail(void **state)
{
    (void)state;
    size_t bytes = 0;
    long calls = DOUBLE(double_calls)("cuMemGetInfo");
    DOUBLE(double_fail)("cuMemGetInfo", 1, 2, CU_UNKNOWN);
    for (int i = 0; i < 4; i++)
        assert_int_equal(cu.cuMemGetInfo(&bytes, &bytes), i == 1 || i == 2 ? CU_UNKNOWN : CU_OK);
    assert_int_equal(DOUBLE(double_calls)("cuMemGetInfo_v2"), calls + 4);
    DOUBLE(double_fail)(NULL, 1, 1, CU_UNKNOWN);
    OK(cu.cuCtxSynchronize());
    assert_int_equal(cu.cuCtxGetId(NULL, &(uint64_t){0}), CU_UNKNOWN);
    assert_int_equal(count(DOUBLE_INJECTED), 3);
}

static int synchronize(void *unused)
{
    (void)unused;
    return cu.cuCtxSynchronize();
}

static void test_held_call_waits(void **state)
{
    (void)state;
    DOUBLE(double_hold)("cuCtxSynchronize", true);
    struct job *job = job_start(fixture.context, synchronize, NULL);
    job_expect_waiting(job);
    DOUBLE(double_hold)("cuCtxSynchronize", false);
    OK(job_result(job));
}

static void test_mappings_are_counted_and_limited(void **state)
{
    (void)state;
    struct owner *owner = start_owner(0);
    cu_handle first = owner_alloc(owner, OWNER_ALLOC, CHUNK, 1).handle;
    cu_handle second = owner_alloc(owner, OWNER_ALLOC, 100, 2).handle;
    long opens = count(DOUBLE_OPENS);
    long closes = count(DOUBLE_CLOSES);
    assert_int_equal(count(DOUBLE_MAPPINGS), 0);
    assert_int_equal(count(DOUBLE_IMPORTS), 0);
    DOUBLE(double_limit_mappings)(1);
    open_handle(first);
    OK(cu.cuIpcCloseMemHandle(open_handle(first)));
    assert_int_equal(open_result(second), CU_OUT_OF_MEMORY);
    DOUBLE(double_limit_mappings)(-1);
    assert_true(DOUBLE(double_is_mapped)(open_handle(second), 100));
    assert_int_equal(count(DOUBLE_MAPPINGS), 2);
    assert_int_equal(count(DOUBLE_OPENS), opens + 3);
    assert_int_equal(count(DOUBLE_CLOSES), closes + 1);
}

static void test_owner_restarted_with_its_pid_repeats_its_handles(void **state)
{
    (void)state;
    struct owner *first = start_owner(7);
    struct owner_message old = owner_alloc(first, OWNER_ALLOC, CHUNK, 1);
    struct owner_message twin = owner_alloc(start_owner(7), OWNER_ALLOC, CHUNK, 2);
    cu_ptr old_mapping = open_handle(old.handle);
    assert_int_equal(first_byte(open_handle(twin.handle)), 2);
    owner_kill(first);

    struct owner_message fresh = owner_alloc(start_owner(7), OWNER_ALLOC, CHUNK, 3);
    assert_memory_equal(&fresh.handle, &old.handle, sizeof(old.handle));
    assert_int_equal(first_byte(old_mapping), 1);
    OK(cu.cuIpcCloseMemHandle(old_mapping));
    assert_int_equal(first_byte(open_handle(fresh.handle)), 3);
}

static void test_memory_runs_out_and_comes_back_from_the_killed(void **state)
{
    (void)state;
    size_t before = DOUBLE(double_free_bytes)(0);
    struct owner *owner = start_owner(0);
    cu_handle handle = owner_alloc(owner, OWNER_ALLOC, before, 1).handle;
    kill(owner->pid, SIGSTOP);
    cu_ptr ptr = NULL;
    assert_int_equal(cu.cuMemAlloc(&ptr, CHUNK), CU_OUT_OF_MEMORY);
    assert_int_equal(cu.cuCtxCreate(&(cu_context){NULL}, 0, 0), CU_OUT_OF_MEMORY);
    OK(cu.cuIpcCloseMemHandle(open_handle(handle)));
    owner_kill(owner);
    OK(cu.cuMemAlloc(&ptr, before));
    assert_int_equal(first_byte(ptr), 0);
}

static void test_processes_stopped_or_killed_at_any_point_leave_the_count_right(void **state)
{
    (void)state;
    size_t before = free_bytes();
    struct owner *owners[8];
    for (int i = 0; i < 8; i++) {
        owners[i] = start_owner(0);
        owner_alloc(owners[i], OWNER_CHURN, CHUNK, 0);
        pause_ms(2);
        if (i >= 2)
            kill(owners[i - 2]->pid, SIGSTOP);
    }
    for (int i = 0; i < 8; i++) {
        cu_ptr ptr = NULL;
        OK(cu.cuMemAlloc(&ptr, CHUNK));
        OK(cu.cuMemsetD8(ptr, 9, 1));
        owner_kill(owners[i]);
        assert_true(free_bytes() <= before - CHUNK); /* no snapshot, while others run */
        assert_int_equal(first_byte(ptr), 9);
        OK(cu.cuMemFree(ptr));
    }
    assert_int_equal(free_bytes(), before);
}

static void test_hundred_thousand_small_allocations_can_be_mapped(void **state)
{
    (void)state;
    enum {
        MANY = 100000,
        SIZE = 512
    };
    size_t before = free_bytes();
    FILE *handles = fdopen(owner_alloc(start_owner(0), OWNER_ALLOC_MANY, SIZE, MANY).fd, "r");
    assert_non_null(handles);
    rewind(handles);
    cu_handle handle;
    while (fread(&handle, sizeof(handle), 1, handles) == 1)
        open_handle(handle);
    fclose(handles);
    assert_int_equal(count(DOUBLE_MAPPINGS), MANY);
    assert_in_range(before - free_bytes(), MANY * SIZE, MANY * SIZE + CHUNK);
}

static void test_peers_reach_memory_only_once_enabled(void **state)
{
    (void)state;
    cu_handle handle = owner_alloc(start_owner(0), OWNER_ALLOC, CHUNK, 1).handle;
    cu_context other = NULL;
    OK(cu.cuDevicePrimaryCtxRetain(&other, 2));
    OK(cu.cuCtxSetCurrent(other));
    assert_int_equal(cu.cuCtxEnablePeerAccess(fixture.context, 0), CU_PEER_ACCESS_UNSUPPORTED);
    assert_int_equal(open_result(handle), CU_PEER_ACCESS_UNSUPPORTED);
    OK(cu.cuDevicePrimaryCtxRelease(2));

    OK(cu.cuDevicePrimaryCtxRetain(&other, 1));
    OK(cu.cuCtxSetCurrent(other));
    assert_false(DOUBLE(double_can_access)(1, fixture.scratch));
    OK(launch("set_flag", NULL, (void *[]){&fixture.scratch}));
    assert_int_equal(cu.cuCtxSynchronize(), CU_ILLEGAL_ADDRESS);
    OK(cu.cuCtxEnablePeerAccess(fixture.context, 0));
    assert_int_equal(cu.cuCtxEnablePeerAccess(fixture.context, 0), CU_PEER_ACCESS_ALREADY_ENABLED);
    assert_true(DOUBLE(double_can_access)(1, fixture.scratch));
    OK(cu.cuCtxDisablePeerAccess(fixture.context));
    assert_int_equal(cu.cuCtxDisablePeerAccess(fixture.context), CU_PEER_ACCESS_NOT_ENABLED);
    OK(cu.cuDevicePrimaryCtxRelease(1));
}

static void test_unmap_under_a_queued_copy_is_a_violation(void **state)
{
    (void)state;
    setenv("DOUBLE_CUDA_FABRIC", "1", 1);
    cu_allocation chunk = NULL;
    cu_allocation imported = NULL;
    cu_handle fabric;
    cu_ptr ptr = NULL;
    OK(driver_create_chunk(&chunk, CHUNK, CU_HANDLE_FABRIC));
    OK(cu.cuMemExportToShareableHandle(&fabric, chunk, CU_HANDLE_FABRIC, 0));
    OK(cu.cuMemImportFromShareableHandle(&imported, &fabric, CU_HANDLE_FABRIC));
    OK(cu.cuMemRelease(chunk));
    OK(cu.cuMemAddressReserve(&ptr, CHUNK, 0, NULL, 0));
    OK(driver_map_chunk(ptr, CHUNK, imported));

    long before = DOUBLE(double_violations_everywhere)();
    block_stream();
    OK(cu.cuMemcpyAsync(fixture.scratch, ptr, CHUNK, fixture.stream));
    OK(cu.cuMemUnmap(ptr, CHUNK));
    assert_int_equal(DOUBLE(double_violations_everywhere)(), before + 1);
    open_gate();
    assert_int_equal(cu.cuStreamSynchronize(fixture.stream), CU_ILLEGAL_ADDRESS);
}

static void test_forked_child_has_no_driver_and_harms_nothing(void **state)
{
    (void)state;
    size_t before = free_bytes();
    block_stream();
    pid_t child = fork();
    if (child == 0)
        _exit(cu.cuMemFree(fixture.scratch));
    int status = 0;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(WEXITSTATUS(status), CU_NOT_INITIALIZED);
    assert_int_equal(free_bytes(), before);
}

static void test_call_after_teardown_is_a_violation(void **state)
{
    (void)state;
    long before = count(DOUBLE_VIOLATIONS);
    DOUBLE(double_teardown)();
    assert_int_equal(cu.cuCtxGetCurrent(&fixture.context), CU_DEINITIALIZED);
    assert_int_equal(count(DOUBLE_VIOLATIONS), before + 1);
}

int run_control_tests(void)
{
    const struct CMUnitTest controls[] = {
        FACT(test_chosen_calls_fail),
        FACT(test_held_call_waits),
        FACT(test_mappings_are_counted_and_limited),
        FACT(test_owner_restarted_with_its_pid_repeats_its_handles),
        FACT(test_memory_runs_out_and_comes_back_from_the_killed),
        FACT(test_processes_stopped_or_killed_at_any_point_leave_the_count_right),
        FACT(test_hundred_thousand_small_allocations_can_be_mapped),
        FACT(test_peers_reach_memory_only_once_enabled),
        FACT(test_unmap_under_a_queued_copy_is_a_violation),
        FACT(test_forked_child_has_no_driver_and_harms_nothing),
        cmocka_unit_test(test_call_after_teardown_is_a_violation), /* for good, so last */
    };
    return cmocka_run_group_tests(controls, NULL, NULL);
}
