/* Freeing an imported pool pointer.
 *
 * cuMemFree marks the pointer's block as unused, and then goes on using it. Another thread's wait
 * for a stream can release the block in between. After cuMemFreeAsync the driver keeps the block
 * until that stream has been waited for, so we free on a stream that nobody else knows. It never
 * has any work, so nothing here waits for the GPU. */
#include "backend/cuda/pool.h"
#include "base/fork.h"
#include "base/hash.h"
#include "base/process.h"

#include <stdlib.h>

/* One for each context, with which it is lost. */
struct free_stream {
    struct backend_context ctx;
    CUstream stream;
    bool has_frees; /* that have not been completed */
    struct free_stream *next;
};

/* Under the pool lock. */
static struct free_stream *streams;
FORK_ZEROES(streams);

void cuda_pool_complete_frees(void)
{
    for (struct free_stream **link = &streams; *link && !process_exiting;) {
        struct free_stream *entry = *link;
        if (cuda_context_lost(&entry->ctx)) {
            *link = entry->next;
            free(entry);
            continue;
        }
        /* The stream may share a hardware queue with a long kernel, which must not be waited for.
         */
        if (entry->has_frees && cuda.cuStreamQuery(entry->stream) == CUDA_SUCCESS &&
            cuda.cuStreamSynchronize(entry->stream) == CUDA_SUCCESS)
            entry->has_frees = false;
        link = &entry->next;
    }
}

/* With that context current. NULL if there is no stream to be had. */
static struct free_stream *free_stream_make(const struct backend_context *ctx)
{
    struct free_stream *entry = malloc(sizeof(*entry));
    if (!entry)
        return NULL;
    *entry = (struct free_stream){.ctx = *ctx};
    if (cuda.cuStreamCreate(&entry->stream, CU_STREAM_NON_BLOCKING) != CUDA_SUCCESS) {
        free(entry);
        return NULL;
    }
    LL_PREPEND(streams, entry);
    return entry;
}

/* False if the driver has not been asked to. */
static bool free_on_stream(const struct backend_context *ctx, char *base, bool background,
                           CUresult *result)
{
    struct cuda_scope scope;
    if (cuda_context_lost(ctx) || cuda_enter(&scope, ctx->handle) != CUDA_SUCCESS)
        return false;
    struct free_stream *entry;
    LL_SEARCH_SCALAR(streams, entry, ctx.token, ctx->token);
    if (!entry)
        entry = free_stream_make(ctx);
    bool asked = entry != NULL;
    if (asked) {
        entry->has_frees = true;
        *result = cuda.cuMemFreeAsync(cuda_address(base), entry->stream);
    }
    /* A wait for a stream hangs once any pool's import has gone wrong, which the closing thread
     * must not risk. */
    if (!background)
        cuda_pool_complete_frees();
    /* The driver may be gone by now. The closing thread cannot halt here, as it has the lock. */
    if (!background || !process_exiting)
        cuda_leave(&scope);
    return asked;
}

/* After a GPU fault the driver frees a pool pointer only while no context is current. */
static CUresult free_without_context(char *base)
{
    enum {
        DEEPEST_STACK = 8
    };
    CUcontext stack[DEEPEST_STACK];
    size_t popped = 0;
    CUcontext current = NULL;
    while (popped < DEEPEST_STACK && cuda.cuCtxGetCurrent(&current) == CUDA_SUCCESS && current &&
           cuda.cuCtxPopCurrent(&stack[popped]) == CUDA_SUCCESS)
        popped++;
    CUresult result = cuda.cuMemFree(cuda_address(base));
    while (popped > 0)
        cuda_log_failure(cuda.cuCtxPushCurrent(stack[--popped]), "cuCtxPushCurrent");
    return result;
}

CUresult cuda_pool_free(const struct backend_context *ctx, char *base, bool background)
{
    CUresult result;
    if (!free_on_stream(ctx, base, background, &result))
        result = cuda.cuMemFree(cuda_address(base));
    return cuda_is_sticky(result) ? free_without_context(base) : result;
}
