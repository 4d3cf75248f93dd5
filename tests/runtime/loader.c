/* Calls beside, and under, the dynamic loader's locks. */
#include "child.h"

#include <link.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

static void (*in_plugin)(void);

void plugin_hook(void);
void plugin_hook(void)
{
    in_plugin();
}

static void *load_plugin(void (*hook)(void))
{
    in_plugin = hook;
    void *plugin = dlopen(PLUGIN_PATH, RTLD_NOW);
    expect(plugin);
    return plugin;
}

/* ---- Constructors and destructors ---- */

static void (*work)(void);
static atomic_int worker_id, wanted, finished;

/* It spins, so that it sleeps only in the library. */
static void run_worker(void *rounds)
{
    for (int round = 1; round <= *(const int *)rounds; round++) {
        worker_id = gettid();
        while (wanted < round)
            sched_yield();
        work();
        finished = round;
    }
}

static pthread_t start_worker(void (*function)(void), const int *rounds)
{
    work = function;
    pthread_t thread = thread_start(run_worker, (void *)rounds);
    eventually(worker_id != 0);
    return thread;
}

static void await_worker(void)
{
    wanted++;
    eventually(finished == wanted);
    use_the_library();
}

TEST(a_constructor_or_destructor_may_wait_for_a_thread_that_shares_host_memory, .needs = CAP_HOST)
{
    static const int rounds = 2;
    pthread_t worker = start_worker(use_the_library, &rounds);
    expect_zero(dlclose(load_plugin(await_worker)));
    thread_join(worker);
}

static bool worker_sleeps(void)
{
    const char *stat = scratch_read(path_of("/proc/self/task/%d/stat", worker_id).text);
    return strstr(stat, ") S ") != NULL;
}

/* The worker comes to wait for the loader's lock, and must hold none that the same call needs. */
static void overtake_worker(void)
{
    wanted++;
    eventually(finished == wanted || worker_sleeps());
    work();
}

static void do_nothing(void)
{
}

static void race_with_a_constructor(void (*function)(void))
{
    static const int rounds = 1;
    pthread_t worker = start_worker(function, &rounds);
    void *plugin = load_plugin(overtake_worker);
    thread_join(worker);
    in_plugin = do_nothing;
    expect_zero(dlclose(plugin));
}

static void *device;

static void query_device(void)
{
    ipccache_memory_info_t info;
    expect_ok(ipccache_query(&info, sizeof(info), device, BLOCK));
    expect_eq(info.kind, IPCCACHE_KIND_DEVICE);
}

TEST(a_constructor_may_call_while_another_thread_binds_the_vendor, .needs = CAP_GPU)
{
    device = memory_alloc(BLOCK, MEMORY_DEVICE);
    race_with_a_constructor(query_device);
}

static void export_device(void)
{
    ipccache_desc_t desc;
    expect_ok(ipc_handle_export(&desc, device, BLOCK));
}

/* The service thread is started first, since a worker that waits for that would also sleep. */
TEST(a_constructor_may_export_while_another_threads_export_binds_the_vendor, .needs = CAP_GPU)
{
    struct shared host = share_kind(peer_start(), BLOCK, MEMORY_HOST);
    expect_ok(acquire_status(NULL, &host));
    device = memory_alloc(BLOCK, MEMORY_DEVICE);
    race_with_a_constructor(export_device);
    expect_eq(stats().exports, 1);
}

static void copy_short(void)
{
    char bytes[8];
    expect_ok(ipccache_copy(bytes, device, sizeof(bytes), IPCCACHE_SYNC));
}

TEST(a_constructor_may_call_while_another_thread_loads_gdrcopy, .needs = CAP_CUDA | CAP_DOUBLE)
{
    expect(dlopen(GDR_DOUBLE_PATH, RTLD_NOW));
    device = memory_alloc(BLOCK, MEMORY_DEVICE);
    query_device();
    race_with_a_constructor(copy_short);
    expect_eq(stats().copies_gdr, 2);
}

static void fork_and_use(void)
{
    in_child(use_the_library);
}

TEST(a_constructor_or_destructor_may_fork, .needs = CAP_HOST)
{
    expect_zero(dlclose(load_plugin(fork_and_use)));
}

/* ---- The lock of the loader's list, which a child inherits as it was ---- */

static atomic_bool listing;

static int stay_in_list(struct dl_phdr_info *info, size_t size, void *unused)
{
    (void)info, (void)size, (void)unused;
    listing = true;
    eventually(!listing);
    return 1;
}

static void hold_list(void *unused)
{
    (void)dl_iterate_phdr(stay_in_list, unused);
}

TEST(a_child_forked_while_another_thread_lists_the_libraries_can_use_this_one, .needs = CAP_HOST)
{
    pthread_t thread = thread_start_bare(hold_list, NULL);
    eventually(listing);
    in_child(use_the_library);
    listing = false;
    thread_join(thread);
}

static void start_cuda_and_query(void)
{
    use_the_library();
    void *cuda = dlopen(CUDA_DOUBLE_PATH, RTLD_NOW);
    expect(cuda);
    use_the_library();
    void *context;
    expect_zero(((int (*)(unsigned))dlsym(cuda, "cuInit"))(0));
    expect_zero(((int (*)(void **, int))dlsym(cuda, "cuDevicePrimaryCtxRetain"))(&context, 0));
    expect_zero(((int (*)(void *))dlsym(cuda, "cuCtxSetCurrent"))(context));
    expect_zero(((int (*)(void **, size_t))dlsym(cuda, "cuMemAlloc_v2"))(&device, BLOCK));
    query_device();
}

static void start_cuda_in_children(void *unused)
{
    (void)unused;
    use_the_library();
    in_child(start_cuda_and_query);
    expect(dlopen(CUDA_DOUBLE_PATH, RTLD_NOW));
    in_child(start_cuda_and_query);
    start_cuda_and_query();
}

TEST(a_vendor_that_is_loaded_or_started_late_is_found_also_in_a_child,
     .needs = CAP_CUDA | CAP_DOUBLE)
{
    struct peer *peer = peer_start(.no_vendor = true);
    peer_run(peer, start_cuda_in_children);
    peer_kill(peer);
}

/* ---- Finding the vendor from several threads ---- */

static void query_in_turn(void *next)
{
    usleep(20 * atomic_fetch_add((atomic_uint *)next, 1)); /* to meet each step of the first call */
    query_device();
}

static void query_from_many_threads(void *unused)
{
    (void)unused;
    atomic_uint next = 0;
    device = memory_alloc(BLOCK, MEMORY_DEVICE);
    threads_run(16, query_in_turn, &next);
}

TEST(threads_that_make_their_first_calls_together_all_find_the_vendor, .needs = CAP_GPU)
{
    for (int round = 0; round < 10; round++) {
        struct peer *peer = peer_start();
        peer_run(peer, query_from_many_threads);
        peer_kill(peer);
    }
}
