/* Each step as a function on one argument, so that it runs here or in a peer alike. */
#include "harness/share.h"

#include "harness/inspect.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <utlist.h>

struct step {
    struct shared shared;
    ipccache_ref_t ref;
    int timeout_ms;
    ipccache_status_t status;
    char error[ERROR_SIZE];
};

static void share_run(struct peer *peer, peer_fn *fn, void *arg, size_t size)
{
    if (peer) {
        peer_send(peer, fn, arg, size);
        peer_finish(peer);
    } else {
        fn(arg);
    }
}

static struct step run_step(struct peer *peer, peer_fn *fn, struct step step)
{
    share_run(peer, fn, &step, sizeof(step));
    return step;
}

static void do_export(void *arg)
{
    struct shared *shared = arg;
    expect_ok(ipc_handle_export(&shared->desc, shared->ptr, shared->size));
    expect_range(ipccache_desc_size(&shared->desc), 1, IPCCACHE_DESC_MAX_SIZE);
    if (shared->kind == MEMORY_DEVICE || shared->kind == MEMORY_HOST)
        expect_ok(ipc_handle_get(shared->handle, shared->ptr));
}

static void do_share(void *arg)
{
    struct shared *shared = arg;
    shared->ptr = memory_alloc(shared->size, shared->kind);
    memory_fill_ends(shared->ptr, shared->size, shared->seed);
    do_export(shared);
}

static struct shared share_plan(size_t size, enum memory_kind kind)
{
    static atomic_uint seeds;
    return (struct shared){.size = size, .kind = kind, .seed = ++seeds};
}

struct shared share_kind(struct peer *peer, size_t size, enum memory_kind kind)
{
    struct shared shared = share_plan(size, kind);
    share_run(peer, do_share, &shared, sizeof(shared));
    return shared;
}

struct shared share(struct peer *peer, size_t size)
{
    return share_kind(peer, size, MEMORY_DEVICE);
}

struct batch {
    struct batch *next;
    size_t count;
    struct shared items[];
};

static void do_share_many(void *arg)
{
    struct batch *batch = arg;
    for (size_t i = 0; i < batch->count; i++)
        do_share(&batch->items[i]);
}

struct shared *share_many(struct peer *peer, size_t count, size_t size)
{
    static struct batch *volatile batches; /* keeps them reachable, for the leak check */
    size_t bytes = sizeof(struct batch) + count * sizeof(struct shared);
    struct batch *batch = calloc(1, bytes);
    expect(batch);
    LL_PREPEND(batches, batch);
    for (; batch->count < count; batch->count++)
        batch->items[batch->count] = share_plan(size, MEMORY_DEVICE);
    share_run(peer, do_share_many, batch, bytes);
    return batch->items;
}

void share_again(struct peer *peer, struct shared *shared)
{
    share_run(peer, do_export, shared, sizeof(*shared));
}

static void do_free(void *arg)
{
    memory_free(*(void **)arg);
}

void share_free(struct peer *peer, const struct shared *shared)
{
    void *ptr = shared->ptr;
    share_run(peer, do_free, &ptr, sizeof(ptr));
}

static void do_revoke(void *arg)
{
    struct step *step = arg;
    step->status = ipccache_revoke(step->shared.ptr, step->shared.size, step->timeout_ms);
    snprintf(step->error, sizeof(step->error), "%s", ipccache_last_error());
}

ipccache_status_t share_revoke(struct peer *peer, const struct shared *shared, int timeout_ms,
                               char error[ERROR_SIZE])
{
    struct step step =
        run_step(peer, do_revoke, (struct step){.shared = *shared, .timeout_ms = timeout_ms});
    if (error)
        snprintf(error, ERROR_SIZE, "%s", step.error);
    return step.status;
}

static void do_hold(void *arg)
{
    struct step *step = arg;
    expect_ok(ipc_handle_acquire(&step->ref, &step->shared.desc, IPCCACHE_CURRENT_DEVICE));
    expect_eq(step->ref.size, step->shared.size);
    expect_contents(step->ref.ptr, &step->shared);
}

ipccache_ref_t hold(struct peer *peer, const struct shared *shared)
{
    return run_step(peer, do_hold, (struct step){.shared = *shared}).ref;
}

static void do_let_go(void *arg)
{
    expect_ok(ipc_handle_release(arg));
}

void let_go(struct peer *peer, ipccache_ref_t ref)
{
    share_run(peer, do_let_go, &ref, sizeof(ref));
}

static void do_touch(void *arg)
{
    struct step *step = arg;
    do_hold(step);
    do_let_go(&step->ref);
}

void touch(struct peer *peer, const struct shared *shared)
{
    run_step(peer, do_touch, (struct step){.shared = *shared});
}

void touch_here(void *shared)
{
    touch(NULL, shared);
}

static void do_touch_handle(void *arg)
{
    const struct step *step = arg;
    void *ptr = NULL;
    expect_ok(ipc_handle_open(&ptr, step->shared.handle));
    expect_contents(ptr, &step->shared);
    expect_ok(ipc_handle_close(ptr));
}

void touch_handle(struct peer *peer, const struct shared *shared)
{
    run_step(peer, do_touch_handle, (struct step){.shared = *shared});
}

static void do_acquire(void *arg)
{
    struct step *step = arg;
    step->status = ipc_handle_acquire(&step->ref, &step->shared.desc, IPCCACHE_CURRENT_DEVICE);
    if (step->status == IPCCACHE_SUCCESS)
        do_let_go(&step->ref);
}

ipccache_status_t acquire_status(struct peer *peer, const struct shared *shared)
{
    return run_step(peer, do_acquire, (struct step){.shared = *shared}).status;
}

static void do_stats(void *arg)
{
    *(ipccache_stats_t *)arg = stats();
}

ipccache_stats_t stats_of(struct peer *peer)
{
    ipccache_stats_t now = {0};
    share_run(peer, do_stats, &now, sizeof(now));
    return now;
}

uint64_t share_owner(const struct shared *shared)
{
    ipccache_desc_info_t info;
    expect_ok(ipccache_desc_info(&info, sizeof(info), &shared->desc));
    return info.owner;
}
