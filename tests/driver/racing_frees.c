/* racing_frees SECONDS [LIBCUDA]
 *
 * Polls for frees with no pause, beside threads that export and free cudaMalloc memory and VMM
 * chunks. Run it with MALLOC_PERTURB_ set, so that the driver crashes if it reads what it has
 * freed. With LIBCUDA, the double, such a read is a violation instead. */
#include "base/clock.h"
#include "control.h"
#include "export/monitor/monitor.h"
#include "owner.h"
#include "unit/scratch.h"

#include <dlfcn.h>

enum {
    SKIPPED = 77,
    THREADS = 4,
    CHUNK = 2 << 20,
    /* In one round of so many, a thread waits until polling has seen its free. */
    ROUNDS_PER_WAIT = 16,
};

struct worker {
    pthread_t thread;
    bool vmm;
    size_t size;
    unsigned long frees, seen;
};

static cu_context context;
static uint64_t deadline;

#define MUST(call) must((int)(call), #call)
static void must(int result, const char *call)
{
    if (result == 0)
        return;
    fprintf(stderr, "%s gave %d; the library last said: %s\n", call, result, ipccache_last_error());
    _Exit(EXIT_FAILURE);
}

/* A process's own descriptor goes stale only by polling here, and asking makes no driver call. */
static void wait_until_stale(const ipccache_desc_t *desc)
{
    uint64_t patience = clock_after(30 * CLOCK_SECOND);
    ipccache_ref_t ref;
    ipccache_status_t status;
    while ((status = ipc_handle_acquire(&ref, desc, 0)) == IPCCACHE_SUCCESS) {
        MUST(ipc_handle_release(&ref));
        MUST(!clock_pause(patience));
    }
    MUST(status != IPCCACHE_ERR_STALE);
}

static void *worker_run(void *arg)
{
    struct worker *worker = arg;
    cu_ptr ptr = NULL;
    MUST(cu.cuCtxSetCurrent(context));
    if (worker->vmm)
        MUST(cu.cuMemAddressReserve(&ptr, worker->size, 0, NULL, 0));
    while (worker->frees < ROUNDS_PER_WAIT || clock_now() < deadline) {
        for (size_t at = 0; worker->vmm && at < worker->size; at += CHUNK) {
            cu_allocation chunk = NULL;
            MUST(driver_create_chunk(&chunk, CHUNK, CU_HANDLE_FD));
            MUST(driver_map_chunk(ptr + at, CHUNK, chunk));
        }
        if (!worker->vmm)
            MUST(cu.cuMemAlloc(&ptr, worker->size));
        ipccache_desc_t desc;
        MUST(ipc_handle_export(&desc, ptr, worker->size));
        MUST(worker->vmm ? cu.cuMemUnmap(ptr, worker->size) : cu.cuMemFree(ptr));
        if (++worker->frees % ROUNDS_PER_WAIT == 0) {
            wait_until_stale(&desc);
            worker->seen++;
        }
    }
    if (worker->vmm)
        MUST(cu.cuMemAddressFree(ptr, worker->size));
    return NULL;
}

static int race(const char *double_path, uint64_t duration)
{
    void *driver = driver_start(double_path ? double_path : "libcuda.so.1");
    if (!driver)
        return double_path ? EXIT_FAILURE : SKIPPED;
    __typeof__(&double_violations_everywhere) violations =
        DOUBLE_FIND(driver, double_violations_everywhere);
    if (violations && !double_path) {
        printf("the library path leads to the double, not to a GPU\n");
        return SKIPPED;
    }
    MUST(cu.cuCtxGetCurrent(&context));
    monitor_poll_without_pause = true;
    deadline = clock_after(duration);
    struct worker workers[THREADS] = {{.vmm = true, .size = CHUNK},
                                      {.vmm = true, .size = 3 * (size_t)CHUNK},
                                      {.size = CHUNK},
                                      {.size = CHUNK}};
    for (int i = 0; i < THREADS; i++)
        MUST(pthread_create(&workers[i].thread, NULL, worker_run, &workers[i]));
    for (int i = 0; i < THREADS; i++) {
        MUST(pthread_join(workers[i].thread, NULL));
        printf("%s of %zu MiB: %lu times, and %lu of them were waited for\n",
               workers[i].vmm ? "cuMemUnmap" : "cuMemFree", workers[i].size >> 20, workers[i].frees,
               workers[i].seen);
    }
    MUST(ipccache_reclaim(-1));
    return violations && violations() != 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

static void remove_scratch(void)
{
    (void)scratch_remove(NULL);
}

int main(int argc, char **argv)
{
    double seconds = argc == 2 || argc == 3 ? strtod(argv[1], NULL) : 0;
    if (seconds <= 0) {
        fprintf(stderr, "usage: racing_frees SECONDS [LIBCUDA]\n");
        return EXIT_FAILURE;
    }
    if (scratch_make(NULL) != 0 || atexit(remove_scratch) != 0 ||
        setenv("DOUBLE_DIR", scratch_dir, 1) != 0) {
        perror(scratch_dir);
        return EXIT_FAILURE;
    }
    if (argc == 3)
        unsetenv("CUDA_VISIBLE_DEVICES");
    return race(argv[2], (uint64_t)(seconds * (double)CLOCK_SECOND));
}
