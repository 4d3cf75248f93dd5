/* Facts about which calls wait for the device, and whom they hold up meanwhile. */
#include "fixture.h"

static int close_mapping(void *ptr)
{
    return cu.cuIpcCloseMemHandle(ptr);
}

static int free_memory(void *ptr)
{
    return cu.cuMemFree(ptr);
}

static int open_gate_by_kernel(void *unused)
{
    (void)unused;
    return launch("set_flag", fixture.other_stream, (void *[]){&fixture.gate});
}

static void expect_launch_held_up_by(int (*call)(void *), cu_ptr ptr)
{
    struct job *waiter = job_start(fixture.context, call, ptr);
    job_expect_waiting(waiter);
    struct job *launcher = job_start(fixture.context, open_gate_by_kernel, NULL);
    job_expect_waiting(launcher);
    assert_int_not_equal(attribute(CU_POINTER_BUFFER_ID, ptr), 0);
    open_gate();
    OK(job_result(waiter));
    OK(job_result(launcher));
    OK(cu.cuCtxSynchronize());
}

static void test_every_close_waits_and_holds_up_launches(void **state)
{
    (void)state;
    cu_handle handle = owner_alloc(start_owner(0), OWNER_ALLOC, CHUNK, 1).handle;
    block_stream();
    cu_ptr ptr = open_handle(handle); /* which does not wait */
    open_handle(handle);
    expect_launch_held_up_by(close_mapping, ptr);
    block_stream();
    expect_launch_held_up_by(close_mapping, ptr);
    if (fixture.gdr_path)
        assert_int_equal(DOUBLE(double_count)(DOUBLE_STALLED_LAUNCHES), 2);
}

static void test_free_waits_and_holds_up_launches(void **state)
{
    (void)state;
    block_stream();
    expect_launch_held_up_by(free_memory, fixture.scratch);
}

static cu_context create_helper(void)
{
    cu_context helper = NULL;
    OK(cu.cuCtxCreate(&helper, 0, 0));
    OK(cu.cuCtxPopCurrent(&helper));
    return helper;
}

static void test_close_from_a_helper_context_waits_but_holds_up_nobody(void **state)
{
    (void)state;
    struct owner *owner = start_owner(0);
    struct owner_message freed = owner_alloc(owner, OWNER_ALLOC, LARGE, 1);
    cu_handle another = owner_alloc(owner, OWNER_ALLOC, CHUNK, 2).handle;
    cu_ptr ptr = open_handle(freed.handle);
    owner_free(owner, OWNER_FREE, freed.ptr);
    cu_context helper = create_helper();
    size_t before = free_bytes();

    block_stream();
    struct job *closer = job_start(helper, close_mapping, ptr);
    job_expect_waiting(closer);
    open_handle(another);
    OK(job_result(job_start(fixture.context, open_gate_by_kernel, NULL)));
    OK(job_result(closer));
    EVENTUALLY(came_back(before));
    OK(cu.cuCtxDestroy(helper));
}

static void test_open_beside_the_last_close_stays_mapped(void **state)
{
    (void)state;
    cu_handle handle = owner_alloc(start_owner(0), OWNER_ALLOC, CHUNK, 3).handle;
    cu_context helper = create_helper();
    cu_ptr ptr = open_handle(handle);
    block_stream();
    struct job *closer = job_start(helper, close_mapping, ptr);
    job_expect_waiting(closer);
    ptr = open_handle(handle);
    open_gate();
    OK(job_result(closer));
    assert_int_equal(first_byte(ptr), 3);
    OK(cu.cuCtxDestroy(helper));
}

static int destroy_context(void *context)
{
    return cu.cuCtxDestroy(context);
}

static void test_helper_context_takes_memory_and_its_end_waits_for_kernels(void **state)
{
    (void)state;
    size_t without = free_bytes();
    cu_context helper = NULL;
    OK(cu.cuCtxCreate(&helper, 0, 0));
    size_t with = free_bytes();
    assert_true(with < without);
    for (int limit = CU_LIMIT_STACK; limit <= CU_LIMIT_HEAP; limit++)
        OK(cu.cuCtxSetLimit(limit, 0));
    assert_in_range(free_bytes(), with + 1, without - 1);
    OK(cu.cuCtxPopCurrent(&helper));

    block_stream();
    struct job *destroyer = job_start(NULL, destroy_context, helper);
    job_expect_waiting(destroyer);
    OK(job_result(job_start(fixture.context, open_gate_by_kernel, NULL)));
    OK(job_result(destroyer));
}

static void note_call(void *called)
{
    *(atomic_bool *)called = true;
}

static void test_events_and_callbacks_follow_the_work_before_them(void **state)
{
    (void)state;
    static atomic_bool called;
    cu_event event = NULL;
    OK(cu.cuEventCreate(&event, 0));
    OK(cu.cuEventQuery(event));
    OK(cu.cuStreamWaitValue32(fixture.stream, fixture.gate, 2, 0));
    OK(cu.cuEventRecord(event, fixture.stream));
    OK(cu.cuStreamWaitEvent(fixture.other_stream, event, 0));
    OK(cu.cuLaunchHostFunc(fixture.other_stream, note_call, &called));
    int unreached = cu.cuEventQuery(event);
    bool early = called;
    OK(cu.cuStreamWriteValue32(NULL, fixture.gate, 2, 0));
    assert_int_equal(unreached, CU_NOT_READY);
    assert_false(early);
    OK(cu.cuEventSynchronize(event));
    OK(cu.cuStreamSynchronize(fixture.other_stream));
    assert_true(called);
    OK(cu.cuEventDestroy(event));
}

static void try_calls(void *arg)
{
    int *results = arg;
    int device = 0;
    results[0] = cu.cuCtxGetDevice(&device);
    results[1] = cu.cuMemFree(fixture.scratch);
}

static void test_host_function_may_not_call_the_driver(void **state)
{
    (void)state;
    int results[2] = {CU_OK, CU_OK};
    OK(cu.cuLaunchHostFunc(fixture.stream, try_calls, results));
    OK(cu.cuStreamSynchronize(fixture.stream));
    assert_int_equal(results[0], CU_NOT_PERMITTED);
    assert_int_equal(results[1], CU_NOT_PERMITTED);
}

int run_closing_facts(void)
{
    const struct CMUnitTest closing[] = {
        FACT(test_every_close_waits_and_holds_up_launches),
        FACT(test_free_waits_and_holds_up_launches),
        FACT(test_close_from_a_helper_context_waits_but_holds_up_nobody),
        FACT(test_open_beside_the_last_close_stays_mapped),
        FACT(test_host_function_may_not_call_the_driver),
        FACT(test_helper_context_takes_memory_and_its_end_waits_for_kernels),
        FACT(test_events_and_callbacks_follow_the_work_before_them),
    };
    return cmocka_run_group_tests(closing, NULL, NULL);
}
