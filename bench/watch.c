/* What an owner spends on watching for frees, with many exports and with none. */
#include "backend/cuda/bind.h"
#include "bench.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

struct usage {
    double percent;  /* of a core, by the whole process */
    double wake_ups; /* of the library's threads */
};

static double cpu_ns(void)
{
    struct timespec spent;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &spent);
    return (double)spent.tv_sec * CLOCK_SECOND + (double)spent.tv_nsec;
}

static double wake_ups(void)
{
    glob_t threads;
    if (glob("/proc/self/task/*/status", 0, NULL, &threads) != 0)
        return NAN;
    long count = 0;
    for (char **path = threads.gl_pathv; *path; path++)
        if (system_number(*path, "Name:\tipccache") >= 0 &&
            system_number(*path, "Pid:") != system_number(*path, "Tgid:"))
            count += system_number(*path, "voluntary_ctxt_switches:");
    globfree(&threads);
    return count > 0 ? (double)count : NAN; /* A thread that waits has switched at least once. */
}

/* The argument comes as the period, since a program that was started anew knows no options. */
union observation {
    uint64_t period;
    struct usage usage;
};

static void usage_measure(void *arg)
{
    uint64_t period = ((union observation *)arg)->period;
    system_sleep(period / 4); /* to settle */
    double woken = wake_ups();
    double spent = cpu_ns();
    uint64_t start = clock_now();
    system_sleep(2 * period);
    double percent = 100 * (cpu_ns() - spent) / since(start);
    ((union observation *)arg)->usage = (struct usage){percent, wake_ups() - woken};
}

static void usage_without_exports(void *arg)
{
    while (bench_stats().exports > 0)
        system_sleep(CLOCK_MS);
    usage_measure(arg);
}

static size_t buffer_count(void)
{
    return sized(10000, 100);
}

static bool has_room_for(size_t size)
{
    size_t free_bytes;
    size_t total_bytes;
    vendor_must(vendor_tools()->memory_free(&free_bytes, &total_bytes), "count free memory");
    return buffer_count() < vendor_most_buffers() && buffer_count() * size < free_bytes / 10 * 9;
}

static struct usage observe(struct child *owner, child_fn *measure)
{
    union observation observation = {.period = sized(CLOCK_SECOND, 20 * CLOCK_MS)};
    child_call(owner, measure, &observation, sizeof(observation));
    return observation.usage;
}

/* In the owner. The argument is a batch's buffers, which end with NULL, and becomes the regions. */
static void register_all(void *arg)
{
    for (void **item = arg; *item; item++) {
        ipccache_region_t *region;
        must(bench_api.ipccache_register(&region, *item, BATCH_BLOCK));
        *item = region;
    }
}

static void deregister_all(void *arg)
{
    for (void **region = arg; *region; region++)
        must(bench_api.ipccache_deregister(*region));
}

static struct usage observe_registered(const struct batch *batch)
{
    size_t size = (batch->count + 1) * sizeof(void *);
    void **regions = memcpy(allocate(size, 1), batch->buffers, size);
    child_call(batch->owner, register_all, regions, size);
    struct usage usage = observe(batch->owner, usage_measure);
    child_call(batch->owner, deregister_all, regions, size);
    free(regions);
    return usage;
}

/* With `registered`, it also observes the same buffers as regions. */
static struct usage observe_mapped(struct child *owner, size_t size, struct usage *registered)
{
    if (!has_room_for(size))
        return (struct usage){NAN, NAN};
    struct batch batch = batch_new(owner, &subject_explicit, buffer_count(), size);
    batch_touch(&batch);
    struct usage usage = observe(owner, usage_measure);
    if (registered)
        *registered = observe_registered(&batch);
    batch_free(&batch);
    return usage;
}

/* ---- An unmodified program, under the preload library ---- */

struct handles {
    size_t count;
    CUipcMemHandle of[];
};

/* As the CUDA runtime finds the driver's functions, whether it is linked statically or not. */
static void *runtime_function(const char *name, int version)
{
    void *library = dlopen(CUDA_SONAME, RTLD_NOW);
    int (*look_up)(const char *, void **, int, uint64_t, int *) =
        library ? (__typeof__(look_up))dlsym(library, "cuGetProcAddress_v2") : NULL;
    void *function = NULL;
    if (!look_up || look_up(name, &function, version, 0, &(int){0}) != 0 || !function)
        die("the driver has no %s", name);
    return function;
}
#define RUNTIME_FUNCTION(name, version)                                                            \
    ((__typeof__(((struct cuda_driver *)0)->name))runtime_function(#name, version))

static void program_share(void *arg)
{
    struct handles *handles = arg;
    CUcontext context;
    vendor_must((int)RUNTIME_FUNCTION(cuInit, 2000)(0), "start CUDA");
    vendor_must((int)RUNTIME_FUNCTION(cuDevicePrimaryCtxRetain, 7000)(&context, 0), "start CUDA");
    vendor_must((int)RUNTIME_FUNCTION(cuCtxSetCurrent, 4000)(context), "start CUDA");
    __auto_type alloc = RUNTIME_FUNCTION(cuMemAlloc, 3020);
    __auto_type get = RUNTIME_FUNCTION(cuIpcGetMemHandle, 4010);
    for (size_t i = 0; i < handles->count; i++) {
        CUdeviceptr buffer;
        vendor_must((int)alloc(&buffer, BATCH_BLOCK), "allocate");
        vendor_must((int)get(&handles->of[i], buffer), "get a handle");
    }
    if (bench_stats().exports != handles->count)
        die("the preload library has not caught the program's calls");
}

static struct usage observe_preloaded(struct child *program)
{
    if (!has_room_for(BATCH_BLOCK))
        return (struct usage){NAN, NAN};
    size_t size = sizeof(struct handles) + buffer_count() * sizeof(CUipcMemHandle);
    struct handles *handles = allocate(size, 1);
    handles->count = buffer_count();
    child_call(program, program_share, handles, size);
    for (size_t i = 0; i < handles->count; i++) {
        void *ptr;
        must(ipc_handle_open(&ptr, &handles->of[i]));
        must(ipc_handle_close(ptr));
    }
    if (bench_stats().mappings != handles->count || bench_stats().mappings_untracked != 0)
        die("the program's buffers are not all mapped and tracked");
    struct usage usage = observe(program, usage_measure);
    must(ipccache_trim());
    free(handles);
    return usage;
}

static struct child *program_start(void)
{
    if (bench_backend() != IPCCACHE_BACKEND_CUDA)
        return NULL;
    /* ASan wants to be the first library loaded. */
    setenv("ASAN_OPTIONS", "verify_asan_link_order=0:intercept_tls_get_addr=0", 1);
    return child_start_anew((char[]){"LD_PRELOAD=" PRELOAD_PATH});
}

#define MUCH_ROOM "22 GiB free, and that many buffers"

void bench_watch(void)
{
    struct child *owner = child_start();
    struct child *program = program_start();
    struct usage registered = {NAN, NAN};
    struct usage preloaded = {NAN, NAN};
    struct usage idle = {NAN, NAN};
    struct usage small = observe_mapped(owner, BATCH_SMALL, NULL);
    struct usage large = observe_mapped(owner, BATCH_BLOCK, &registered);
    if (!isnan(small.percent))
        idle = observe(owner, usage_without_exports);
    child_stop(owner);
    if (program) {
        preloaded = observe_preloaded(program);
        child_stop(program);
    }
    report("owner's CPU, 10,000 x 2 MiB registered", registered.percent, "only exported",
           large.percent, AT_MOST, 1, UNIT_PERCENT, .note = "needs " MUCH_ROOM);
    report("owner's CPU, 10,000 x 2 MiB preloaded", preloaded.percent, "only exported",
           large.percent, AT_MOST, 1, UNIT_PERCENT, .note = "needs CUDA, " MUCH_ROOM);
    report("owner's CPU, 10,000 x 4 KiB exported", small.percent, "with none", idle.percent,
           AT_MOST, 1, UNIT_PERCENT, .note = FEW_BUFFERS);
    /* An owner looks once a second whether its files are still there. */
    report("wake-ups in 2 s, 10,000 registered", registered.wake_ups, "only exported",
           large.wake_ups, AT_MOST, 3, UNIT_COUNT, .note = "needs " MUCH_ROOM);
    report("wake-ups in 2 s with no export", idle.wake_ups, "with 10,000", small.wake_ups, AT_MOST,
           0, UNIT_COUNT, .note = "the system does not count them");
}
