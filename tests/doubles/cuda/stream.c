/* Streams, events, and graph capture. */
#include "driver.h"

#include <pthread.h>
#include <stdlib.h>
#include <utlist.h>

struct thread_stream {
    struct thread_stream *next;
    pthread_t thread;
    struct sim_stream *stream;
};

struct cu_event {
    struct object object;
    cu_context context;
    uint64_t context_id;
    struct sim_mark mark;
    struct sim_stream *captured_in;
};

struct cu_graph {
    struct object object;
    struct sim_graph *graph;
};

static int per_thread_stream(cu_context context, struct sim_stream **stream)
{
    struct thread_stream *own = context->thread_streams;
    while (own && !pthread_equal(own->thread, pthread_self()))
        own = own->next;
    if (!own) {
        own = calloc(1, sizeof(*own));
        REQUIRE(own, CU_OUT_OF_MEMORY);
        own->thread = pthread_self();
        LL_PREPEND(context->thread_streams, own);
    }
    if (!own->stream)
        own->stream = sim_stream_create(context->device, context, SIM_STREAM_BLOCKING);
    *stream = own->stream;
    return *stream ? CU_OK : CU_OUT_OF_MEMORY;
}

void stream_forget_context(cu_context context)
{
    sim_destroy_streams(context);
    while (context->thread_streams) {
        struct thread_stream *first = context->thread_streams;
        context->thread_streams = first->next;
        free(first);
    }
}

static bool is_legacy(cu_stream handle)
{
    return (uintptr_t)handle <= CU_STREAM_LEGACY;
}

int stream_find(cu_stream handle, struct sim_stream **stream)
{
    if ((uintptr_t)handle > CU_STREAM_PER_THREAD) {
        *stream = handle;
        return sim_stream_valid(handle) ? CU_OK : CU_INVALID_HANDLE;
    }
    cu_context context = NULL;
    TRY(context_current(&context));
    if (!is_legacy(handle))
        return per_thread_stream(context, stream);
    *stream = context->default_stream;
    return CU_OK;
}

int stream_use(cu_stream handle, struct sim_stream **stream)
{
    TRY(stream_find(handle, stream));
    REQUIRE(!is_legacy(handle) || !sim_capture_break_blocking(sim_stream_domain(*stream)),
            CU_STREAM_CAPTURE_IMPLICIT);
    return sim_capture_state(*stream) == SIM_CAPTURE_BROKEN ? CU_STREAM_CAPTURE_INVALIDATED : CU_OK;
}

int stream_submit(cu_stream handle, const struct sim_work *work)
{
    struct sim_stream *stream = NULL;
    TRY(stream_use(handle, &stream));
    return result_of(sim_submit(stream, work));
}

int cuStreamCreate(cu_stream *stream, unsigned flags)
{
    CU_CALL();
    REQUIRE(stream && flags <= CU_STREAM_NON_BLOCKING, CU_INVALID_VALUE);
    cu_context context = NULL;
    TRY(context_current(&context));
    *stream = sim_stream_create(context->device, context,
                                flags ? SIM_STREAM_INDEPENDENT : SIM_STREAM_BLOCKING);
    return *stream ? CU_OK : CU_OUT_OF_MEMORY;
}

int cuStreamDestroy_v2(cu_stream stream)
{
    CU_CALL();
    REQUIRE(sim_stream_valid(stream), CU_INVALID_HANDLE);
    sim_stream_destroy(stream);
    return CU_OK;
}

int cuStreamGetId(cu_stream stream, unsigned long long *id)
{
    CU_CALL();
    REQUIRE(id, CU_INVALID_VALUE);
    struct sim_stream *queue = NULL;
    TRY(stream_find(stream, &queue));
    *id = sim_stream_id(queue);
    return CU_OK;
}

int cuStreamGetCtx(cu_stream stream, cu_context *context)
{
    CU_CALL();
    REQUIRE(context, CU_INVALID_VALUE);
    struct sim_stream *queue = NULL;
    TRY(stream_find(stream, &queue));
    *context = sim_stream_domain(queue);
    return CU_OK;
}

static int reach(struct sim_mark mark, cu_context context, bool wait)
{
    UNSAFE_IN_CAPTURE();
    if (wait)
        sim_mark_wait(mark);
    REQUIRE(sim_mark_reached(mark), CU_NOT_READY);
    return sim_take_fault(context) ? CU_ILLEGAL_ADDRESS : CU_OK;
}

static int reach_end(cu_stream handle, bool wait)
{
    struct sim_stream *stream = NULL;
    TRY(stream_use(handle, &stream));
    REQUIRE(!sim_capture_break(stream), CU_STREAM_CAPTURE_UNSUPPORTED);
    return reach(sim_stream_mark(stream), sim_stream_domain(stream), wait);
}

int cuStreamQuery(cu_stream stream)
{
    CU_CALL();
    return reach_end(stream, false);
}

int cuStreamSynchronize(cu_stream stream)
{
    CU_CALL();
    return reach_end(stream, true);
}

int cuEventCreate(cu_event *event, unsigned flags)
{
    CU_CALL();
    (void)flags;
    REQUIRE(event, CU_INVALID_VALUE);
    cu_context context = NULL;
    TRY(context_current(&context));
    cu_event made = object_create(OBJECT_EVENT, sizeof(*made));
    REQUIRE(made, CU_OUT_OF_MEMORY);
    made->context = context;
    made->context_id = context->id;
    *event = made;
    return CU_OK;
}

static int check_event(cu_event event)
{
    REQUIRE(object_is(event, OBJECT_EVENT), CU_INVALID_HANDLE);
    return event->context->id == event->context_id ? CU_OK : CU_INVALID_CONTEXT;
}

int cuEventDestroy_v2(cu_event event)
{
    CU_CALL();
    TRY(check_event(event));
    object_destroy(&event->object);
    return CU_OK;
}

/* Open MPI makes such a handle for each buffer, and never opens it. Nor can the double. */
int cuIpcGetEventHandle(cu_handle *handle, cu_event event)
{
    CU_CALL();
    REQUIRE(handle, CU_INVALID_VALUE);
    TRY(check_event(event));
    *handle = (cu_handle){0};
    return CU_OK;
}

int cuEventRecord(cu_event event, cu_stream stream)
{
    CU_CALL();
    TRY(check_event(event));
    struct sim_stream *queue = NULL;
    TRY(stream_use(stream, &queue));
    REQUIRE(sim_stream_domain(queue) == event->context, CU_INVALID_HANDLE);
    event->captured_in = sim_capture_state(queue) == SIM_CAPTURE_NONE ? NULL : queue;
    if (!event->captured_in)
        event->mark = sim_stream_mark(queue);
    return CU_OK;
}

static int reach_event(cu_event event, bool wait)
{
    TRY(check_event(event));
    if (event->captured_in)
        return sim_capture_break(event->captured_in) ? CU_CAPTURED_EVENT : CU_INVALID_VALUE;
    return reach(event->mark, event->context, wait);
}

int cuEventQuery(cu_event event)
{
    CU_CALL();
    return reach_event(event, false);
}

int cuEventSynchronize(cu_event event)
{
    CU_CALL();
    return reach_event(event, true);
}

int cuStreamWaitEvent(cu_stream stream, cu_event event, unsigned flags)
{
    CU_CALL();
    REQUIRE(flags == 0, CU_INVALID_VALUE);
    TRY(check_event(event));
    REQUIRE(!event->captured_in, CU_NOT_SUPPORTED); /* a capture over two streams is not modelled */
    return stream_submit(stream, &(struct sim_work){.kind = SIM_WORK_MARK, .mark = event->mark});
}

static int check_mode(int mode)
{
    return mode >= SIM_CAPTURE_GLOBAL && mode <= SIM_CAPTURE_RELAXED ? CU_OK : CU_INVALID_VALUE;
}

int cuThreadExchangeStreamCaptureMode(int *mode)
{
    CU_CALL();
    REQUIRE(mode, CU_INVALID_VALUE);
    TRY(check_mode(*mode));
    *mode = (int)sim_capture_exchange_mode((enum sim_capture_mode) * mode);
    return CU_OK;
}

int cuStreamBeginCapture_v2(cu_stream stream, int mode)
{
    CU_CALL();
    TRY(check_mode(mode));
    struct sim_stream *queue = NULL;
    TRY(stream_find(stream, &queue));
    REQUIRE(!is_legacy(stream), CU_STREAM_CAPTURE_UNSUPPORTED);
    return sim_capture_begin(queue, (enum sim_capture_mode)mode) ? CU_OK : CU_ILLEGAL_STATE;
}

static int hand_out(struct sim_graph *work, cu_graph *graph)
{
    cu_graph made = work ? object_create(OBJECT_GRAPH, sizeof(*made)) : NULL;
    if (!made) {
        sim_graph_destroy(work);
        return CU_OUT_OF_MEMORY;
    }
    made->graph = work;
    *graph = made;
    return CU_OK;
}

int cuStreamEndCapture(cu_stream stream, cu_graph *graph)
{
    CU_CALL();
    REQUIRE(graph, CU_INVALID_VALUE);
    struct sim_stream *queue = NULL;
    TRY(stream_find(stream, &queue));
    REQUIRE(sim_capture_state(queue) != SIM_CAPTURE_NONE, CU_ILLEGAL_STATE);
    *graph = NULL;
    struct sim_graph *work = sim_capture_end(queue);
    return work ? hand_out(work, graph) : CU_STREAM_CAPTURE_INVALIDATED;
}

int cuStreamIsCapturing(cu_stream stream, int *state)
{
    CU_CALL();
    REQUIRE(state, CU_INVALID_VALUE);
    struct sim_stream *queue = NULL;
    TRY(stream_find(stream, &queue));
    REQUIRE(!is_legacy(stream) || !sim_capture_in_blocking(sim_stream_domain(queue)),
            CU_STREAM_CAPTURE_IMPLICIT);
    *state = (int)sim_capture_state(queue);
    return CU_OK;
}

int cuGraphInstantiateWithFlags(cu_graph *executable, cu_graph graph, uint64_t flags)
{
    CU_CALL();
    REQUIRE(executable && object_is(graph, OBJECT_GRAPH) && flags == 0, CU_INVALID_VALUE);
    return hand_out(sim_graph_clone(graph->graph), executable);
}

int cuGraphLaunch(cu_graph executable, cu_stream stream)
{
    CU_CALL();
    REQUIRE(object_is(executable, OBJECT_GRAPH), CU_INVALID_VALUE);
    struct sim_stream *queue = NULL;
    TRY(stream_use(stream, &queue));
    return result_of(sim_graph_launch(executable->graph, queue));
}

static int destroy_graph(cu_graph graph)
{
    REQUIRE(object_is(graph, OBJECT_GRAPH), CU_INVALID_VALUE);
    sim_graph_destroy(graph->graph);
    object_destroy(&graph->object);
    return CU_OK;
}

int cuGraphExecDestroy(cu_graph executable)
{
    CU_CALL();
    return destroy_graph(executable);
}

int cuGraphDestroy(cu_graph graph)
{
    CU_CALL();
    return destroy_graph(graph);
}
