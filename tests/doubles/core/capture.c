/* Graph capture: recording a stream's work, what breaks a recording, and replaying one. */
#include "internal.h"

#include <stdlib.h>

struct sim_graph {
    struct sim_work *work;
    size_t count;
};

static _Thread_local enum sim_capture_mode thread_mode;

static bool graph_add(struct sim_graph *graph, const struct sim_work *work)
{
    struct sim_work *grown = realloc(graph->work, (graph->count + 1) * sizeof(*grown));
    if (!grown)
        return false;
    graph->work = grown;
    graph->work[graph->count++] = *work;
    return true;
}

struct sim_graph *sim_graph_clone(const struct sim_graph *graph)
{
    struct sim_graph *clone = calloc(1, sizeof(*clone));
    for (size_t i = 0; clone && i < graph->count; i++) {
        if (!graph_add(clone, &graph->work[i])) {
            sim_graph_destroy(clone);
            return NULL;
        }
    }
    return clone;
}

enum sim_status sim_graph_launch(const struct sim_graph *graph, struct sim_stream *stream)
{
    enum sim_status status = SIM_OK;
    for (size_t i = 0; status == SIM_OK && i < graph->count; i++)
        status = sim_submit(stream, &graph->work[i]);
    return status;
}

void sim_graph_destroy(struct sim_graph *graph)
{
    if (graph)
        free(graph->work);
    free(graph);
}

bool sim_capture_begin(struct sim_stream *stream, enum sim_capture_mode mode)
{
    if (stream->capture != SIM_CAPTURE_NONE || stream->kind == SIM_STREAM_DEFAULT)
        return false;
    stream->graph = calloc(1, sizeof(*stream->graph));
    if (!stream->graph)
        return false;
    stream->capture = SIM_CAPTURE_ACTIVE;
    stream->capture_mode = mode;
    stream->capturer = pthread_self();
    return true;
}

enum sim_status capture_add(struct sim_stream *stream, const struct sim_work *work)
{
    if (stream->capture == SIM_CAPTURE_BROKEN)
        return SIM_INVALID;
    return graph_add(stream->graph, work) ? SIM_OK : SIM_NO_MEMORY;
}

struct sim_graph *sim_capture_end(struct sim_stream *stream)
{
    struct sim_graph *graph = stream->graph;
    stream->graph = NULL;
    stream->capture = SIM_CAPTURE_NONE;
    return graph;
}

enum sim_capture_state sim_capture_state(const struct sim_stream *stream)
{
    return stream->capture;
}

bool sim_capture_in_blocking(void *domain)
{
    for (const struct sim_stream *stream = stream_list; stream; stream = stream->next)
        if (stream->domain == domain && stream->kind == SIM_STREAM_BLOCKING &&
            stream->capture != SIM_CAPTURE_NONE)
            return true;
    return false;
}

enum sim_capture_mode sim_capture_exchange_mode(enum sim_capture_mode mode)
{
    enum sim_capture_mode before = thread_mode;
    thread_mode = mode;
    return before;
}

bool sim_capture_break(struct sim_stream *stream)
{
    if (stream->capture == SIM_CAPTURE_ACTIVE) {
        sim_graph_destroy(sim_capture_end(stream));
        stream->capture = SIM_CAPTURE_BROKEN;
        sim_count(DOUBLE_BROKEN_CAPTURES, 1);
    }
    return stream->capture != SIM_CAPTURE_NONE;
}

bool sim_capture_break_domain(void *domain)
{
    bool found = false;
    for (struct sim_stream *stream = stream_list; stream; stream = stream->next)
        if (stream->domain == domain && sim_capture_break(stream))
            found = true;
    return found;
}

bool sim_capture_break_blocking(void *domain)
{
    bool found = false;
    for (struct sim_stream *stream = stream_list; stream; stream = stream->next)
        if (stream->domain == domain && stream->kind == SIM_STREAM_BLOCKING &&
            sim_capture_break(stream))
            found = true;
    return found;
}

static bool forbids_unsafe_calls(const struct sim_stream *stream)
{
    if (stream->capture == SIM_CAPTURE_NONE || stream->capture_mode == SIM_CAPTURE_RELAXED ||
        thread_mode == SIM_CAPTURE_RELAXED)
        return false;
    return pthread_equal(stream->capturer, pthread_self()) ||
           (stream->capture_mode == SIM_CAPTURE_GLOBAL && thread_mode == SIM_CAPTURE_GLOBAL);
}

bool sim_capture_unsafe_call(void)
{
    bool found = false;
    for (struct sim_stream *stream = stream_list; stream; stream = stream->next)
        if (forbids_unsafe_calls(stream) && sim_capture_break(stream))
            found = true;
    return found;
}
