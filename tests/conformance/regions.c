/* Regions: memory that its owner has registered, and so vouches for. */
#include "held_service.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define POLL_CALL "cuMemGetAddressRange"

enum {
    CUDA_DOUBLE = CAP_CUDA | CAP_DOUBLE,
    SOME_POLLS_MS = 100
};

/* Memory of this process, whose descriptor is from the region. */
struct registered {
    struct shared shared;
    ipccache_region_t *region;
};

static struct registered enrol(struct shared shared)
{
    struct registered it = {shared, NULL};
    expect_ok(ipccache_register(&it.region, shared.ptr, shared.size));
    expect_ok(ipc_handle_export_region(&it.shared.desc, it.region, shared.ptr, shared.size));
    return it;
}

static struct registered enrol_new(enum memory_kind kind)
{
    static unsigned seed = 1000;
    struct shared shared = {memory_alloc(BLOCK, kind), BLOCK, .seed = ++seed, .kind = kind};
    memory_fill_ends(shared.ptr, BLOCK, shared.seed);
    return enrol(shared);
}

static ipccache_status_t export_status(const struct registered *it)
{
    ipccache_desc_t desc;
    return ipc_handle_export_region(&desc, it->region, it->shared.ptr, it->shared.size);
}

static bool same_bytes(const ipccache_desc_t *a, const ipccache_desc_t *b)
{
    return memcmp(a, b, sizeof(*a)) == 0;
}

struct reading {
    ipccache_desc_t desc;
    unsigned seed;
    size_t offset; /* in the seed's pattern */
    ipccache_status_t status;
};

static void do_read(void *arg)
{
    struct reading *reading = arg;
    char bytes[SAMPLE / 2];
    reading->status = ipccache_read(bytes, &reading->desc, 0, sizeof(bytes), IPCCACHE_SYNC);
    if (reading->status == IPCCACHE_SUCCESS)
        expect_pattern(bytes, sizeof(bytes), reading->seed, reading->offset);
}

/* A read works on every kind of memory, and leaves what an acquire would. */
static ipccache_status_t read_at(struct peer *holder, const struct shared *shared, size_t offset)
{
    struct reading reading = {shared->desc, shared->seed, offset, IPCCACHE_SUCCESS};
    peer_call(holder, do_read, &reading);
    return reading.status;
}

static bool free_is_seen(enum memory_kind kind)
{
    return kind != MEMORY_PLAIN && (kind != MEMORY_POOL || !kit_has(CAP_POOL_KIND));
}

/* qemu-user has none. */
static bool has_cross_memory_attach(void)
{
    return syscall(SYS_process_vm_readv, getpid(), NULL, 0UL, NULL, 0UL, 0UL) == 0;
}

static void for_each_kind(void (*check)(struct peer *holder, enum memory_kind kind))
{
    static const struct {
        enum memory_kind kind;
        unsigned needs;
    } kinds[] = {{MEMORY_DEVICE, 0},    {MEMORY_HOST, CAP_GPU},          {MEMORY_PLAIN, 0},
                 {MEMORY_VMM, CAP_VMM}, {MEMORY_VMM_FABRIC, CAP_FABRIC}, {MEMORY_POOL, CAP_POOLS}};
    struct peer *holder = peer_start();
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (!kit_has(kinds[i].needs) ||
            (kinds[i].kind == MEMORY_PLAIN && !has_cross_memory_attach()))
            continue;
        check(holder, kinds[i].kind);
        memory_free_all();
        expect_ok(ipccache_reclaim(PATIENCE_MS));
        eventually(stats().exports == 0 && stats_of(holder).mappings == 0);
    }
}

static void check_ranges(struct peer *holder, enum memory_kind kind)
{
    struct shared whole = {memory_alloc(BLOCK, kind), BLOCK, .seed = 7};
    memory_fill(whole.ptr, 4 * SAMPLE, whole.seed, 0);
    char *start = (char *)whole.ptr + 100;
    ipccache_region_t *region;
    expect_ok(ipccache_register(&region, start, BLOCK - 200));
    uint64_t opens = stats_of(holder).driver_opens;
    for (size_t offset = 0; offset < 3 * SAMPLE; offset += SAMPLE + 1) {
        expect_ok(ipc_handle_export_region(&whole.desc, region, start + offset, SAMPLE));
        expect_range(ipccache_desc_size(&whole.desc), 1, IPCCACHE_DESC_MAX_SIZE);
        expect_ok(read_at(holder, &whole, 100 + offset));
        ipccache_desc_info_t info;
        expect_ok(ipccache_desc_info(&info, sizeof(info), &whole.desc));
        expect_eq(info.size, SAMPLE);
    }
    expect_range(stats_of(holder).driver_opens - opens, 0, 1);
    expect_eq(stats().exports, 1);
    expect_ok(ipccache_deregister(region));
}

TEST(any_range_of_a_region_is_shared_through_one_mapping)
{
    for_each_kind(check_ranges);
}

static void check_revoke(struct peer *holder, enum memory_kind kind)
{
    struct registered old = enrol_new(kind);
    expect_ok(read_at(holder, &old.shared, 0));
    expect_ok(share_revoke(NULL, &old.shared, PATIENCE_MS, NULL));
    expect_eq(stats_of(holder).mappings, 0);
    expect_status(export_status(&old), IPCCACHE_ERR_STALE);
    expect_error("revoked");

    struct registered fresh = enrol(old.shared); /* its export has the old one's slot */
    expect_status(export_status(&old), IPCCACHE_ERR_STALE);
    expect_status(read_at(holder, &old.shared, 0), IPCCACHE_ERR_STALE);
    expect_ok(ipccache_deregister(old.region));
    expect_ok(export_status(&fresh));
    expect_ok(read_at(holder, &fresh.shared, 0));
    expect_ok(ipccache_deregister(fresh.region));
}

TEST(a_revoked_region_stays_stale_and_its_memory_can_be_registered_again)
{
    for_each_kind(check_revoke);
}

static void check_last_deregistration(struct peer *holder, enum memory_kind kind)
{
    struct registered first = enrol_new(kind);
    struct registered second = enrol(first.shared);
    expect(same_bytes(&first.shared.desc, &second.shared.desc));
    expect_ok(ipccache_deregister(first.region));
    expect_ok(export_status(&second));
    expect_ok(read_at(holder, &second.shared, 0));
    uint64_t opens = stats_of(holder).driver_opens;

    peer_stop(holder); /* which a call that waited for it would not survive */
    expect_ok(ipccache_deregister(second.region));
    peer_continue(holder);
    if (free_is_seen(kind)) {
        expect_ok(read_at(holder, &second.shared, 0));
        expect_eq(stats_of(holder).driver_opens, opens);
        share_free(NULL, &second.shared);
    } else {
        expect_status(read_at(holder, &second.shared, 0), IPCCACHE_ERR_STALE);
    }
    eventually(stats().exports == 0 && stats_of(holder).mappings == 0);
}

TEST(after_its_last_deregistration_memory_is_watched_again_or_else_ends)
{
    for_each_kind(check_last_deregistration);
}

static void check_overlap(struct peer *holder, enum memory_kind kind)
{
    struct registered whole = enrol_new(kind);
    struct shared head = whole.shared;
    head.size = SAMPLE;
    struct registered part = enrol(head);
    expect_ok(ipccache_deregister(whole.region));
    expect_ok(export_status(&part));
    expect_ok(read_at(holder, &part.shared, 0));
    expect_ok(ipccache_deregister(part.region));
}

TEST(deregistering_spares_a_region_that_overlaps)
{
    for_each_kind(check_overlap);
}

static void check_direct_export(struct peer *holder, enum memory_kind kind)
{
    struct shared before = share_kind(NULL, BLOCK, kind);
    struct registered regions[] = {enrol(before), enrol_new(kind)};
    struct shared direct[] = {before, regions[1].shared};
    share_again(NULL, &direct[1]);
    bool apart = kind == MEMORY_POOL && kit_has(CAP_POOL_KIND);
    for (size_t i = 0; i < COUNT_OF(regions); i++) {
        expect_eq(same_bytes(&regions[i].shared.desc, &direct[i].desc), !apart);
        expect_ok(read_at(holder, &regions[i].shared, 0));
        expect_ok(read_at(holder, &direct[i], 0));
        if (kind == MEMORY_DEVICE)
            touch_handle(holder, &direct[i]);
        expect_ok(ipccache_deregister(regions[i].region));
        expect_ok(read_at(holder, &direct[i], 0));
    }
    if (apart) /* nobody vouches for the memory any more */
        eventually(stats_of(holder).mappings == 0);
}

TEST(an_ordinary_export_from_before_or_after_outlasts_the_region)
{
    for_each_kind(check_direct_export);
}

static void check_export_in_a_reused_slot(struct peer *holder, enum memory_kind kind)
{
    struct shared direct = share_kind(NULL, BLOCK, kind);
    expect_ok(share_revoke(NULL, &direct, PATIENCE_MS, NULL));
    struct registered it = enrol(direct);
    share_again(NULL, &direct);
    expect_ok(ipccache_deregister(it.region));
    expect_ok(read_at(holder, &direct, 0));
}

TEST(an_ordinary_export_outlasts_a_region_that_followed_a_revoke)
{
    for_each_kind(check_export_in_a_reused_slot);
}

static void check_free_hook(struct peer *holder, enum memory_kind kind)
{
    if (kind == MEMORY_PLAIN) /* no holder can pin it */
        return;
    for (int deregistered = 0; deregistered < 2; deregistered++) {
        struct registered it = enrol_new(kind);
        ipccache_ref_t ref = hold(holder, &it.shared);
        ipccache_status_t status = ipccache_revoke(it.shared.ptr, BLOCK, 0);
        expect(status == IPCCACHE_ERR_BUSY || status == IPCCACHE_ERR_TIMEOUT);
        if (deregistered)
            expect_ok(ipccache_deregister(it.region));
        if (kind != MEMORY_POOL) /* the vendor forbids it while it is in use */
            share_free(NULL, &it.shared);
        eventually(ipccache_reclaim(1) == IPCCACHE_ERR_BUSY);
        let_go(holder, ref);
        expect_ok(ipccache_reclaim(PATIENCE_MS));
        expect_eq(stats_of(holder).mappings, 0);
        if (!deregistered)
            expect_ok(ipccache_deregister(it.region));
    }
}

TEST(a_reclaim_waits_for_a_region_that_was_revoked_without_waiting)
{
    for_each_kind(check_free_hook);
}

TEST(an_allocation_succeeds_after_a_revoke_in_the_free_hook_and_a_reclaim, .needs = CAP_GPU,
     .alone = true)
{
    struct peer *holder = peer_start();
    struct shared warm = share(NULL, BLOCK);
    touch(holder, &warm);
    size_t size = memory_available() / 10 * 6 / BLOCK * BLOCK;
    struct shared buffer = {memory_alloc(size, MEMORY_DEVICE), size, .seed = 9};
    memory_fill_ends(buffer.ptr, size, buffer.seed);
    struct registered it = enrol(buffer);
    touch(holder, &it.shared);

    peer_stop(holder);
    expect_status(ipccache_revoke(buffer.ptr, size, 0), IPCCACHE_ERR_TIMEOUT);
    memory_free(buffer.ptr);
    expect(!memory_try_alloc(size, MEMORY_DEVICE));
    expect_status(ipccache_reclaim(1), IPCCACHE_ERR_TIMEOUT);
    peer_continue(holder);
    expect_ok(ipccache_reclaim(PATIENCE_MS));
    (void)memory_alloc(size, MEMORY_DEVICE);
    expect_ok(ipccache_deregister(it.region));
}

TEST(a_free_that_is_reported_makes_a_region_stale)
{
    struct registered it = enrol_new(kit_has(CAP_HIP) ? MEMORY_DEVICE : MEMORY_HOST);
    share_free(NULL, &it.shared);
    expect_status(export_status(&it), IPCCACHE_ERR_STALE);
    expect_ok(ipccache_deregister(it.region));
}

TEST(registered_pool_memory_is_kept_idle_until_it_is_deregistered, .needs = CAP_POOLS)
{
    struct peer *holder = peer_start();
    struct registered it = enrol_new(MEMORY_POOL);
    for (int i = 0; i < 3; i++)
        touch(holder, &it.shared);
    expect_eq(stats_of(holder).driver_opens, 1);
    expect_eq(stats_of(holder).mappings, 1);
    expect_ok(ipccache_deregister(it.region));
    share_free(NULL, &it.shared);
    eventually(stats_of(holder).mappings == 0);
}

static void check_no_driver_call(struct peer *holder, enum memory_kind kind)
{
    (void)holder; /* whose miss would have the owner call the driver */
    struct registered it = enrol_new(kind);
    long calls = DRIVER(calls)(NULL);
    for (int i = 0; i < 100; i++)
        expect_ok(export_status(&it));
    sleep_ms(SOME_POLLS_MS);
    expect_ok(ipccache_reclaim(0));
    expect_eq(DRIVER(calls)(NULL), calls);
    expect_ok(ipccache_deregister(it.region));
}

TEST(the_driver_is_not_asked_about_registered_memory, .needs = CAP_DOUBLE)
{
    for_each_kind(check_no_driver_call);
}

static struct shared map_chunks(size_t count)
{
    struct shared run = {.size = count * VMM_CHUNK, .seed = 5, .kind = MEMORY_VMM};
    expect_zero(kit->vmm_reserve(&run.ptr, run.size));
    for (size_t at = 0; at < run.size; at += VMM_CHUNK) {
        expect_zero(kit->vmm_map((char *)run.ptr + at, VMM_CHUNK, MEMORY_VMM));
        memory_fill((char *)run.ptr + at, SAMPLE, run.seed, at);
    }
    return run;
}

static void unmap_chunks(const struct shared *run, size_t count)
{
    expect_ok(share_revoke(NULL, run, PATIENCE_MS, NULL));
    for (size_t i = 0; i < count; i++)
        expect_zero(kit->vmm_unmap((char *)run->ptr + i * VMM_CHUNK, VMM_CHUNK));
    expect_zero(kit->vmm_unreserve(run->ptr, run->size));
}

TEST(a_region_of_many_chunks_shares_a_range_in_any_of_them, .needs = CAP_VMM)
{
    struct peer *holder = peer_start();
    struct shared run = map_chunks(5);
    struct registered it = enrol(run);
    for (size_t at = 0; at < run.size; at += VMM_CHUNK) {
        expect_ok(ipc_handle_export_region(&run.desc, it.region, (char *)run.ptr + at, SAMPLE));
        expect_ok(read_at(holder, &run, at));
    }
    expect_ok(ipccache_revoke((char *)run.ptr + VMM_CHUNK, 1, PATIENCE_MS));
    expect_status(export_status(&it), IPCCACHE_ERR_STALE);
    expect_ok(ipccache_deregister(it.region));
    unmap_chunks(&run, 5);
}

TEST(of_an_export_that_overlaps_a_region_only_the_other_chunks_are_polled, .needs = CUDA_DOUBLE)
{
    struct shared run = map_chunks(3);
    struct shared head = run;
    head.size = 2 * VMM_CHUNK;
    struct registered it = enrol(head);
    char *second = (char *)run.ptr + VMM_CHUNK;
    ipccache_desc_t desc;
    expect_ok(ipc_handle_export(&desc, second, SAMPLE));
    long polls = DRIVER(calls)(POLL_CALL);
    sleep_ms(SOME_POLLS_MS);
    expect_ok(ipccache_reclaim(0));
    expect_eq(DRIVER(calls)(POLL_CALL), polls);

    expect_ok(ipc_handle_export(&desc, second, 2 * VMM_CHUNK));
    expect_eq(stats().exports, 3);
    expect_zero(kit->vmm_unmap(second + VMM_CHUNK, VMM_CHUNK));
    eventually(stats().exports == 2);
    expect_ok(export_status(&it));
    expect_ok(ipccache_deregister(it.region));
    unmap_chunks(&run, 2);
}

static atomic_bool returned;

static void revoke_without_waiting(void *arg)
{
    const struct registered *it = arg;
    (void)ipccache_revoke(it->shared.ptr, it->shared.size, 0);
    returned = true;
}

static void deregister(void *arg)
{
    const struct registered *it = arg;
    expect_ok(ipccache_deregister(it->region));
    returned = true;
}

static void try_to_acquire(void *shared)
{
    (void)acquire_status(NULL, shared);
}

/* The library gives such a call a second, so only a quicker return is wrong. */
static void expect_wait_for_answer(struct registered *it, const char *call, thread_fn *end)
{
    struct peer *holder = peer_start(.env = {"IPCCACHE_TIMEOUT=inf"});
    DRIVER(hold)(call, true);
    peer_begin(holder, try_to_acquire, &it->shared);
    eventually(DRIVER(count)(DOUBLE_WAITING_CALLS) == 1);
    uint64_t start = now_ms();
    pthread_t thread = thread_start(end, it);
    eventually(stats().exports == 0);
    sleep_ms(SOME_POLLS_MS);
    expect(!returned || now_ms() - start >= 900);
    DRIVER(hold)(call, false);
    thread_join(thread);
    peer_finish(holder);
}

TEST(a_revoke_that_waits_for_no_holder_outlasts_the_librarys_own_driver_call, .needs = CUDA_DOUBLE)
{
    struct registered it = enrol_new(MEMORY_VMM);
    expect_wait_for_answer(&it, SERVICE_CALL, revoke_without_waiting);
    expect_ok(ipccache_deregister(it.region));
}

TEST(deregistering_pool_memory_outlasts_the_librarys_own_driver_call, .needs = CUDA_DOUBLE)
{
    struct registered it = enrol_new(MEMORY_POOL);
    expect_wait_for_answer(&it, "cuMemPoolExportToShareableHandle", deregister);
}

static void expect_refusal(const ipccache_region_t *region, const void *ptr, size_t size,
                           const char *cause)
{
    static const ipccache_desc_t untouched = {{1, 2, 3}};
    ipccache_desc_t desc = untouched;
    expect_status(ipc_handle_export_region(&desc, region, ptr, size), IPCCACHE_ERR_INVALID);
    expect_error("ipc_handle_export_region");
    expect_error(cause);
    expect(same_bytes(&desc, &untouched));
}

TEST(a_range_that_is_not_inside_its_region_is_refused, .needs = CAP_HOST)
{
    char *start = (char *)memory_alloc(BLOCK, MEMORY_HOST) + SAMPLE;
    ipccache_region_t *region;
    ipccache_desc_t desc;
    expect_ok(ipccache_register(&region, start, SAMPLE));
    expect_ok(ipc_handle_export_region(&desc, region, start + SAMPLE - 1, 1));
    expect_refusal(region, start - 1, 2, "not inside the region");
    expect_refusal(region, start + 1, SAMPLE, "not inside the region");
    expect_refusal(region, start + SAMPLE, 1, "not inside the region");
    expect_refusal(region, start + 1, SIZE_MAX, "address space");
    expect_refusal(region, start, 0, "size is 0");
    expect_refusal(region, NULL, 1, "ptr is NULL");
    expect_status(ipc_handle_export_region(NULL, region, start, 1), IPCCACHE_ERR_INVALID);
    expect_error("desc is NULL");
    expect_ok(ipccache_deregister(region));
}

TEST(what_cannot_be_exported_cannot_be_registered)
{
    char *ptr = memory_alloc(BLOCK, MEMORY_DEVICE);
    ipccache_region_t *region = NULL;
    expect_status(ipccache_register(NULL, ptr, 1), IPCCACHE_ERR_INVALID);
    expect_error("region is NULL");
    expect_status(ipccache_register(&region, NULL, 1), IPCCACHE_ERR_INVALID);
    expect_error("ptr is NULL");
    expect_status(ipccache_register(&region, ptr, 0), IPCCACHE_ERR_INVALID);
    expect_error("size is 0");
    expect_status(ipccache_register(&region, ptr + 1, BLOCK), IPCCACHE_ERR_INVALID);
    expect_error("past the end of the allocation");
    if (kit_has(CAP_PRIVATE_VMM))
        expect_status(ipccache_register(&region, memory_alloc(VMM_CHUNK, MEMORY_VMM_PRIVATE), 1),
                      IPCCACHE_ERR_UNSUPPORTED);
    expect(!region);
    expect_eq(stats().exports, 0);
}

static void expect_no_region(ipccache_region_t *region, const void *ptr, const char *cause)
{
    expect_refusal(region, ptr, 1, cause);
    expect_status(ipccache_deregister(region), IPCCACHE_ERR_INVALID);
    expect_error(cause);
}

TEST(a_region_that_was_deregistered_or_made_up_is_refused, .needs = CAP_HOST)
{
    struct registered old = enrol_new(MEMORY_PLAIN);
    void *ptr = old.shared.ptr;
    expect_ok(ipccache_deregister(old.region));
    expect_no_region(NULL, ptr, "region is NULL");
    expect_no_region(old.region, ptr, "has been deregistered");
    struct registered successor = enrol(old.shared);
    expect_no_region(old.region, ptr, "has been deregistered");
    expect_no_region((ipccache_region_t *)&old, ptr, "not a region");
    expect_ok(export_status(&successor));
    expect_ok(ipccache_deregister(successor.region));
}

TEST(a_forked_child_has_none_of_its_parents_regions, .needs = CAP_HOST)
{
    struct registered parents = enrol_new(MEMORY_PLAIN);
    eventually(library_is_at_rest()); /* a sanitizer's allocator must not be locked at the fork */
    pid_t child = fork();
    expect(child >= 0);
    if (child == 0) {
        expect_no_region(parents.region, parents.shared.ptr, "fork");
        struct registered own = enrol(parents.shared);
        expect(!same_bytes(&own.shared.desc, &parents.shared.desc));
        expect_no_region(parents.region, parents.shared.ptr, "fork");
        expect_ok(ipccache_deregister(own.region));
        exit(0);
    }
    int status = -1;
    eventually(waitpid(child, &status, WNOHANG) == child);
    expect_zero(status);
    expect_ok(read_at(peer_start(), &parents.shared, 0));
    expect_ok(ipccache_deregister(parents.region));
}

TEST(a_thousand_regions_each_describe_their_own_range, .needs = CAP_HOST)
{
    static ipccache_region_t *regions[1000];
    char *ptr = memory_alloc(BLOCK, MEMORY_HOST);
    for (size_t i = 0; i < COUNT_OF(regions); i++)
        expect_ok(ipccache_register(&regions[i], ptr + i, 1));
    for (size_t i = 0; i < COUNT_OF(regions); i++) {
        ipccache_desc_t descs[2];
        expect_ok(ipc_handle_export_region(&descs[0], regions[i], ptr + i, 1));
        expect_ok(ipc_handle_export(&descs[1], ptr + i, 1));
        expect(same_bytes(&descs[0], &descs[1]));
        expect_ok(ipccache_deregister(regions[i]));
    }
}

static void register_and_revoke(void *arg)
{
    const struct shared *shared = arg;
    for (unsigned long round = test_rounds(300, 100000); round > 0; round--) {
        char *ptr = (char *)shared->ptr + round % 2;
        ipccache_region_t *region;
        ipccache_desc_t desc;
        ipccache_ref_t ref;
        expect_ok(ipccache_register(&region, ptr, SAMPLE));
        if (round % 16 == 0)
            expect_ok(ipccache_revoke(ptr, 1, PATIENCE_MS));
        ipccache_status_t status = ipc_handle_export_region(&desc, region, ptr, 1);
        expect(round % 16 != 0 || status == IPCCACHE_ERR_STALE);
        if (status == IPCCACHE_SUCCESS)
            status = ipc_handle_acquire(&ref, &desc, 0);
        if (status == IPCCACHE_SUCCESS)
            expect(ref.ptr == ptr && ipc_handle_release(&ref) == IPCCACHE_SUCCESS);
        else
            expect_status(status, IPCCACHE_ERR_STALE);
        expect_ok(ipccache_deregister(region));
    }
}

TEST(threads_register_export_and_revoke_one_allocation_at_once)
{
    struct shared buffer = {.ptr = memory_alloc(BLOCK, MEMORY_DEVICE)};
    threads_run(4, register_and_revoke, &buffer);
    memory_free(buffer.ptr);
    eventually(stats().exports == 0); /* no registration is left to keep it from being watched */
}
