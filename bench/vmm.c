/* Sharing VMM memory, beside the driver's own import and map of the same chunks.
 *
 * That baseline has every chunk's fd already, and keeps it open. For a range it reserves addresses,
 * imports, maps and releases each chunk, and sets access once. So it leaves out what our miss has
 * to do as well: reaching the owner, its exports, and passing and closing the fds. A second
 * baseline adds the exports and closes, timed in the owner while other fds are open. */
#include "bench.h"
#include "driver/cu.h"
#include "gpu.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    MOST_CHUNKS = 76, /* just under 1.5 GiB */
    RUN_CHUNKS = 52,  /* just over 1 GiB */
    MOST_RANGES = 400,
    ROUNDS = 9,
    QUIET_US = 150000 /* after which an owner has closed its spare fd */
};

#define CHUNK (20 * MIB)

/* The argument of each call to the owner. */
struct segment {
    size_t chunks;
    char *base;
    size_t offset, size; /* of a range */
    rkey_t rkey;
    double export_ns, fds_ns;
};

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
}

static void export_range(void *arg)
{
    struct segment *segment = arg;
    must(ipc_handle_export(&segment->rkey, segment->base + segment->offset, segment->size));
}

static void time_export(void *arg)
{
    struct segment *segment = arg;
    void *base = segment->base;
    struct batch batch = {.subject = &subject_explicit, .count = 1, segment->size, &base};
    segment->export_ns = batch_time_share(&batch, 1, 1, BATCH_APART);
}

static struct segment share_range(struct child *owner, struct segment segment, size_t offset,
                                  size_t size)
{
    segment.offset = offset;
    segment.size = size;
    child_call(owner, export_range, &segment, sizeof(segment));
    return segment;
}

/* ---- The driver alone ---- */

static int bare_export(char *ptr)
{
    cu_allocation chunk;
    int fd;
    vendor_must(cu.cuMemRetainAllocationHandle(&chunk, ptr), "find a chunk");
    vendor_must(cu.cuMemExportToShareableHandle(&fd, chunk, CU_HANDLE_FD, 0), "export a chunk");
    vendor_must(cu.cuMemRelease(chunk), "release a chunk");
    return fd;
}

static void export_fd(void *arg)
{
    const struct segment *segment = arg;
    child_return_fd(bare_export(segment->base + segment->offset));
}

static void time_fds(void *arg)
{
    struct segment *run = arg;
    int spare = bare_export(run->base);
    double ns[ROUNDS];
    for (size_t round = 0; round < ROUNDS; round++) {
        uint64_t start = clock_now();
        for (size_t at = 0; at < run->size; at += CHUNK)
            close(bare_export(run->base + at));
        ns[round] = since(start);
    }
    close(spare);
    run->fds_ns = timer_median(ns, ROUNDS);
}

struct bare_time {
    double map, with_unmap;
};

static struct bare_time bare_map(const int *fds, const struct segment *range)
{
    size_t first = range->offset / CHUNK;
    size_t count = (range->offset + range->size - 1) / CHUNK + 1 - first;
    struct cu_access access = {{CU_LOCATION_DEVICE, 0}, CU_ACCESS_READ_WRITE};
    cu_ptr base;
    uint64_t start = clock_now();
    vendor_must(cu.cuMemAddressReserve(&base, count * CHUNK, 0, NULL, 0), "reserve addresses");
    for (size_t i = 0; i < count; i++) {
        cu_allocation chunk;
        vendor_must(cu.cuMemImportFromShareableHandle(&chunk, (void *)(intptr_t)fds[first + i],
                                                      CU_HANDLE_FD),
                    "import a chunk");
        vendor_must(cu.cuMemMap(base + i * CHUNK, CHUNK, 0, chunk, 0), "map a chunk");
        vendor_must(cu.cuMemRelease(chunk), "release a chunk");
    }
    vendor_must(cu.cuMemSetAccess(base, count * CHUNK, &access, 1), "set access");
    double map = since(start);
    vendor_must(cu.cuMemUnmap(base, count * CHUNK), "unmap the chunks");
    vendor_must(cu.cuMemAddressFree(base, count * CHUNK), "free addresses");
    return (struct bare_time){map, since(start)};
}

static struct bare_time bare_median(const int *fds, const struct segment *range)
{
    double map[ROUNDS];
    double with_unmap[ROUNDS];
    for (size_t round = 0; round < ROUNDS; round++) {
        struct bare_time time = bare_map(fds, range);
        map[round] = time.map;
        with_unmap[round] = time.with_unmap;
    }
    return (struct bare_time){timer_median(map, ROUNDS), timer_median(with_unmap, ROUNDS)};
}

/* ---- The cache ---- */

static double time_acquire(const struct segment *range)
{
    ipccache_ref_t ref;
    uint64_t start = clock_now();
    must(ipc_handle_acquire(&ref, &range->rkey, 0));
    double ns = since(start);
    must(ipc_handle_release(&ref));
    return ns;
}

static double time_miss(const struct segment *range, unsigned pause_us)
{
    double ns[ROUNDS];
    for (size_t round = 0; round < ROUNDS; round++) {
        must(ipccache_trim());
        usleep(pause_us);
        ns[round] = time_acquire(range);
    }
    return timer_median(ns, ROUNDS);
}

struct scatter {
    size_t count;
    struct segment ranges[MOST_RANGES];
    double total_ns, covered_ns; /* the median of the new ranges that needed no new chunk */
    double mapped_bytes;
};

static void time_scatter(struct child *owner, struct segment segment, struct scatter *scatter)
{
    static double covered[MOST_RANGES];
    size_t covered_count = 0;
    unsigned random = 1;
    must(ipccache_trim());
    for (size_t i = 0; i < scatter->count; i++) {
        size_t mib = 1 + (size_t)rand_r(&random) % sized(200, 30);
        size_t offset = (size_t)rand_r(&random) % (segment.chunks * CHUNK / MIB - mib + 1) * MIB;
        scatter->ranges[i] = share_range(owner, segment, offset, mib * MIB);
        ipccache_stats_t before = bench_stats();
        double ns = time_acquire(&scatter->ranges[i]);
        ipccache_stats_t after = bench_stats();
        scatter->total_ns += ns;
        if (after.misses > before.misses && after.mapped_bytes == before.mapped_bytes)
            covered[covered_count++] = ns;
    }
    scatter->covered_ns = covered_count ? timer_median(covered, covered_count) : NAN;
    scatter->mapped_bytes = (double)bench_stats().mapped_bytes;
}

void bench_vmm(void)
{
    struct child *owner = child_start();
    struct segment segment = {.chunks = sized(MOST_CHUNKS, 5)};
    child_call(owner, make_segment, &segment, sizeof(segment));
    gpu_start();
    struct segment run = share_range(owner, segment, 0, sized(RUN_CHUNKS, 3) * CHUNK);
    struct segment single = share_range(owner, segment, 0, CHUNK);
    child_call(owner, time_export, &run, sizeof(run));
    struct batch batch = {.subject = &subject_explicit, .count = 1, .rkeys = &run.rkey};
    double again = run.export_ns + batch_time_cycle(&batch, 1, 1, BATCH_APART);

    /* These come first, since the baseline's open fds would make the owner's exports cheaper. */
    double miss = time_miss(&run, 0);
    double quiet_miss = time_miss(&run, (unsigned)sized(QUIET_US, 0));
    double single_miss = time_miss(&single, 0);
    static struct scatter scatter;
    scatter.count = sized(MOST_RANGES, 20);
    time_scatter(owner, segment, &scatter);
    must(ipccache_trim());

    child_call(owner, time_fds, &run, sizeof(run));
    int fds[MOST_CHUNKS];
    for (size_t i = 0; i < segment.chunks; i++) {
        segment.offset = i * CHUNK;
        child_call(owner, export_fd, &segment, sizeof(segment));
        fds[i] = owner->fd;
    }
    struct bare_time bare = bare_median(fds, &run);
    double bare_scatter = 0;
    for (size_t i = 0; i < scatter.count; i++)
        bare_scatter += bare_map(fds, &scatter.ranges[i]).map;

    report("export + acquire + release, 52 x 20 MiB", again, "import, map, unmap", bare.with_unmap,
           TIMES_FASTER, 1000);
    report("  of which the export", run.export_ns);
    report("a miss, 52 x 20 MiB", miss, "import, map", bare.map, TIMES_PEER, 1.5);
    report("  the same", miss, "with export and close", bare.map + run.fds_ns);
    report("  from an owner that has been quiet", quiet_miss, "import, map", bare.map);
    report("a miss, 1 x 20 MiB", single_miss, "import, map", bare_median(fds, &single).map);
    report("400 ranges of 1 to 200 MiB in 1.5 GiB", scatter.total_ns, "import, map each",
           bare_scatter);
    report("  a new one over chunks that are mapped", scatter.covered_ns);
    report("  mapped", scatter.mapped_bytes, .rule = AT_MOST, 1.5 * (double)GIB, UNIT_BYTES);
    for (size_t i = 0; i < segment.chunks; i++)
        close(fds[i]);
    child_stop(owner);
}
