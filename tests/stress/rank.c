/* A rank's process: its bursts, and the checks that need everything to be at rest. */
#include "rank.h"

#include "harness/teardown.h"
#include "maps.h"
#include "worker.h"

#include <sys/prctl.h>

enum {
    /* The socket, the liveness page and the directory; and a link each way to every other rank. */
    LASTING_FDS = 4 + 2 * (RANKS - 1)
};

static struct worker workers[THREADS];
static unsigned fds_at_start;
static ipccache_ref_t followed;

static void trim_dead_owner(uint64_t owner, void *unused)
{
    (void)unused;
    expect_ok(ipccache_trim_owner(owner, 0));
}

void rank_begin(void *order)
{
    const struct order *given = order;
    (void)prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0); /* for plain memory, under Yama */
    expect_ok(ipccache_configure("XPMEM", "n")); /* the model has plain memory only copied */
    /* The kits make their pool on first use, and not safely beside other threads. */
    if (kit_has(CAP_POOLS))
        memory_free(memory_alloc(BLOCK, MEMORY_POOL));
    owner_init();
    expect_ok(ipccache_add_owner_exit(trim_dead_owner, NULL));
    for (unsigned i = 0; i < THREADS; i++) {
        struct worker *worker = &workers[i];
        *worker = (struct worker){
            .model = model_map(), .rank = given->rank, .id = given->rank * THREADS + i};
        if (kit_has(CAP_STREAMS)) {
            expect_zero(kit->stream_create(&worker->stream));
            worker->landing = memory_alloc(BLOCK, MEMORY_DEVICE);
        }
    }
    fds_at_start = count_lasting_fds();
}

struct burst {
    const struct order *order;
    atomic_uint started;
};

static void run_worker(void *arg)
{
    struct burst *burst = arg;
    struct worker *worker = &workers[burst->started++];
    worker->random = burst->order->seed + worker->id;
    worker->random = random_next(&worker->random);
    worker->may_fork = one_in(worker, 4);
    worker_run(worker, burst->order->stormy_calls, true);
    settings_restore();
    worker_run(worker, burst->order->calm_calls, false);
    holder_end_burst(worker);
}

/* The threads are new each time, so that what they hold outlives them. */
void rank_burst(void *order)
{
    threads_run(THREADS, run_worker, &(struct burst){.order = order});
    eventually(stats().releases_pending == 0);
    for (unsigned i = 0; i < THREADS; i++)
        holder_unpin_lingering(&workers[i]);
}

static void audit_exports(struct worker *worker)
{
    unsigned least = 0;
    unsigned most = 0;
    unsigned first = worker->rank * RANK_BUFFERS;
    for (unsigned index = first; index < first + RANK_BUFFERS; index++) {
        const struct buffer *buffer = &worker->model->buffers[index];
        if (!owner_has(worker, index))
            continue;
        owner_check_contents(worker, index);
        unsigned live = buffer->offered - buffer->ending;
        least += live > 0;
        most += has_native_handle(buffer) ? live > 0 : live;
    }
    eventually(stats().exports <= most);
    expect_range(stats().exports, least, most);
}

/* How many mappings of live offers this process can have. */
static unsigned count_views(const struct worker *worker)
{
    unsigned views = 0;
    for (unsigned index = 0; index < BUFFERS; index++) {
        const struct buffer *buffer = &worker->model->buffers[index];
        if (!buffer->visible || is_plain(buffer) || buffer->ending == buffer->offered ||
            is_dying(worker->model, index) || owner_of(index) == worker->rank)
            continue;
        /* The open of a handle whose memory was freed in use can map the next allocation. */
        unsigned touched = buffer->touched[worker->rank] | (buffer->rude && !is_in_host(buffer));
        views += (unsigned)__builtin_popcount(
            has_one_view(buffer) ? touched : touched >> buffer->ending * DEVICES);
    }
    return views;
}

static bool acquires(const struct offer *offer)
{
    ipccache_ref_t ref;
    return ipc_handle_acquire(&ref, &offer->desc, 0) == IPCCACHE_SUCCESS &&
           ipc_handle_release(&ref) == IPCCACHE_SUCCESS;
}

/* Once an offer is marked as ended, its uses must fail with the right status from the next step. */
static void await_news_of_deaths(const struct worker *worker)
{
    for (unsigned index = 0; index < BUFFERS; index++) {
        const struct buffer *buffer = &worker->model->buffers[index];
        if (buffer->visible && is_dying(worker->model, index) &&
            worker->model->ranks[owner_of(index)].dead < buffer->life)
            eventually(!acquires(&buffer->offers[buffer->offered - 1]));
    }
}

void rank_audit(void *order)
{
    (void)order;
    unsigned uses = holder_check_all(workers);
    unsigned views = count_views(workers);
    eventually(stats().mappings <= views + stats().mappings_in_use);
    ipccache_stats_t now = stats();
    expect_range(now.mappings_in_use, uses > 0, uses);
    expect_eq(now.driver_opens - now.driver_closes, now.mappings);
    await_news_of_deaths(workers);
    audit_exports(workers);
    if (kit_has(CAP_DOUBLE))
        expect_zero(DRIVER(violations_everywhere)());
}

void rank_release_all(void *order)
{
    (void)order;
    holder_release_all(workers);
}

static struct buffer *buffer_in(const struct order *order)
{
    return &workers->model->buffers[order->buffer];
}

static const ipccache_desc_t *latest(const struct buffer *buffer)
{
    return &buffer->offers[buffer->offered - 1].desc;
}

/* Asks the kernel or the driver, not the cache. */
static bool is_mapped(const struct buffer *buffer, const void *ptr)
{
    if (buffer->kind == MEMORY_HOST)
        return maps_inode_at(ptr) != 0;
    if (kit_has(CAP_DOUBLE))
        return DRIVER(is_mapped)(ptr, 1);
    ipccache_memory_info_t info;
    return ipccache_query(&info, sizeof(info), ptr, 1) == IPCCACHE_SUCCESS &&
           info.backend == kit->backend;
}

void rank_map(void *order)
{
    struct buffer *buffer = buffer_in(order);
    buffer->touched[workers->rank] |=
        1U << (has_one_view(buffer) ? 0 : (buffer->offered - 1) * DEVICES);
    expect_ok(ipc_handle_acquire(&followed, latest(buffer), 0));
    expect(is_mapped(buffer, followed.ptr));
}

/* The owner is stopped meanwhile. Leaves the mapping idle, and its address in `followed`. */
void rank_hit(void *order)
{
    ipccache_ref_t ref;
    uint64_t opens = stats().driver_opens;
    expect_ok(ipc_handle_acquire(&ref, latest(buffer_in(order)), 0));
    expect(ref.ptr == followed.ptr);
    expect_eq(stats().driver_opens, opens);
    expect_ok(ipc_handle_release(&ref));
    ref = followed;
    expect_ok(ipc_handle_release(&ref));
}

void rank_expect_unmapped(void *order)
{
    if (is_mapped(buffer_in(order), followed.ptr))
        broken(workers, ((struct order *)order)->buffer, "it is mapped after a revoke succeeded");
}

void rank_await_unmapped(void *order)
{
    eventually(!is_mapped(buffer_in(order), followed.ptr));
}

void rank_revoke(void *order)
{
    expect_ok(owner_revoke(workers, ((struct order *)order)->buffer, PATIENCE_MS));
}

void rank_free(void *order)
{
    owner_free(workers, ((struct order *)order)->buffer);
}

void rank_free_all(void *order)
{
    (void)order;
    unsigned first = workers->rank * RANK_BUFFERS;
    for (unsigned index = first; index < first + RANK_BUFFERS; index++) {
        if (!owner_has(workers, index))
            continue;
        expect_ok(owner_revoke(workers, index, PATIENCE_MS));
        owner_free(workers, index);
    }
}

void rank_expect_nothing_left(void *order)
{
    (void)order;
    eventually(stats().mappings == 0 && stats().exports == 0);
    expect_ok(ipccache_trim()); /* for imported pools */
    if (kit_has(CAP_DOUBLE))
        eventually(DRIVER(count)(DOUBLE_IMPORTS) == 0);
    eventually(count_lasting_fds() <= fds_at_start + LASTING_FDS + count_double_sockets());
}

/* All but the one that serves the sockets, and the one that polls for frees. */
void rank_expect_threads_gone(void *order)
{
    (void)order;
    struct thread_census threads;
    eventually((threads = library_threads(), threads.count - threads.polling <= 1));
    expect_range(threads.polling, 0, 1);
}
