/* A thread's burst of operations, what all of them share, and those that concern no buffer. */
#include "worker.h"

#include <inttypes.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static const struct {
    void (*run)(struct worker *worker);
    unsigned weight[2];
} operations[] = {
#define X(name, calm, stormy) {op_##name, {calm, stormy}},
    OPERATIONS(X)
#undef X
};

void call_begin(struct worker *worker, enum operation operation, unsigned buffer)
{
    struct trace *trace = &worker->model->traces[worker->id];
    uint64_t calls = trace->calls;
    atomic_store_explicit(&trace->last[calls % TRACE].operation, operation, memory_order_relaxed);
    atomic_store_explicit(&trace->last[calls % TRACE].buffer, buffer, memory_order_relaxed);
    atomic_store_explicit(&trace->last[calls % TRACE].status, STATUSES, memory_order_relaxed);
    atomic_store_explicit(&trace->calls, calls + 1, memory_order_relaxed);
}

ipccache_status_t call_end(struct worker *worker, ipccache_status_t status)
{
    struct trace *trace = &worker->model->traces[worker->id];
    uint64_t call = (trace->calls - 1) % TRACE;
    expect_range(status, 0, STATUSES - 1);
    atomic_store_explicit(&trace->last[call].status, status, memory_order_relaxed);
    trace->results[trace->last[call].operation][status]++;
    return status;
}

void broken_at(const char *where, const struct worker *worker, unsigned index, const char *what)
{
    const struct buffer *buffer = &worker->model->buffers[index];
    fail_at(where,
            "rank %u thread %u: %s\n  buffer %u: serial %" PRIx64 ", kind %d, %zu bytes at %p; "
            "offered %u, ending %u, ended %u%s%s%s%s%s\n  the thread's last error: %s",
            worker->rank, worker->id % THREADS, what, index, buffer->serial, (int)buffer->kind,
            buffer->size, (void *)buffer->ptr, buffer->offered, buffer->ending, buffer->ended,
            buffer->rude ? ", rude" : "", buffer->freed_in_use ? ", freed_in_use" : "",
            buffer->freed ? ", freed" : "", is_dying(worker->model, index) ? ", killed" : "",
            worker->model->ranks[owner_of(index)].loose ? ", loose" : "", ipccache_last_error());
}

/* The CPU can read a double's memory, which is quick, and lets a sanitizer see the read. */
void peek(const struct buffer *buffer, void *dst, const void *src, size_t size)
{
    if (is_in_host(buffer) || kit_has(CAP_DOUBLE))
        memcpy(dst, src, size);
    else
        expect_zero(tools->copy(dst, src, size));
}

void expect_marks(const struct worker *worker, unsigned index, unsigned window,
                  const uint64_t marks[MARKS])
{
    for (unsigned i = 0; i < MARKS; i++) {
        uint64_t wanted = window_mark(&worker->model->buffers[index], window, i);
        if (marks[i] != wanted)
            broken(worker, index, "wrong bytes: %" PRIx64 ", not %" PRIx64, marks[i], wanted);
    }
}

void expect_cell(const struct worker *worker, unsigned index, unsigned window, unsigned writer,
                 uint64_t found)
{
    uint64_t wanted = worker->model->buffers[index].cells[window][writer];
    if (wanted && found != wanted)
        broken(worker, index, "a write is lost: %" PRIx64 ", not %" PRIx64, found, wanted);
}

void op_trim(struct worker *worker)
{
    expect_ok(CALL(worker, trim, 0, ipccache_trim()));
}

void op_progress(struct worker *worker)
{
    expect_ok(CALL(worker, progress, 0, ipccache_progress()));
}

static const struct {
    const char *name, *usual, *others[3];
} settings[] = {
    {"MAX_MAPPINGS", "1000", {"0", "3", "12"}},
    {"MAX_BYTES", "inf", {"1", "5M", "24M"}},
    {"ENABLE", "y", {"n", "n", "n"}},
    {"CLOSE", "background", {"manual", "manual", "manual"}},
};

void settings_restore(void)
{
    for (size_t i = 0; i < COUNT_OF(settings); i++)
        expect_ok(ipccache_configure(settings[i].name, settings[i].usual));
}

void op_configure(struct worker *worker)
{
    unsigned i = draw(worker, COUNT_OF(settings));
    const char *value = one_in(worker, 2) ? settings[i].others[draw(worker, 3)] : settings[i].usual;
    expect_ok(CALL(worker, configure, 0, ipccache_configure(settings[i].name, value)));
}

static _Noreturn void be_child(struct worker *worker)
{
#ifndef __SANITIZE_ADDRESS__ /* Its allocator's locks do not survive a fork. */
    ipccache_stats_t now = stats();
    expect(now.mappings == 0 && now.exports == 0 && now.releases_pending == 0);
    for (struct use *use = worker->holds; use < worker->holds + worker->hold_count; use++)
        expect_status(holder_give_back(use), IPCCACHE_ERR_INVALID);
#endif
    (void)worker;
    _exit(0);
}

static ipccache_status_t fork_and_wait(struct worker *worker)
{
    int status = -1;
    pid_t child = fork();
    if (child == 0)
        be_child(worker);
    expect(child > 0 && waitpid(child, &status, 0) == child);
    expect_zero(status);
    return IPCCACHE_SUCCESS;
}

void op_fork(struct worker *worker)
{
    if (worker->may_fork)
        (void)CALL(worker, fork, 0, fork_and_wait(worker));
    worker->may_fork = false;
}

void worker_run(struct worker *worker, unsigned calls, bool stormy)
{
    unsigned weights[OPERATION_COUNT];
    unsigned total = 0;
    for (size_t i = 0; i < OPERATION_COUNT; i++)
        total += weights[i] = is_left_out(operation_names[i]) ? 0 : operations[i].weight[stormy];
    uintptr_t current = kit->current ? kit->current() : 0;
    const struct trace *trace = &worker->model->traces[worker->id];
    for (uint64_t end = trace->calls + calls; trace->calls < end;) {
        size_t i = 0;
        for (unsigned left = draw(worker, total); left >= weights[i]; i++)
            left -= weights[i];
        operations[i].run(worker);
        if (kit->current && (i > OP_release || one_in(worker, 16)))
            expect(kit->current() == current);
    }
}
