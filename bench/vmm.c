/* Sharing 1 GiB of VMM memory again, beside importing and mapping its chunks again. */
#include "backend/backend.h"
#include "bench.h"
#include "gpu.h"

#include <unistd.h>

enum {
    MOST_CHUNKS = 52,
    ROUNDS = 5
};

#define CHUNK (20 * MIB)

struct segment {
    size_t chunks;
    char *base;
    rkey_t rkey;
    double export_ns;
    struct backend_memory memory[MOST_CHUNKS];
    struct backend_share share;
    size_t next; /* the chunk for which share_chunk() fills in `part` */
    struct backend_part part;
};

/* With no cache above it: the vendor's calls and little else. */
static const struct backend *bare_backend(void)
{
    const struct backend *backend;
    must_inside(backend_get(vendor()->id, &backend));
    return backend;
}

static void make_segment(void *arg)
{
    struct segment *segment = arg;
    size_t size = segment->chunks * CHUNK;
    void *base;
    gpu_start();
    vendor_must(kit->vmm_reserve(&base, size), "reserve addresses");
    segment->base = base;
    for (size_t at = 0; at < size; at += CHUNK)
        vendor_must(kit->vmm_map(segment->base + at, CHUNK, MEMORY_VMM), "map a chunk");
    must(ipc_handle_export(&segment->rkey, base, size));
    struct batch batch = {.subject = &subject_explicit, .count = 1, size, &base};
    segment->export_ns = batch_time_share(&batch, 1, 1, BATCH_APART);
}

static void share_segment(void *arg)
{
    struct segment *segment = arg;
    const struct backend *backend = bare_backend();
    const struct backend_kind *vmm = backend->kinds[IPCCACHE_KIND_VMM];
    struct backend_memory *chunks = segment->memory;
    for (size_t i = 0; i < segment->chunks; i++)
        if (backend->query(segment->base + i * CHUNK, &chunks[i]) != IPCCACHE_SUCCESS ||
            !chunks[i].id)
            die("the back end does not know chunk %zu", i);
    must_inside(vmm->share(chunks, segment->chunks, &segment->share));
}

static void share_chunk(void *arg)
{
    struct segment *segment = arg;
    const struct backend_kind *vmm = bare_backend()->kinds[IPCCACHE_KIND_VMM];
    must_inside(vmm->share_part(&segment->memory[segment->next], &segment->share, &segment->part));
    child_return_fd(segment->part.fd);
}

struct held_parts {
    struct backend_source source;
    size_t next;
    struct backend_part parts[MOST_CHUNKS];
};

static ipccache_status_t next_part(struct backend_source *source, struct backend_part *part)
{
    struct held_parts *held = (struct held_parts *)source;
    *part = held->parts[held->next++];
    return IPCCACHE_SUCCESS;
}

/* The least that a program without a cache pays: it has kept the chunks' fds. */
static double time_import(struct child *owner, struct segment *segment)
{
    struct held_parts held = {.source = {next_part}};
    child_call(owner, share_segment, segment, sizeof(*segment));
    for (segment->next = 0; segment->next < segment->chunks; segment->next++) {
        child_call(owner, share_chunk, segment, sizeof(*segment));
        held.parts[segment->next] = segment->part;
        held.parts[segment->next].fd = owner->fd;
    }
    const struct backend *backend = bare_backend();
    const struct backend_kind *vmm = backend->kinds[IPCCACHE_KIND_VMM];
    struct backend_context ctx;
    must_inside(backend->get_context(0, &ctx));
    struct backend_request request = {.ctx = &ctx,
                                      .handle = segment->share.handle,
                                      .handle_size = segment->share.handle_size,
                                      .size = segment->chunks * CHUNK,
                                      .source = &held.source};
    double ns[ROUNDS];
    for (size_t round = 0; round < ROUNDS; round++) {
        struct backend_mapping mapping = {.kind = vmm};
        enum backend_refusal refusal = BACKEND_REFUSED_FINAL;
        held.next = 0;
        uint64_t start = clock_now();
        must_inside(vmm->open(&request, &mapping, &refusal));
        vmm->close(&ctx, &mapping, false);
        ns[round] = since(start);
    }
    for (size_t i = 0; i < segment->chunks; i++)
        close(held.parts[i].fd);
    return timer_median(ns, ROUNDS);
}

/* With the cache off, the owner also makes the fds anew each time. */
static double time_uncached(const struct segment *segment)
{
    must(ipccache_trim());
    must(ipccache_configure("ENABLE", "n"));
    double ns[ROUNDS];
    for (size_t round = 0; round < ROUNDS; round++) {
        uint64_t start = clock_now();
        subject_explicit.cycle(&segment->rkey, 1, 0, 1);
        ns[round] = since(start);
    }
    return timer_median(ns, ROUNDS);
}

void bench_vmm(void)
{
    struct child *owner = child_start();
    struct segment segment = {.chunks = sized(MOST_CHUNKS, 3)};
    child_call(owner, make_segment, &segment, sizeof(segment));
    struct batch batch = {.subject = &subject_explicit, .count = 1, .rkeys = &segment.rkey};
    double again = segment.export_ns + batch_time_cycle(&batch, 1, 1, BATCH_APART);
    double uncached = time_uncached(&segment);
    report("export + acquire + release, 52 x 20 MiB", again, "import, map, unmap",
           time_import(owner, &segment), TIMES_FASTER, 1000);
    report("  the same", again, "with the cache off", segment.export_ns + uncached);
    report("  of which the export", segment.export_ns);
    child_stop(owner);
}
