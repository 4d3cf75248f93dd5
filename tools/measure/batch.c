/* Buffers that a child owns and shares with this process, and the time it takes to reach them. */
#include "tools/measure/batch.h"

#include "base/clock.h"
#include "tools/measure/system.h"
#include "tools/measure/timer.h"
#include "tools/measure/vendor.h"
#include "tools/text.h"

#include <stdlib.h>
#include <string.h>

enum {
    PAGE_ALIGNMENT = 4096
};

struct request {
    const struct subject *subject;
    size_t count, size;
    struct {
        void *buffer;
        rkey_t rkey;
    } items[];
};

static bool is_marked(size_t index, size_t count)
{
    return index == 0 || index == count - 1;
}

static void make_buffers(void *arg)
{
    struct request *request = arg;
    for (size_t i = 0; i < request->count; i++) {
        void *buffer = request->items[i].buffer = vendor_alloc(request->size);
        if (is_marked(i, request->count))
            vendor_must(vendor_tools()->copy(buffer, &buffer, sizeof(buffer)), "fill a buffer");
        request->subject->share(&request->items[i].rkey, buffer, request->size);
    }
}

static void free_buffers(void *arg)
{
    for (void **buffer = arg; *buffer; buffer++)
        vendor_free(*buffer);
}

static void in_owner(const struct batch *batch, child_fn *function, void *arg, size_t size)
{
    if (batch->owner)
        child_call(batch->owner, function, arg, size);
    else
        function(arg);
}

struct batch batch_new(struct child *owner, const struct subject *subject, size_t count,
                       size_t size)
{
    struct batch batch = {owner, subject, count, size, allocate(count + 1, sizeof(void *)), NULL};
    if (posix_memalign((void **)&batch.rkeys, PAGE_ALIGNMENT, count * sizeof(rkey_t)) != 0)
        die("out of memory");
    vendor_tools();
    struct request *request;
    size_t request_size = sizeof(*request) + count * sizeof(request->items[0]);
    request = allocate(request_size, 1);
    *request = (struct request){subject, count, size};
    in_owner(&batch, make_buffers, request, request_size);
    for (size_t i = 0; i < count; i++) {
        batch.buffers[i] = request->items[i].buffer;
        batch.rkeys[i] = request->items[i].rkey;
        if (owner && subject->receive)
            subject->receive(&batch.rkeys[i]);
    }
    free(request);
    return batch;
}

void batch_touch(const struct batch *batch)
{
    for (size_t i = 0; i < batch->count; i++) {
        ipccache_ref_t ref;
        batch->subject->take(&ref, &batch->rkeys[i]);
        if (is_marked(i, batch->count)) {
            void *mark = NULL;
            vendor_must(vendor_tools()->copy(&mark, ref.ptr, sizeof(mark)), "read a buffer");
            if (mark != batch->buffers[i])
                die("%s gave the wrong memory", batch->subject->name);
        }
        batch->subject->give_back(&ref, &batch->rkeys[i]);
    }
}

void batch_free_buffers(const struct batch *batch)
{
    in_owner(batch, free_buffers, batch->buffers, (batch->count + 1) * sizeof(void *));
}

void batch_forget(struct batch *batch)
{
    free(batch->buffers);
    free(batch->rkeys);
    *batch = (struct batch){0};
}

void batch_unmap(const struct batch *batch)
{
    for (size_t i = 0; batch->owner && batch->subject->drop && i < batch->count; i++)
        batch->subject->drop(&batch->rkeys[i]);
    must(ipccache_trim());
}

void batch_free(struct batch *batch)
{
    batch_unmap(batch);
    batch_free_buffers(batch);
    batch_forget(batch);
}

struct walk {
    const struct batch *batch;
    size_t handles;
    size_t stride; /* from one thread's first buffer to the next thread's */
    double *samples;
};

static struct walk walk_of(const struct batch *batch, unsigned threads, size_t handles,
                           enum batch_use use)
{
    struct walk walk = {batch, handles, use == BATCH_APART ? handles : 0, NULL};
    if ((threads - 1) * walk.stride + handles > batch->count)
        die("%zu buffers are too few for %u threads", batch->count, threads);
    return walk;
}

static void walk_cycle(void *arg, unsigned thread, size_t done, size_t count)
{
    const struct walk *walk = arg;
    walk->batch->subject->cycle(walk->batch->rkeys + thread * walk->stride, walk->handles,
                                done % walk->handles, count);
}

double batch_time_cycle(const struct batch *batch, unsigned threads, size_t handles,
                        enum batch_use use)
{
    struct walk walk = walk_of(batch, threads, handles, use);
    return timer_run(walk_cycle, &walk, threads, handles);
}

static void walk_share(void *arg, unsigned thread, size_t done, size_t count)
{
    const struct walk *walk = arg;
    void *const *buffers = walk->batch->buffers + thread * walk->stride;
    rkey_t rkey;
    for (size_t at = done % walk->handles; count > 0; count--) {
        walk->batch->subject->share(&rkey, buffers[at], walk->batch->size);
        at = at + 1 == walk->handles ? 0 : at + 1;
    }
}

double batch_time_share(const struct batch *batch, unsigned threads, size_t handles,
                        enum batch_use use)
{
    struct walk walk = walk_of(batch, threads, handles, use);
    return timer_run(walk_share, &walk, threads, handles);
}

/* All stay taken until the end, so that no close runs between two opens. */
static void walk_first(void *arg, unsigned thread)
{
    const struct walk *walk = arg;
    const struct subject *subject = walk->batch->subject;
    const rkey_t *rkeys = walk->batch->rkeys + thread * walk->stride;
    ipccache_ref_t *refs = allocate(walk->handles, sizeof(*refs));
    for (size_t i = 0; i < walk->handles; i++) {
        uint64_t start = clock_now();
        subject->take(&refs[i], &rkeys[i]);
        walk->samples[thread * walk->stride + i] = (double)(clock_now() - start);
        /* After the first call, or the threads that it starts would inherit the CPU affinity. */
        if (i == 0)
            system_pin(thread);
    }
    for (size_t i = 0; i < walk->handles; i++)
        subject->give_back(&refs[i], &rkeys[i]);
    free(refs);
}

double batch_time_first(const struct batch *batch, unsigned threads, size_t handles)
{
    struct walk walk = walk_of(batch, threads, handles, BATCH_APART);
    walk.samples = allocate(threads * handles, sizeof(double));
    timer_spread(walk_first, &walk, threads);
    double median = timer_median(walk.samples, threads * handles);
    free(walk.samples);
    return median;
}
