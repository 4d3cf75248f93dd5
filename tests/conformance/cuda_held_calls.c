/* A call that hangs in the CUDA driver holds up its own thread, and no other process. */
#include "harness/gate.h"
#include "harness/test.h"
#include "held_service.h"

#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    NEEDS = CAP_CUDA | CAP_DOUBLE | CAP_POOLS | CAP_VMM
};

static const enum memory_kind kinds[] = {MEMORY_DEVICE, MEMORY_VMM, MEMORY_HOST};

/* The other processes' dealings with this one, set up before a call is held. */
struct neighbours {
    struct peer *newcomer; /* has not connected yet */
    struct peer *owner;
    struct peer *mortal; /* owns a pool that is imported here */
    struct shared mine[COUNT_OF(kinds)];
    struct shared my_pooled;
    struct shared theirs[COUNT_OF(kinds)]; /* the owner's, idle here */
};

static struct neighbours meet_neighbours(void)
{
    struct neighbours all = {.newcomer = peer_start(), .owner = peer_start()};
    all.mortal = peer_start();
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        all.mine[i] = share_kind(NULL, BLOCK, kinds[i]);
        all.theirs[i] = share_kind(all.owner, BLOCK, kinds[i]);
        touch(NULL, &all.theirs[i]);
    }
    all.my_pooled = share_kind(NULL, BLOCK, MEMORY_POOL);
    struct shared pooled = share_kind(all.mortal, BLOCK, MEMORY_POOL);
    touch(NULL, &pooled);
    return all;
}

static void expect_service(const struct neighbours *all)
{
    peer_kill(all->mortal);
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        touch(all->newcomer, &all->mine[i]);
        expect_ok(share_revoke(NULL, &all->mine[i], PATIENCE_MS, NULL));
        expect_ok(share_revoke(all->owner, &all->theirs[i], PATIENCE_MS, NULL));
    }
    expect_text(ps_output(), path_of("%d", (int)getpid()).text);
}

/* `step` must not wait for the device before that call, since such a wait is counted too. */
static pthread_t start_held(const char *call, thread_fn *step, void *arg)
{
    DRIVER(hold)(call, true);
    pthread_t thread = thread_start(step, arg);
    eventually(DRIVER(count)(DOUBLE_WAITING_CALLS) == 1);
    return thread;
}

static void end_held(const char *call, pthread_t thread)
{
    expect(DRIVER(count)(DOUBLE_WAITING_CALLS) >= 1);
    DRIVER(hold)(call, false);
    thread_join(thread);
}

static void export_block(void *ptr)
{
    ipccache_desc_t desc;
    expect_ok(ipc_handle_export(&desc, ptr, BLOCK));
}

static void expect_service_beside(const struct neighbours *all, const char *call, thread_fn *step,
                                  void *arg)
{
    pthread_t thread = start_held(call, step, arg);
    expect_service(all);
    if (step != export_block) /* exports from pools take turns */
        touch(all->newcomer, &all->my_pooled);
    end_held(call, thread);
    eventually(ipccache_trim() == IPCCACHE_SUCCESS && DRIVER(count)(DOUBLE_IMPORTS) == 0);
}

static void expect_service_beside_a_use(const char *call, thread_fn *use)
{
    struct neighbours all = meet_neighbours();
    struct shared pooled = share_kind(all.owner, BLOCK, MEMORY_POOL);
    expect_service_beside(&all, call, use, &pooled);
}

TEST(others_are_served_while_a_pool_is_being_imported, .needs = NEEDS)
{
    expect_service_beside_a_use("cuMemPoolImportFromShareableHandle", touch_here);
}

TEST(others_are_served_while_a_pool_pointer_is_being_imported, .needs = NEEDS)
{
    expect_service_beside_a_use("cuMemPoolImportPointer", touch_here);
}

static void release(void *ref)
{
    expect_ok(ipc_handle_release(ref));
}

TEST(others_are_served_while_a_pool_pointer_is_being_freed, .needs = NEEDS)
{
    struct neighbours all = meet_neighbours();
    struct shared pooled = share_kind(all.owner, BLOCK, MEMORY_POOL);
    ipccache_ref_t ref = hold(NULL, &pooled);
    expect_service_beside(&all, "cuMemFreeAsync", release, &ref);
}

static void touch_on_the_peer_device(void *arg)
{
    const struct shared *buffer = arg;
    ipccache_ref_t ref;
    expect_ok(ipc_handle_acquire(&ref, &buffer->desc, 1));
    let_go(NULL, ref);
}

TEST(others_are_served_while_a_pool_is_being_made_accessible, .needs = NEEDS | CAP_TWO_DEVICES)
{
    expect_service_beside_a_use("cuMemPoolSetAccess", touch_on_the_peer_device);
}

/* A pool's first export is the one that a thread of the program makes. */
TEST(others_are_served_while_a_pool_is_being_exported, .needs = NEEDS)
{
    struct neighbours all = meet_neighbours();
    expect_zero(kit->pool_destroy());
    expect_service_beside(&all, "cuMemPoolExportToShareableHandle", export_block,
                          memory_alloc(BLOCK, MEMORY_POOL));
}

TEST(others_are_served_while_a_pool_pointer_is_being_exported, .needs = NEEDS)
{
    struct neighbours all = meet_neighbours();
    expect_service_beside(&all, "cuMemPoolExportPointer", export_block,
                          memory_alloc(BLOCK, MEMORY_POOL));
}

TEST(others_are_served_while_a_dead_owners_pool_is_being_destroyed, .needs = NEEDS)
{
    struct neighbours all = meet_neighbours();
    struct peer *first_to_die = peer_start();
    struct shared pooled = share_kind(first_to_die, BLOCK, MEMORY_POOL);
    touch(NULL, &pooled);
    DRIVER(hold)("cuMemPoolDestroy", true);
    peer_kill(first_to_die);
    eventually(DRIVER(count)(DOUBLE_WAITING_CALLS) == 1);
    expect_service(&all);
    DRIVER(hold)("cuMemPoolDestroy", false);
    eventually(DRIVER(count)(DOUBLE_IMPORTS) == 0);
}

TEST(a_pool_whose_owner_dies_during_another_import_goes_after_it, .needs = NEEDS)
{
    struct neighbours all = meet_neighbours();
    struct shared pooled = share_kind(all.owner, BLOCK, MEMORY_POOL);
    pthread_t thread = start_held("cuMemPoolImportPointer", touch_here, &pooled);
    expect_service(&all);
    end_held("cuMemPoolImportPointer", thread);
    eventually(DRIVER(count)(DOUBLE_IMPORTS) == 1);
}

/* One thread closes pool pointers, VMM ranges and host memory. */
TEST(a_pool_pointer_that_waits_behind_an_import_holds_up_no_other_close, .needs = NEEDS)
{
    struct neighbours all = meet_neighbours();
    struct shared released = share_kind(all.owner, BLOCK, MEMORY_POOL);
    struct shared wanted = share_kind(all.owner, BLOCK, MEMORY_POOL);
    ipccache_ref_t ref = hold(NULL, &released);
    pthread_t thread = start_held("cuMemPoolImportPointer", touch_here, &wanted);
    expect_ok(ipc_handle_release_async(&ref, NULL));
    eventually(stats().releases_pending == 0);
    expect_service(&all);
    expect(share_revoke(all.owner, &released, 0, NULL) != IPCCACHE_SUCCESS);
    end_held("cuMemPoolImportPointer", thread);
    expect_ok(share_revoke(all.owner, &released, PATIENCE_MS, NULL));
}

/* Once a pool's import has gone wrong, these two calls hang in any thread. */
TEST(the_closing_thread_neither_waits_for_a_stream_nor_destroys_a_pool, .needs = NEEDS)
{
    struct neighbours all = meet_neighbours();
    struct peer *first_to_die = peer_start();
    struct shared pooled = share_kind(first_to_die, BLOCK, MEMORY_POOL);
    ipccache_ref_t ref = hold(NULL, &pooled);
    peer_kill(first_to_die);
    eventually(acquire_status(NULL, &pooled) != IPCCACHE_SUCCESS);
    DRIVER(hold)("cuStreamSynchronize", true);
    DRIVER(hold)("cuMemPoolDestroy", true);
    expect_ok(ipc_handle_release_async(&ref, NULL));
    eventually(stats().mappings == COUNT_OF(kinds));
    expect_service(&all);
    DRIVER(hold)("cuStreamSynchronize", false);
    DRIVER(hold)("cuMemPoolDestroy", false);
    eventually(DRIVER(count)(DOUBLE_IMPORTS) == 0);
}

static void fork_and_wait(void *started)
{
    *(atomic_bool *)started = true;
    pid_t child = fork();
    if (child == 0)
        _exit(0);
    expect_eq(waitpid(child, NULL, 0), child);
}

TEST(a_fork_that_waits_for_a_pools_import_holds_up_no_other_process, .needs = NEEDS)
{
    struct neighbours all = meet_neighbours();
    struct shared pooled = share_kind(all.owner, BLOCK, MEMORY_POOL);
    pthread_t thread = start_held("cuMemPoolImportFromShareableHandle", touch_here, &pooled);
    atomic_bool started = false;
    pthread_t forker = thread_start_bare(fork_and_wait, &started);
    eventually(atomic_load(&started));
    expect_service(&all);
    end_held("cuMemPoolImportFromShareableHandle", thread);
    thread_join(forker);
}

static atomic_bool enough;

static void progress_until_enough(void *unused)
{
    (void)unused;
    while (!enough)
        expect_ok(ipccache_progress());
}

/* Whichever thread queries the event hangs, so the service thread is kept away until the
 * program's has got there. */
TEST(others_are_served_while_the_program_queries_an_event, .needs = NEEDS | CAP_GATE)
{
    struct neighbours all = meet_neighbours();
    struct shared buffer = share(all.owner, BLOCK);
    ipccache_ref_t ref = hold(NULL, &buffer);
    struct peer *asker = service_hold();
    expect_ok(ipc_handle_release_async(&ref, NULL));
    DRIVER(hold)("cuEventQuery", true);
    pthread_t thread = thread_start(progress_until_enough, NULL);
    eventually(DRIVER(count)(DOUBLE_WAITING_CALLS) == 2);
    service_resume(asker);
    expect_service(&all);
    enough = true;
    end_held("cuEventQuery", thread);
}

static void copy_a_byte(void *device)
{
    expect_ok(ipccache_copy(device, "", 1, IPCCACHE_SYNC));
}

/* A pin may keep what is being closed, so closes do wait for GDRCopy. */
TEST(holders_are_served_while_gdrcopy_pins_memory, .needs = NEEDS)
{
    void *gdr = dlopen(GDR_DOUBLE_PATH, RTLD_NOW);
    expect(gdr);
    struct peer *holder = peer_start();
    struct shared mine = share_kind(NULL, BLOCK, MEMORY_VMM);
    copy_a_byte(memory_alloc(BLOCK, MEMORY_DEVICE)); /* whose pin is swept for two seconds */
    DOUBLE_FIND(gdr, double_hold)("gdr_pin_buffer", true);
    pthread_t thread = thread_start(copy_a_byte, memory_alloc(BLOCK, MEMORY_DEVICE));
    eventually(DOUBLE_FIND(gdr, double_count)(DOUBLE_WAITING_CALLS) == 1);
    /* Ten rounds of polling take longer than the pause between two sweeps. */
    long queries = DRIVER(calls)("cuPointerGetAttribute");
    eventually(DRIVER(calls)("cuPointerGetAttribute") > queries + 10);
    touch(holder, &mine);
    DOUBLE_FIND(gdr, double_hold)("gdr_pin_buffer", false);
    thread_join(thread);
}
