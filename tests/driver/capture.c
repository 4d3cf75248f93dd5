/* Facts about what breaks a graph capture on another thread. */
#include "fixture.h"

static cu_event event;
static cu_handle handle;

struct attempt {
    int mode;
    int (*call)(void);
};

static int attempt_in_mode(void *argument)
{
    struct attempt *attempt = argument;
    int result = cu.cuThreadExchangeStreamCaptureMode(&attempt->mode);
    return result ? result : attempt->call();
}

/* The call fails if and only if it breaks the capture. */
static bool capture_survives(int mode, int (*call)(void))
{
    static struct attempt attempt;
    attempt = (struct attempt){mode, call};
    OK(cu.cuStreamBeginCapture(fixture.stream, CAPTURE_GLOBAL));
    OK(cu.cuMemsetD8Async(fixture.scratch, 1, 1, fixture.stream));
    int result = job_result(job_start(fixture.context, attempt_in_mode, &attempt));
    cu_graph graph = NULL;
    int ended = cu.cuStreamEndCapture(fixture.stream, &graph);
    assert_int_equal(ended, result == CU_OK ? CU_OK : CU_STREAM_CAPTURE_INVALIDATED);
    if (ended == CU_OK)
        OK(cu.cuGraphDestroy(graph));
    else
        assert_int_equal(result, CU_STREAM_CAPTURE_UNSUPPORTED);
    return ended == CU_OK;
}

static void expect_safe_only_when_relaxed(int (*call)(void))
{
    assert_true(capture_survives(CAPTURE_RELAXED, call));
    assert_false(capture_survives(CAPTURE_GLOBAL, call));
}

static void test_context_synchronize_breaks_a_capture_in_any_mode(void **state)
{
    (void)state;
    assert_false(capture_survives(CAPTURE_GLOBAL, cu.cuCtxSynchronize));
    assert_false(capture_survives(CAPTURE_RELAXED, cu.cuCtxSynchronize));
}

static int query_event(void)
{
    return cu.cuEventQuery(event);
}

static void test_event_query_is_safe_only_when_relaxed(void **state)
{
    (void)state;
    OK(cu.cuEventCreate(&event, 0));
    OK(cu.cuEventRecord(event, fixture.other_stream));
    OK(cu.cuEventSynchronize(event));
    expect_safe_only_when_relaxed(query_event);
}

static int synchronize_other_stream(void)
{
    return cu.cuStreamSynchronize(fixture.other_stream);
}

static void test_stream_synchronize_is_safe_only_when_relaxed(void **state)
{
    (void)state;
    expect_safe_only_when_relaxed(synchronize_other_stream);
}

static int allocate(void)
{
    cu_ptr ptr = NULL;
    return cu.cuMemAlloc(&ptr, CHUNK);
}

static void test_allocation_is_safe_only_when_relaxed(void **state)
{
    (void)state;
    expect_safe_only_when_relaxed(allocate);
}

static int open_identify_and_close(void)
{
    cu_ptr ptr = NULL;
    uint64_t id = 0;
    int result = cu.cuIpcOpenMemHandle(&ptr, handle, CU_IPC_LAZY_PEER_ACCESS);
    result = result ? result : cu.cuPointerGetAttribute(&id, CU_POINTER_BUFFER_ID, ptr);
    return result ? result : cu.cuIpcCloseMemHandle(ptr);
}

static int create_and_destroy_context(void)
{
    cu_context helper = NULL;
    int result = cu.cuCtxCreate(&helper, 0, 0);
    return result ? result : cu.cuCtxDestroy(helper);
}

static void test_mapping_and_a_relaxed_helper_context_break_no_capture(void **state)
{
    (void)state;
    handle = owner_alloc(start_owner(0), OWNER_ALLOC, CHUNK, 1).handle;
    assert_true(capture_survives(CAPTURE_GLOBAL, open_identify_and_close));
    assert_true(capture_survives(CAPTURE_RELAXED, create_and_destroy_context));
}

static void test_default_stream_collides_with_a_capturing_blocking_stream(void **state)
{
    (void)state;
    int status = 0;
    OK(cu.cuStreamCreate(&fixture.stream, 0));
    OK(cu.cuStreamBeginCapture(fixture.stream, CAPTURE_RELAXED));
    assert_int_equal(cu.cuStreamIsCapturing(NULL, &status), CU_STREAM_CAPTURE_IMPLICIT);
    OK(cu.cuStreamIsCapturing(fixture.stream, &status));
    assert_int_equal(status, 1);
    assert_int_equal(cu.cuMemsetD8Async(fixture.scratch, 1, 1, NULL), CU_STREAM_CAPTURE_IMPLICIT);
    OK(cu.cuStreamIsCapturing(fixture.stream, &status));
    assert_int_equal(status, 2);
}

static void test_captured_work_runs_only_when_its_graph_is_launched(void **state)
{
    (void)state;
    cu_graph graph = NULL;
    cu_graph executable = NULL;
    OK(cu.cuStreamBeginCapture(fixture.stream, CAPTURE_GLOBAL));
    OK(cu.cuMemsetD8Async(fixture.scratch, 6, 1, fixture.stream));
    OK(cu.cuStreamEndCapture(fixture.stream, &graph));
    OK(cu.cuGraphInstantiateWithFlags(&executable, graph, 0));
    OK(cu.cuGraphDestroy(graph));
    OK(cu.cuCtxSynchronize());
    assert_int_equal(first_byte(fixture.scratch), 0);
    OK(cu.cuGraphLaunch(executable, fixture.stream));
    OK(cu.cuCtxSynchronize());
    assert_int_equal(first_byte(fixture.scratch), 6);
    OK(cu.cuGraphExecDestroy(executable));
}

int run_capture_facts(void)
{
    const struct CMUnitTest capture[] = {
        FACT(test_context_synchronize_breaks_a_capture_in_any_mode),
        FACT(test_event_query_is_safe_only_when_relaxed),
        FACT(test_stream_synchronize_is_safe_only_when_relaxed),
        FACT(test_allocation_is_safe_only_when_relaxed),
        FACT(test_mapping_and_a_relaxed_helper_context_break_no_capture),
        FACT(test_default_stream_collides_with_a_capturing_blocking_stream),
        FACT(test_captured_work_runs_only_when_its_graph_is_launched),
    };
    return cmocka_run_group_tests(capture, NULL, NULL);
}
