/* A peer's VMM memory, for the tests of it. */
#ifndef CONFORMANCE_SEGMENT_H
#define CONFORMANCE_SEGMENT_H

#include "harness/test.h"

/* A reservation in the owner. Chunk i holds the bytes from i * VMM_CHUNK on of a seed's pattern. */
struct segment {
    struct peer *owner;
    char *base;
    size_t chunks;
    enum memory_kind kind;
};

struct job {
    struct segment segment;
    size_t from, to; /* chunks; bytes for an export */
    unsigned seed;
    ipccache_status_t status;
    ipccache_desc_t desc;
};

static inline size_t bytes(size_t chunks)
{
    return chunks * VMM_CHUNK;
}

static inline struct job run(peer_fn *fn, struct job job)
{
    peer_call(job.segment.owner, fn, &job);
    return job;
}

static inline void do_reserve(void *arg)
{
    struct job *job = arg;
    void *base = NULL;
    expect_zero(kit->vmm_reserve(&base, bytes(job->segment.chunks)));
    job->segment.base = base;
}

static inline void do_unreserve(void *arg)
{
    const struct job *job = arg;
    expect_zero(kit->vmm_unreserve(job->segment.base, bytes(job->segment.chunks)));
}

/* Fills a sample at each end of a chunk, or with seed 0 leaves it untouched. */
static inline void do_map(void *arg)
{
    const struct job *job = arg;
    for (size_t i = job->from; i < job->to; i++) {
        char *chunk = job->segment.base + bytes(i);
        expect_zero(kit->vmm_map(chunk, VMM_CHUNK, job->segment.kind));
        if (job->seed) {
            memory_fill(chunk, SAMPLE, job->seed, bytes(i));
            memory_fill(chunk + VMM_CHUNK - SAMPLE, SAMPLE, job->seed, bytes(i + 1) - SAMPLE);
        }
    }
}

static inline void do_unmap(void *arg)
{
    const struct job *job = arg;
    for (size_t i = job->from; i < job->to; i++)
        expect_zero(kit->vmm_unmap(job->segment.base + bytes(i), VMM_CHUNK));
}

static inline void do_export(void *arg)
{
    struct job *job = arg;
    expect_status(ipc_handle_export(&job->desc, job->segment.base + job->from, job->to - job->from),
                  job->status);
}

static inline struct segment reserve(size_t chunks, enum memory_kind kind)
{
    struct segment segment = {.owner = peer_start(), .chunks = chunks, .kind = kind};
    return run(do_reserve, (struct job){.segment = segment}).segment;
}

static inline void map(struct segment segment, size_t from, size_t to, unsigned seed)
{
    run(do_map, (struct job){.segment = segment, .from = from, .to = to, .seed = seed});
}

static inline void unmap(struct segment segment, size_t from, size_t to)
{
    run(do_unmap, (struct job){.segment = segment, .from = from, .to = to});
}

static inline ipccache_desc_t export_bytes(struct segment segment, size_t from, size_t to)
{
    return run(do_export, (struct job){.segment = segment, .from = from, .to = to}).desc;
}

static inline ipccache_ref_t acquire(ipccache_desc_t desc)
{
    ipccache_ref_t ref;
    expect_ok(ipc_handle_acquire(&ref, &desc, IPCCACHE_CURRENT_DEVICE));
    return ref;
}

static inline bool is_stale(ipccache_desc_t desc)
{
    return acquire_status(NULL, &(struct shared){.desc = desc}) == IPCCACHE_ERR_STALE;
}

/* `ref` starts at the segment's first byte. */
static inline void expect_chunk(ipccache_ref_t ref, size_t chunk, unsigned seed)
{
    size_t last = bytes(chunk + 1) - SAMPLE;
    expect_pattern((char *)ref.ptr + bytes(chunk), SAMPLE, seed, bytes(chunk));
    expect_pattern((char *)ref.ptr + last, SAMPLE, seed, last);
}

static inline void do_revoke(void *arg)
{
    const struct job *job = arg;
    expect_ok(
        ipccache_revoke(job->segment.base + bytes(job->from), bytes(job->to - job->from), -1));
}

static inline void do_revoke_until_busy(void *arg)
{
    const struct job *job = arg;
    ipccache_status_t status;
    eventually((status = ipccache_revoke(job->segment.base, bytes(job->to), 0)) !=
               IPCCACHE_ERR_TIMEOUT);
    expect_status(status, IPCCACHE_ERR_BUSY);
}

#endif
