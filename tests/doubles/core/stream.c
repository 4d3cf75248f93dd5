/* Streams: queues of work, each run by a thread that ends soon after its queue is empty. */
#include "internal.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <utlist.h>

enum {
    LINGER_MICROSECONDS = 20000,
    POLL_MICROSECONDS = 500,
};

struct queued {
    struct queued *next;
    struct sim_work work;
    uint64_t ticket; /* rises over all streams */
    bool cancelled;
};

/* A sim_drain() that holds launches up. */
struct stall {
    struct stall *next;
    void *domain;
    bool by_close;
};

struct sim_stream *stream_list;
static struct stall *stalls;
static uint64_t last_ticket;

struct sim_stream *sim_stream_create(int device, void *domain, enum sim_stream_kind kind)
{
    struct sim_stream *stream = stream_list;
    while (stream && (stream->open || stream->served))
        stream = stream->next;
    if (!stream) {
        stream = calloc(1, sizeof(*stream));
        if (!stream)
            return NULL;
        pthread_mutex_init(&stream->touching, NULL);
        LL_PREPEND(stream_list, stream);
    }
    static uint64_t last_id;
    stream->id = ++last_id;
    stream->device = device;
    stream->domain = domain;
    stream->kind = kind;
    stream->open = true;
    stream->faulted = false;
    return stream;
}

void sim_stream_destroy(struct sim_stream *stream)
{
    sim_graph_destroy(sim_capture_end(stream));
    stream->open = false;
}

void sim_destroy_streams(void *domain)
{
    for (struct sim_stream *stream = stream_list; stream; stream = stream->next)
        if (stream->domain == domain)
            sim_stream_destroy(stream);
}

bool sim_stream_valid(const void *stream)
{
    for (const struct sim_stream *known = stream_list; known; known = known->next)
        if (known == stream)
            return known->open;
    return false;
}

uint64_t sim_stream_id(const struct sim_stream *stream)
{
    return stream->id;
}

int sim_stream_device(const struct sim_stream *stream)
{
    return stream->device;
}

void *sim_stream_domain(const struct sim_stream *stream)
{
    return stream->domain;
}

bool sim_mark_reached(struct sim_mark mark)
{
    return !mark.stream || !mark.stream->head || mark.stream->head->ticket > mark.ticket;
}

void sim_mark_wait(struct sim_mark mark)
{
    while (!sim_mark_reached(mark))
        sim_wait();
}

/* A device reads and writes an aligned word at once, so a kernel or a copy may watch a flag that
 * another copy sets. */
static void copy_bytes(void *dst, const void *src, size_t size)
{
    uint32_t word;
    if (size != sizeof(word)) {
        memmove(dst, src, size);
        return;
    }
    if ((uintptr_t)src % sizeof(word) == 0)
        word = __atomic_load_n((const uint32_t *)src, __ATOMIC_ACQUIRE);
    else
        memcpy(&word, src, sizeof(word));
    if ((uintptr_t)dst % sizeof(word) == 0)
        __atomic_store_n((uint32_t *)dst, word, __ATOMIC_RELEASE);
    else
        memcpy(dst, &word, sizeof(word));
}

static void touch_memory(const struct sim_work *work)
{
    if (work->kind == SIM_WORK_CALL)
        work->call(work);
    else if (work->kind == SIM_WORK_COPY)
        copy_bytes(work->dst, work->src, work->size);
    else if (work->width <= 1)
        memset(work->dst, (unsigned char)work->value, work->size);
    else
        for (size_t at = 0; at + work->width <= work->size; at += work->width)
            memcpy((char *)work->dst + at, &work->value, work->width);
}

/* The comparison of 64 bits is cyclic, as CUDA's is. */
static bool word_is_reached(const struct sim_work *work)
{
    if (work->size == sizeof(uint32_t))
        return __atomic_load_n((const uint32_t *)work->src, __ATOMIC_ACQUIRE) >= work->value;
    uint64_t word = __atomic_load_n((const uint64_t *)work->src, __ATOMIC_ACQUIRE);
    return (int64_t)(word - work->value) >= 0;
}

static void execute(struct sim_stream *stream, const struct queued *item)
{
    const struct sim_work *work = &item->work;
    switch (work->kind) {
    case SIM_WORK_SLEEP:
        sim_sleep(work->value);
        break;
    case SIM_WORK_AWAIT:
        while (!item->cancelled && !word_is_reached(work))
            runtime_wait_for(POLL_MICROSECONDS);
        break;
    case SIM_WORK_STORE:
        if (work->size == sizeof(uint64_t))
            __atomic_store_n((uint64_t *)work->dst, work->value, __ATOMIC_RELEASE);
        else
            __atomic_store_n((uint32_t *)work->dst, (uint32_t)work->value, __ATOMIC_RELEASE);
        break;
    case SIM_WORK_MARK:
        while (!sim_mark_reached(work->mark))
            runtime_wait_for(LINGER_MICROSECONDS);
        break;
    default: {
        /* A program's callback touches nothing of ours, and may take any lock. */
        bool touches = work->size > 0;
        if (touches)
            pthread_mutex_lock(&stream->touching);
        sim_unlock();
        if (touches || work->kind == SIM_WORK_CALL)
            touch_memory(work);
        if (touches)
            pthread_mutex_unlock(&stream->touching);
        sim_lock();
    }
    }
}

static void run_until(struct sim_stream *stream, uint64_t ticket)
{
    while (stream->head && stream->head->ticket <= ticket) {
        struct queued *item = stream->head;
        if (!item->cancelled)
            execute(stream, item);
        stream->head = item->next;
        free(item);
        sim_wake();
    }
}

static void *serve(void *argument)
{
    struct sim_stream *stream = argument;
    pthread_setname_np(pthread_self(), "double-stream");
    sim_lock();
    while (stream->head) {
        run_until(stream, UINT64_MAX);
        runtime_wait_for(LINGER_MICROSECONDS);
    }
    stream->served = false;
    sim_unlock();
    return NULL;
}

static void ensure_served(struct sim_stream *stream)
{
    sim_wake();
    if (stream->served || !stream->head)
        return;
    stream->served = true;
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    int error = pthread_create(&thread, NULL, serve, stream);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error == 0) {
        pthread_detach(thread);
        return;
    }
    run_until(stream, UINT64_MAX); /* late is better than never */
    stream->served = false;
}

static struct queued *append(struct sim_stream *stream, const struct sim_work *work)
{
    struct queued *item = malloc(sizeof(*item));
    if (!item)
        return NULL;
    *item = (struct queued){.work = *work, .ticket = ++last_ticket};
    if (stream->head)
        stream->tail->next = item;
    else
        stream->head = item;
    stream->tail = item;
    return item;
}

/* A default stream and its domain's blocking streams each wait for the other's earlier work. */
static void order_after_others(struct sim_stream *stream)
{
    if (stream->kind == SIM_STREAM_INDEPENDENT)
        return;
    enum sim_stream_kind other_kind =
        stream->kind == SIM_STREAM_DEFAULT ? SIM_STREAM_BLOCKING : SIM_STREAM_DEFAULT;
    for (struct sim_stream *other = stream_list; other; other = other->next)
        if (other->head && other->domain == stream->domain && other->kind == other_kind)
            append(stream, &(struct sim_work){.kind = SIM_WORK_MARK, .mark = {other, last_ticket}});
}

struct sim_mark sim_stream_mark(struct sim_stream *stream)
{
    order_after_others(stream);
    ensure_served(stream);
    return (struct sim_mark){stream, last_ticket};
}

static void wait_out_stalls(const void *domain)
{
    bool counted = false;
    for (;;) {
        struct stall *stall = NULL;
        LL_SEARCH_SCALAR(stalls, stall, domain, domain);
        if (!stall)
            return;
        if (stall->by_close && !counted) {
            sim_count(DOUBLE_STALLED_LAUNCHES, 1);
            counted = true;
        }
        sim_wait();
    }
}

static bool exists(const void *ptr, size_t size)
{
    return !sim_is_device_address(ptr) || sim_is_mapped(ptr, size);
}

static bool reachable(int device, const void *ptr, size_t size)
{
    return !sim_is_device_address(ptr) || sim_can_access(device, ptr, size);
}

static enum sim_status enqueue(struct sim_stream *stream, const struct sim_work *work)
{
    wait_out_stalls(stream->domain);
    if (work->kernel && !(reachable(stream->device, work->dst, work->size) &&
                          reachable(stream->device, work->src, work->size))) {
        sim_violation("work on device %d touches memory that it cannot reach", stream->device);
        stream->faulted = true;
        return SIM_OK;
    }
    if (!exists(work->dst, work->size) || !exists(work->src, work->size))
        return SIM_INVALID;
    order_after_others(stream);
    return append(stream, work) ? SIM_OK : SIM_NO_MEMORY;
}

enum sim_status sim_submit(struct sim_stream *stream, const struct sim_work *work)
{
    if (stream->capture != SIM_CAPTURE_NONE)
        return capture_add(stream, work);
    enum sim_status status = enqueue(stream, work);
    ensure_served(stream);
    return status;
}

enum sim_status sim_run(struct sim_stream *stream, const struct sim_work *work)
{
    enum sim_status status = enqueue(stream, work);
    struct sim_mark end = {stream, last_ticket};
    if (!stream->served) {
        stream->served = true;
        run_until(stream, end.ticket);
        stream->served = false;
    }
    ensure_served(stream);
    if (status == SIM_OK)
        sim_mark_wait(end);
    return status;
}

bool sim_take_fault(void *domain)
{
    bool faulted = false;
    for (struct sim_stream *stream = stream_list; stream; stream = stream->next) {
        if (stream->domain == domain) {
            faulted = faulted || stream->faulted;
            stream->faulted = false;
        }
    }
    return faulted;
}

void sim_drain(void *domain, enum sim_drain how)
{
    struct stall stall = {.domain = domain, .by_close = how == SIM_DRAIN_STALLING_CLOSE};
    sim_count(DOUBLE_STALLING_CLOSES, stall.by_close);
    if (how != SIM_DRAIN_QUIETLY)
        LL_PREPEND(stalls, &stall);
    uint64_t ticket = last_ticket;
    for (struct sim_stream *stream = stream_list; stream; stream = stream->next)
        if (stream->domain == domain)
            sim_mark_wait((struct sim_mark){stream, ticket});
    if (how != SIM_DRAIN_QUIETLY) {
        LL_DELETE(stalls, &stall);
        sim_wake();
    }
}

static bool overlaps(const void *ptr, size_t size, const char *base, size_t base_size)
{
    return ptr && size > 0 && (uintptr_t)ptr < (uintptr_t)base + base_size &&
           (uintptr_t)base < (uintptr_t)ptr + size;
}

void stream_cancel_touching(const char *base, size_t size)
{
    for (struct sim_stream *stream = stream_list; stream; stream = stream->next) {
        for (struct queued *item = stream->head; item; item = item->next) {
            const struct sim_work *work = &item->work;
            if (item->cancelled || !(overlaps(work->dst, work->size, base, size) ||
                                     overlaps(work->src, work->size, base, size)))
                continue;
            sim_violation("%p was unmapped under unfinished work", (const void *)base);
            item->cancelled = true;
            stream->faulted = true;
            /* If it is running, let it finish rather than crash. */
            pthread_mutex_lock(&stream->touching);
            pthread_mutex_unlock(&stream->touching);
        }
    }
}
