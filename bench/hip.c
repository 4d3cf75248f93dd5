/* A hit on HIP beside the HIP queries that it needs, and beside HIP's uncached calls. */
#include "backend/hip/abi.h"
#include "bench.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    TURNS = 75,
    VIEW_SIZE = 16
};

static struct {
    HIP_FUNCTIONS(HIP_FUNCTION_POINTER)
} hip;
static int version;
static void *own_buffer;

static void bind_hip(void)
{
    static const char *const names[] = {HIP_SONAMES};
    void *library = NULL;
    (void)vendor();
    for (size_t i = 0; !library && i < sizeof(names) / sizeof(*names); i++)
        library = dlopen(names[i], RTLD_LAZY | RTLD_NOLOAD);
    if (!library)
        die("HIP is not loaded");
#define BIND(name, parameters) hip.name = (__typeof__(hip.name))dlsym(library, #name);
    HIP_FUNCTIONS(BIND)
    (void)hip.hipRuntimeGetVersion(&version);
}

/* Which device is current, and whether it has been reset. Before 7.0 those two clear the last
 * error, so that has to be read first. */
static void cycle_queries(const rkey_t *rkeys, size_t count, size_t at, size_t times)
{
    (void)rkeys, (void)count, (void)at;
    for (; times > 0; times--) {
        int device;
        int attribute = HIP_ATTRIBUTE_BUFFER_ID;
        uint32_t id;
        if ((version < HIP_RELEASE(7, 0) && hip.hipPeekAtLastError()) ||
            hip.hipGetDevice(&device) ||
            hip.hipDrvPointerGetAttributes(1, &attribute, &(void *){&id}, own_buffer))
            die("a query of HIP's failed");
    }
}

static void share_host_memory(rkey_t *rkey, void *ptr, size_t size)
{
    void *twin;
    must(ipccache_host_alloc(&twin, size));
    must(ipccache_copy(twin, ptr, size, IPCCACHE_SYNC));
    subject_explicit.share(rkey, twin, size);
}

void bench_hip(void)
{
    /* Before the fork, since the owner is given their addresses. */
    struct subject on_host = subject_explicit;
    on_host.share = share_host_memory;
    struct subject queries = subject_explicit;
    queries.cycle = cycle_queries;
    struct child *owner = child_start();
    bind_hip();
    if (hip.hipMalloc(&own_buffer, 1) != HIP_OK)
        die("hipMalloc failed");

    enum {
        ORDINAL,
        HOST,
        CURRENT,
        QUERIES,
        NATIVE,
        DRIVER,
        SUBJECTS
    };
    const struct subject *subjects[SUBJECTS] = {
        &subject_explicit, &on_host, &subject_current, &queries, &subject_native, &subject_driver};
    struct batch batches[SUBJECTS];
    double samples[SUBJECTS][TURNS];
    double ns[SUBJECTS];
    for (size_t i = 0; i < SUBJECTS; i++) {
        batches[i] = batch_new(owner, subjects[i], 1, BATCH_BLOCK);
        batch_touch(&batches[i]);
    }
    timer_round_ns /=
        5; /* Short turns, so that a drift in the machine's speed falls on all alike. */
    size_t turns = sized(TURNS, 1);
    for (size_t turn = 0; turn < turns; turn++)
        for (size_t i = 0; i < SUBJECTS; i++)
            samples[i][turn] = batch_time_cycle(&batches[i], 1, 1, BATCH_APART);
    for (size_t i = 0; i < SUBJECTS; i++) {
        ns[i] = timer_median(samples[i], turns);
        batch_free(&batches[i]);
    }

    report(subject_explicit.name, ns[ORDINAL], "the host back end", ns[HOST], TIMES_PEER, 1.3);
    report(subject_current.name, ns[CURRENT], "HIP's queries", ns[QUERIES], TIMES_PEER, 1.3);
    report(subject_native.name, ns[NATIVE], "HIP's open + close", ns[DRIVER]);
    child_stop(owner);
}

/* ---- Many views of one allocation ---- */

struct views {
    struct hip_handle handle;
    size_t wanted;
    bool cached;
    double opened, new_maps, ns;
};

static double count_maps(void)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    double lines = 0;
    for (int c; maps && (c = getc(maps)) != EOF;)
        lines += c == '\n';
    if (maps)
        fclose(maps);
    return lines;
}

static void views_share(void *arg)
{
    struct views *views = arg;
    void *ptr;
    bind_hip();
    if (hip.hipMalloc(&ptr, BATCH_BLOCK) != HIP_OK)
        die("hipMalloc failed");
    must(ipc_handle_get(&views->handle, ptr));
}

/* A view's handle is the allocation's, with its offset. All are left open. */
static void open_views(void *arg)
{
    struct views *views = arg;
    (void)vendor();
    double maps = count_maps();
    uint64_t start = clock_now();
    size_t opened = 0;
    for (void *ptr; opened < views->wanted; opened++) {
        views->handle.offset = opened * VIEW_SIZE;
        if (views->cached ? ipc_handle_open(&ptr, &views->handle) != IPCCACHE_SUCCESS
                          : vendor_tools()->open(&ptr, &views->handle) != HIP_OK)
            break;
    }
    views->ns = since(start);
    views->opened = (double)opened;
    views->new_maps = views->cached ? (double)bench_stats().mappings : count_maps() - maps;
}

void bench_views(void)
{
    struct child *owner = child_start();
    struct views ours = {.wanted = sized(70000, 100)};
    child_call(owner, views_share, &ours, sizeof(ours));
    struct views bare = ours;
    ours.cached = true;
    struct views *both[] = {&ours, &bare};
    for (size_t i = 0; i < 2; i++) {
        struct child *holder = child_start();
        child_call(holder, open_views, both[i], sizeof(*both[i]));
        child_kill(holder);
    }
    report("views that open", ours.opened, "bare HIP", bare.opened, AT_LEAST, (double)ours.wanted,
           UNIT_COUNT);
    report("their mappings", ours.new_maps, "bare HIP", bare.new_maps, AT_MOST, 1, UNIT_COUNT);
    report("the time to open them", ours.ns, "bare HIP", bare.ns);
    child_stop(owner);
}
