/* Exports from regions, and whole messages, beside UCX with registered buffers. */
#include "bench.h"
#include "gpu.h"
#include "peers.h"

enum {
    THREADS = 16,
    TURNS = 5
};

#define CHUNK (20 * MIB)

static void region_enrol(struct outbox *outbox)
{
    ipccache_region_t *region;
    must(bench_api.ipccache_register(&region, outbox->ptr, outbox->size));
    outbox->region = region;
}

static void region_withdraw(const struct outbox *outbox)
{
    must(bench_api.ipccache_deregister(outbox->region));
}

static void region_pack(rkey_t *rkey, const struct outbox *outbox)
{
    must(bench_api.ipc_handle_export_region(rkey, outbox->region, outbox->ptr, outbox->size));
}

static void region_take(ipccache_ref_t *ref, const rkey_t *rkey)
{
    must(ipc_handle_acquire(ref, rkey, 0));
}

static void region_give_back(ipccache_ref_t *ref, const rkey_t *rkey)
{
    (void)rkey;
    must(ipc_handle_release(ref));
}

SENDER_LOOP(region_send, region_pack, region_take, region_give_back)

static const struct sender by_region = {&subject_explicit, region_enrol, region_withdraw,
                                        region_send};

/* A process that sends and receives: each thread has a buffer of its own and one of the peer's. */
struct rank {
    const struct sender *sender; /* NULL if it cannot be measured */
    struct outbox outboxes[THREADS];
    struct batch incoming;
};

static void rank_start(struct rank *rank, const struct sender *sender, struct child *peer)
{
    *rank = (struct rank){.sender = sender};
    if (!sender)
        return;
    rank->incoming = batch_new(peer, sender->receiver, THREADS, BATCH_BLOCK);
    batch_touch(&rank->incoming);
    for (struct outbox *outbox = rank->outboxes; outbox < rank->outboxes + THREADS; outbox++) {
        *outbox = (struct outbox){.ptr = vendor_alloc(BATCH_BLOCK), .size = BATCH_BLOCK};
        sender->enrol(outbox);
    }
}

static void rank_stop(struct rank *rank)
{
    if (!rank->sender)
        return;
    for (struct outbox *outbox = rank->outboxes; outbox < rank->outboxes + THREADS; outbox++) {
        rank->sender->withdraw(outbox);
        vendor_free(outbox->ptr);
    }
    batch_free(&rank->incoming);
}

/* One buffer of VMM chunks, which lasts as long as the process. */
static void rank_start_chunked(struct rank *rank, size_t chunks)
{
    *rank = (struct rank){0};
    if (vendor()->id != IPCCACHE_BACKEND_CUDA)
        return;
    struct outbox *outbox = rank->outboxes;
    outbox->size = chunks * CHUNK;
    gpu_start();
    vendor_must(kit->vmm_reserve(&outbox->ptr, outbox->size), "reserve addresses");
    for (size_t at = 0; at < outbox->size; at += CHUNK)
        vendor_must(kit->vmm_map((char *)outbox->ptr + at, CHUNK, MEMORY_VMM), "map a chunk");
    rank->sender = &by_region;
    region_enrol(outbox);
}

struct trial {
    const struct rank *rank;
    unsigned threads;
    bool whole; /* a message, and not only its export */
    double samples[TURNS];
};

static void trial_body(void *arg, unsigned thread, size_t done, size_t count)
{
    const struct trial *trial = arg;
    const struct rank *rank = trial->rank;
    (void)done;
    rank->sender->send(&rank->outboxes[thread], trial->whole ? &rank->incoming.rkeys[thread] : NULL,
                       count);
}

/* They take turns, so that a drift in the machine's speed falls on all alike. */
static void trials_measure(struct trial *trials, size_t count, double *ns)
{
    uint64_t opens = bench_stats().driver_opens;
    size_t turns = sized(TURNS, 1);
    for (size_t turn = 0; turn < turns; turn++)
        for (struct trial *trial = trials; trial < trials + count; trial++)
            trial->samples[turn] = trial->rank->sender && trial->threads <= system_cpus()
                                       ? timer_run(trial_body, trial, trial->threads, 1)
                                       : NAN;
    if (bench_stats().driver_opens != opens)
        die("those were not hits: is a setting keeping the cache small or off?");
    for (size_t i = 0; i < count; i++)
        ns[i] = timer_median(trials[i].samples, turns);
}

void bench_regions(void)
{
    enum {
        EXPORT,
        UCX_PACK,
        CHUNKED_EXPORT,
        EXPORTS,
        UCX_PACKS,
        MESSAGE,
        UCX_MESSAGE,
        MESSAGES,
        UCX_MESSAGES,
        TRIALS
    };
    struct child *peer = child_start();
    static struct rank ours;
    static struct rank ucx;
    static struct rank chunked;
    rank_start(&ours, &by_region, peer);
    rank_start(&ucx, bench_ucx() ? peer_ucx_sender : NULL, peer);
    rank_start_chunked(&chunked, sized(52, 3));
    struct trial trials[TRIALS] = {
        [EXPORT] = {.rank = &ours, .threads = 1},
        [UCX_PACK] = {.rank = &ucx, .threads = 1},
        [CHUNKED_EXPORT] = {.rank = &chunked, .threads = 1},
        [EXPORTS] = {.rank = &ours, .threads = THREADS},
        [UCX_PACKS] = {.rank = &ucx, .threads = THREADS},
        [MESSAGE] = {.rank = &ours, .threads = 1, .whole = true},
        [UCX_MESSAGE] = {.rank = &ucx, .threads = 1, .whole = true},
        [MESSAGES] = {.rank = &ours, .threads = THREADS, .whole = true},
        [UCX_MESSAGES] = {.rank = &ucx, .threads = THREADS, .whole = true},
    };
    double ns[TRIALS];
    trials_measure(trials, TRIALS, ns);

    report("export from a region", ns[EXPORT], "UCX's pack", ns[UCX_PACK], AT_MOST, 10,
           .threads = 1);
    report("export from 1 GiB in 52 chunks", ns[CHUNKED_EXPORT], "one allocation", ns[EXPORT],
           AT_MOST, 10, .threads = 1, .note = "needs CUDA");
    report("export from a region", ns[EXPORTS], "one thread", ns[EXPORT], TIMES_PEER, 1.5,
           .threads = THREADS, .note = FEW_CPUS);
    report("export from a region", ns[EXPORTS], "UCX's pack", ns[UCX_PACKS], .threads = THREADS,
           .note = FEW_CPUS);
    report("export + acquire + release", ns[MESSAGE], "UCX", ns[UCX_MESSAGE], TIMES_FASTER, 4,
           .threads = 1, .note = NO_UCX);
    report("export + acquire + release", ns[MESSAGES], "UCX", ns[UCX_MESSAGES], TIMES_FASTER, 500,
           .threads = THREADS, .note = isnan(ns[MESSAGES]) ? FEW_CPUS : NO_UCX);
    rank_stop(&ours);
    rank_stop(&ucx);
    child_stop(peer);
}
