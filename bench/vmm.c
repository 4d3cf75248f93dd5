/* Sharing 1 GiB of VMM memory again, beside importing and mapping its chunks again. */
#include "backend/backend.h"
#include "base/packet.h"
#include "bench.h"
#include "gpu.h"

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    MOST_CHUNKS = 52,
    ROUNDS = 5
};

#define CHUNK (20 * MIB)

struct segment {
    size_t chunks;
    char *base;
    ticket_t ticket;
    double export_ns;
    int channel; /* the owner's end */
    struct backend_share share;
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
    must(ipc_handle_export(&segment->ticket, base, size));
    struct batch batch = {.subject = &subject_explicit, .count = 1, size, &base};
    segment->export_ns = batch_time_share(&batch, 1, 1, BATCH_APART);
}

static void send_chunks(void *arg)
{
    struct segment *segment = arg;
    const struct backend *backend = bare_backend();
    const struct backend_kind *vmm = backend->kinds[IPCCACHE_KIND_VMM];
    struct backend_memory chunks[MOST_CHUNKS];
    for (size_t i = 0; i < segment->chunks; i++)
        if (backend->query(segment->base + i * CHUNK, &chunks[i]) != IPCCACHE_SUCCESS ||
            !chunks[i].id)
            die("the back end does not know chunk %zu", i);
    must_inside(vmm->share(chunks, segment->chunks, &segment->share));
    for (size_t i = 0; i < segment->chunks; i++) {
        struct backend_part part = {0};
        must_inside(vmm->share_part(&chunks[i], &segment->share, &part));
        struct packet_fds fds = {1, {part.fd}};
        int error = packet_send(segment->channel, &part, sizeof(part), &fds);
        if (error)
            die("cannot send a chunk: %s", strerror(error));
        close(part.fd);
    }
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

/* The least that a program without a cache pays: it has kept the chunks' file descriptors. */
static double time_import(const struct segment *segment, int channel)
{
    struct held_parts held = {.source = {next_part}};
    for (size_t i = 0; i < segment->chunks; i++) {
        struct packet_fds fds = {0};
        if (packet_receive(channel, &held.parts[i], sizeof(held.parts[i]), &fds) <= 0 || !fds.count)
            die("cannot receive chunk %zu", i);
        held.parts[i].fd = fds.fds[0];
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

/* With the cache off, the owner also makes the file descriptors anew each time. */
static double time_uncached(const struct segment *segment)
{
    must(ipccache_trim());
    must(ipccache_configure("ENABLE", "n"));
    double ns[ROUNDS];
    for (size_t round = 0; round < ROUNDS; round++) {
        uint64_t start = clock_now();
        subject_explicit.cycle(&segment->ticket, 1, 0, 1);
        ns[round] = since(start);
    }
    return timer_median(ns, ROUNDS);
}

void bench_vmm(void)
{
    int channel[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, channel) != 0)
        die("cannot make a socket");
    struct child *owner = child_start();
    struct segment segment = {.chunks = sized(MOST_CHUNKS, 3), .channel = channel[0]};
    child_call(owner, make_segment, &segment, sizeof(segment));
    struct batch batch = {.subject = &subject_explicit, .count = 1, .tickets = &segment.ticket};
    double again = segment.export_ns + batch_time_cycle(&batch, 1, 1, BATCH_APART);
    double uncached = time_uncached(&segment);
    child_call(owner, send_chunks, &segment, sizeof(segment));
    report("export + acquire + release, 52 x 20 MiB", again, "import, map, unmap",
           time_import(&segment, channel[1]), TIMES_FASTER, 1000);
    report("  the same", again, "with the cache off", segment.export_ns + uncached);
    report("  of which the export", segment.export_ns);
    child_stop(owner);
}
