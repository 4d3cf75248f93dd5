/* Foreign handles: made by other code, named by the caller, and tracked once they are announced. */
#include "harness/filter.h"
#include "harness/parcel.h"
#include "harness/test.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    RAW = CAP_GPU | CAP_RAW_IPC | CAP_UNTRACKED,
    CUDA_POOLS = CAP_POOLS | CAP_POOL_KIND
};

struct offer {
    struct shared memory;
    struct parcel parcel;
    bool announced;
};

static void do_offer(void *arg)
{
    struct offer *offer = arg;
    struct shared *memory = &offer->memory;
    memory->ptr = memory_alloc(memory->size, memory->kind);
    memory_fill_ends(memory->ptr, memory->size, memory->seed);
    offer->parcel = parcel_make(memory->ptr, memory->size, memory->kind, memory->seed);
    if (offer->announced)
        expect_ok(parcel_announce(&offer->parcel, memory->ptr));
}

static struct offer offer_sized(struct peer *owner, enum memory_kind kind, bool announced,
                                size_t size)
{
    static unsigned seeds;
    struct offer offer = {{.size = size, .kind = kind, .seed = ++seeds}, .announced = announced};
    if (owner)
        peer_call(owner, do_offer, &offer);
    else
        do_offer(&offer);
    return offer;
}

#define announced(owner, kind) offer_sized(owner, kind, true, BLOCK)
#define unannounced(owner, kind) offer_sized(owner, kind, false, BLOCK)

static void do_close_fd(void *arg)
{
    parcel_close(&((struct offer *)arg)->parcel);
}

static void withdraw(struct peer *owner, struct offer offer)
{
    peer_call(owner, do_close_fd, &offer);
    share_free(owner, &offer.memory);
}

static ipccache_ref_t take(const struct offer *offer)
{
    ipccache_ref_t ref;
    expect_ok(parcel_acquire(&ref, &offer->parcel, IPCCACHE_CURRENT_DEVICE));
    expect_eq(ref.size, offer->memory.size);
    expect_contents(ref.ptr, &offer->memory);
    return ref;
}

static void visit(const struct offer *offer)
{
    let_go(NULL, take(offer));
}

static ipccache_status_t status_of(ipccache_foreign_t foreign)
{
    ipccache_ref_t ref = {0};
    ipccache_status_t status = ipc_handle_acquire_foreign(&ref, &foreign, sizeof(foreign), 0);
    if (status == IPCCACHE_SUCCESS)
        expect_ok(ipc_handle_release(&ref));
    expect(!ref.ptr);
    return status;
}

/* ---- Each type, announced and not ---- */

static void is_tracked(enum memory_kind kind)
{
    struct peer *owner = peer_start();
    struct offer offer = announced(owner, kind);
    for (int round = 0; round < 3; round++)
        visit(&offer);
    expect_eq(stats().driver_opens, 1);
    expect_eq(stats().hits, 2);
    expect_zero(stats().mappings_untracked);

    ipccache_ref_t ref = take(&offer);
    eventually(share_revoke(owner, &offer.memory, 20, NULL) == IPCCACHE_ERR_BUSY);
    expect_contents(ref.ptr, &offer.memory);
    let_go(NULL, ref);
    expect_ok(share_revoke(owner, &offer.memory, PATIENCE_MS, NULL));
    expect_zero(stats().mappings);

    offer = announced(owner, kind);
    visit(&offer);
    peer_kill(owner);
    eventually(stats().mappings == 0);
}

static void opens_untracked(enum memory_kind kind, bool stays_idle)
{
    struct peer *owner = peer_start();
    struct offer offer = unannounced(owner, kind);
    if (offer.parcel.fields.fd >= 0)
        peer_need_pidfds(owner);
    expect_ok(ipccache_configure("IDLE_TIMEOUT", "inf"));
    ipccache_ref_t ref = take(&offer);
    expect_eq(stats().mappings_untracked, 1);
    let_go(NULL, ref);
    visit(&offer);
    expect_eq(stats().driver_opens, stays_idle ? 1 : 2);
    expect_ok(ipccache_configure("IDLE_TIMEOUT", "20ms"));
    eventually(stats().mappings == 0);
}

TEST(an_announced_legacy_handle_is_tracked)
{
    is_tracked(MEMORY_DEVICE);
}

TEST(an_announced_chunk_is_tracked_and_needs_no_pidfd, .needs = CAP_VMM, .in.no_ptrace = true)
{
    is_tracked(MEMORY_VMM);
}

TEST(an_announced_fabric_chunk_is_tracked, .needs = CAP_FABRIC)
{
    is_tracked(MEMORY_VMM_FABRIC);
}

TEST(an_announced_pool_pointer_is_tracked_and_needs_no_pidfd, .needs = CUDA_POOLS,
     .in.no_ptrace = true)
{
    is_tracked(MEMORY_POOL);
}

TEST(an_announced_fabric_pool_pointer_is_tracked, .needs = CUDA_POOLS | CAP_FABRIC)
{
    is_tracked(MEMORY_POOL_FABRIC);
}

TEST(a_named_legacy_handle_stays_idle_untracked, .needs = RAW,
     .in.env = {"IPCCACHE_IDLE_TIMEOUT=inf"})
{
    struct offer offer = unannounced(peer_start(), MEMORY_DEVICE);
    visit(&offer);
    visit(&offer);
    expect_eq(stats().driver_opens, 1);
    expect_eq(stats().mappings_untracked, 1);
}

TEST(a_chunk_opens_by_its_owners_fd, .needs = CAP_VMM)
{
    opens_untracked(MEMORY_VMM, true);
}

TEST(a_chunk_opens_by_its_fabric_handle, .needs = CAP_FABRIC)
{
    opens_untracked(MEMORY_VMM_FABRIC, true);
}

TEST(a_pool_pointer_opens_by_its_owners_fd, .needs = CUDA_POOLS)
{
    opens_untracked(MEMORY_POOL, false);
}

TEST(an_untracked_pool_is_imported_once_and_goes_when_idle,
     .needs = CUDA_POOLS | CAP_FABRIC | CAP_DOUBLE)
{
    opens_untracked(MEMORY_POOL_FABRIC, false);
    expect_eq(DRIVER(calls)(kit->pool_import_call), 1);
    eventually(DRIVER(count)(DOUBLE_IMPORTS) == 0);
}

static void start_another_pool(void *unused)
{
    (void)unused;
    expect_zero(kit->pool_destroy());
}

TEST(two_pools_that_come_by_fd_are_each_imported_once, .needs = CUDA_POOLS,
     .in.env = {"IPCCACHE_IDLE_TIMEOUT=inf"})
{
    struct peer *owner = peer_start();
    peer_need_pidfds(owner);
    struct offer first = unannounced(owner, MEMORY_POOL);
    peer_run(owner, start_another_pool);
    struct offer second = unannounced(owner, MEMORY_POOL);
    for (int round = 0; round < 3; round++) {
        visit(&first);
        visit(&second);
    }
    expect(!kit_has(CAP_DOUBLE) || DRIVER(calls)(kit->pool_import_call) == 2);
}

static void register_and_export(void *arg)
{
    struct shared *buffer = arg;
    ipccache_region_t *region;
    expect_ok(ipccache_register(&region, buffer->ptr, buffer->size));
    expect_ok(ipc_handle_export_region(&buffer->desc, region, buffer->ptr, buffer->size));
}

TEST(a_fabric_pools_descriptor_opens_on_another_node, .needs = CUDA_POOLS | CAP_FABRIC)
{
    struct peer *owner =
        peer_start(.env = {path_of("IPCCACHE_DIR=%s", scratch_path("node").text).text});
    struct shared fabric = share_kind(owner, BLOCK, MEMORY_POOL_FABRIC);
    expect_range(ipccache_desc_size(&fabric.desc), 1, IPCCACHE_DESC_MAX_SIZE);
    ipccache_ref_t ref = hold(NULL, &fabric);
    expect_eq(stats().mappings_untracked, 1);
    let_go(NULL, ref);
    peer_call(owner, register_and_export, &fabric);
    touch(NULL, &fabric);
    expect_zero(stats().mappings); /* nothing would tell it of the deregistration */
    struct shared by_fd = share_kind(owner, BLOCK, MEMORY_POOL);
    expect_status(acquire_status(NULL, &by_fd), IPCCACHE_ERR_UNREACHABLE);
}

TEST(a_fabric_pools_descriptor_is_tracked_on_its_own_node, .needs = CUDA_POOLS | CAP_FABRIC)
{
    struct peer *owner = peer_start();
    struct shared buffer = share_kind(owner, BLOCK, MEMORY_POOL_FABRIC);
    ipccache_ref_t ref = hold(NULL, &buffer);
    eventually(share_revoke(owner, &buffer, 20, NULL) == IPCCACHE_ERR_BUSY);
    let_go(NULL, ref);
}

/* ---- Frees, and names that come back ---- */

static void comes_back_after_a_free(enum memory_kind kind)
{
    struct peer *owner = peer_start();
    for (int round = 0; round < 3; round++) {
        struct offer offer = announced(owner, kind);
        visit(&offer);
        withdraw(owner, offer);
        eventually(stats().mappings == 0);
    }
}

TEST(an_announced_allocation_comes_back_after_its_free)
{
    comes_back_after_a_free(MEMORY_DEVICE);
}

TEST(an_announced_chunk_comes_back_after_its_free, .needs = CAP_VMM)
{
    comes_back_after_a_free(MEMORY_VMM);
}

/* In ROCm's dma-buf mode every round has the same bytes, and for a small CUDA allocation too. */
TEST(a_new_id_never_shows_the_memory_that_had_the_same_handle, .needs = RAW,
     .in.env = {"IPCCACHE_IDLE_TIMEOUT=inf"})
{
    static const size_t sizes[] = {BLOCK, 4 * KIB};
    struct peer *owner = peer_start();
    (void)offer_sized(owner, MEMORY_DEVICE, false, 4 * KIB);
    for (size_t round = 0; round < 8; round++) {
        struct offer offer = offer_sized(owner, MEMORY_DEVICE, false, sizes[round / 4]);
        offer.parcel.fields.address = 0;
        visit(&offer);
        visit(&offer);
        withdraw(owner, offer);
    }
    expect_eq(stats().hits, 8);
}

static void replace_at_an_untracked_owners_address(void)
{
    const uint64_t address = UINT64_C(1) << 40;
    struct peer *owner = peer_start();
    struct offer others[] = {unannounced(owner, MEMORY_DEVICE), unannounced(owner, MEMORY_DEVICE)};
    others[0].parcel.fields.address = address - BLOCK; /* a neighbour */
    others[1].parcel.fields.address = address;         /* another owner's */
    others[1].parcel.fields.owner++;
    visit(&others[0]);
    visit(&others[1]);
    for (size_t round = 0; round < 4; round++) {
        struct offer offer = unannounced(owner, MEMORY_DEVICE);
        offer.parcel.fields.address = address + round * MIB;
        if (round >= 2 && kit_has(CAP_UNIQUE_HANDLES))
            offer.parcel.fields.id = 0;
        visit(&offer);
        expect_eq(stats().mappings, 3);
        withdraw(owner, offer);
    }
    expect_eq(stats().driver_closes, 3);
}

TEST(a_new_id_at_an_untracked_owners_address_closes_what_was_there, .needs = RAW,
     .in.env = {"IPCCACHE_IDLE_TIMEOUT=inf"})
{
    replace_at_an_untracked_owners_address();
}

/* No thread can then make up for a miss that does not wait, as where the handle's bytes repeat. */
TEST(a_new_id_at_an_untracked_owners_address_makes_a_manual_close, .needs = RAW,
     .in.env = {"IPCCACHE_IDLE_TIMEOUT=inf", "IPCCACHE_CLOSE=manual"})
{
    replace_at_an_untracked_owners_address();
}

TEST(a_miss_at_an_untracked_owners_address_makes_a_close_that_was_due_already, .needs = CAP_FABRIC,
     .in.env = {"IPCCACHE_CLOSE=manual"})
{
    struct peer *owner = peer_start();
    for (uint64_t round = 0; round < 3; round++) {
        struct offer offer = unannounced(owner, MEMORY_VMM_FABRIC);
        offer.parcel.fields.id = 0; /* so its release queues its close */
        offer.parcel.fields.address = UINT64_C(1) << 40;
        visit(&offer);
        expect_eq(stats().driver_closes, round);
    }
}

TEST(an_fd_number_that_comes_back_shows_the_new_chunk, .needs = CAP_VMM)
{
    struct peer *owner = peer_start();
    peer_need_pidfds(owner);
    for (int round = 0; round < 4; round++) {
        struct offer offer = unannounced(owner, MEMORY_VMM);
        offer.parcel.fields.id *= (unsigned)round % 2; /* with an id, and with none */
        visit(&offer);
        withdraw(owner, offer);
    }
}

static void announce_again(void *arg)
{
    struct offer *offer = arg;
    expect_ok(parcel_announce(&offer->parcel, offer->memory.ptr));
}

TEST(an_id_that_is_announced_for_new_memory_leads_to_that, .needs = CAP_VMM)
{
    struct peer *owner = peer_start();
    struct offer first = announced(owner, MEMORY_VMM);
    visit(&first);
    struct offer second = unannounced(owner, MEMORY_VMM);
    second.parcel.fields.id = first.parcel.fields.id;
    peer_call(owner, announce_again, &second);
    visit(&second);
}

TEST(two_libraries_announce_one_chunk_under_their_own_names, .needs = CAP_VMM)
{
    struct peer *owner = peer_start();
    struct offer first = announced(owner, MEMORY_VMM);
    struct offer second = first;
    second.parcel.fields.owner++;
    peer_call(owner, announce_again, &second);
    peer_call(owner, announce_again, &second);
    first.parcel.fields.fd = second.parcel.fields.fd = -1;
    visit(&first);
    visit(&second);
    expect_ok(share_revoke(owner, &first.memory, PATIENCE_MS, NULL));
    expect_zero(stats().mappings);
    expect_status(status_of(parcel_foreign(&second.parcel)), IPCCACHE_ERR_UNREACHABLE);
    expect_error("freed or revoked");
}

TEST(a_foreign_handle_shares_the_mapping_of_its_descriptor_and_its_native_handle)
{
    struct peer *owner = peer_start();
    struct offer offer = announced(owner, MEMORY_DEVICE);
    share_again(owner, &offer.memory);
    visit(&offer);
    touch(NULL, &offer.memory);
    touch_handle(NULL, &offer.memory);
    offer.parcel.fields.owner = offer.parcel.fields.id = 0;
    visit(&offer);
    expect_eq(stats().driver_opens, 1);
}

TEST(a_legacy_handle_with_no_size_gives_its_allocations, .needs = CAP_CUDA)
{
    struct offer offer = announced(peer_start(), MEMORY_DEVICE);
    offer.parcel.fields.size = 0;
    visit(&offer);
    visit(&offer);
    expect_eq(stats().hits, 1);
}

TEST(an_fd_of_this_process_stays_the_callers, .needs = CAP_VMM | CAP_CUDA)
{
    struct offer offer = unannounced(NULL, MEMORY_VMM);
    offer.parcel.fields.fd_pid = 0;
    visit(&offer);
    expect_ok(ipccache_trim());
    expect(fcntl(offer.parcel.fields.fd, F_GETFD) >= 0);
    parcel_close(&offer.parcel);
}

TEST(a_process_acquires_what_it_has_announced_at_its_own_address)
{
    enum memory_kind kinds[] = {MEMORY_DEVICE, kit_has(CAP_VMM) ? MEMORY_VMM : MEMORY_HOST};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        struct offer offer = announced(NULL, kinds[i]);
        ipccache_ref_t ref = take(&offer);
        expect(ref.ptr == offer.memory.ptr);
        let_go(NULL, ref);
        parcel_close(&offer.parcel);
    }
    expect_zero(stats().driver_opens);
}

static void announce_with_no_look_at_a_file(void *offer)
{
    const unsigned calls[] = {SYS_fstat, SYS_newfstatat, SYS_symlinkat};
    filter_calls(calls, COUNT_OF(calls), SECCOMP_RET_TRAP, SECCOMP_RET_ALLOW);
    announce_again(offer);
}

TEST(a_repeated_announcement_looks_at_no_file, .needs = CAP_CUDA | CAP_VMM)
{
    struct offer offers[] = {announced(NULL, MEMORY_DEVICE), announced(NULL, MEMORY_VMM)};
    for (size_t i = 0; i < COUNT_OF(offers); i++) {
        thread_join(thread_start(announce_with_no_look_at_a_file, &offers[i]));
        parcel_close(&offers[i].parcel);
    }
    expect_eq(stats().exports, COUNT_OF(offers));
}

static void visit_often(void *offer)
{
    for (int round = 0; round < 50; round++)
        visit(offer);
}

TEST(threads_share_a_foreign_handles_mapping)
{
    struct offer offer = announced(peer_start(), MEMORY_DEVICE);
    threads_run(4, visit_often, &offer);
    expect_eq(stats().driver_opens, 1);
}

/* ---- Bad handles ---- */

#define expect_refused(good, change, status, cause)                                                \
    do {                                                                                           \
        ipccache_foreign_t bad = good;                                                             \
        bad.change;                                                                                \
        expect_status(status_of(bad), status);                                                     \
        expect_error(cause);                                                                       \
    } while (0)

TEST(a_bad_legacy_handle_is_refused_with_the_cause)
{
    static const unsigned char zeros[IPCCACHE_HANDLE_SIZE];
    struct offer offer = announced(peer_start(), MEMORY_DEVICE);
    ipccache_foreign_t good = parcel_foreign(&offer.parcel);
    expect_ok(status_of(good)); /* so that the others meet the hit */
    expect_refused(good, type = 0, IPCCACHE_ERR_INVALID, "ipccache_foreign_type_t");
    expect_refused(good, type = 77, IPCCACHE_ERR_INVALID, "ipccache_foreign_type_t");
    expect_refused(good, backend = 77, IPCCACHE_ERR_NO_BACKEND, "no back end number 77");
    expect_refused(good, handle = NULL, IPCCACHE_ERR_INVALID, "`handle`");
    expect_refused(good, handle = zeros, IPCCACHE_ERR_INVALID, "all zeros");
    expect_refused(good, size = SIZE_MAX, IPCCACHE_ERR_INVALID, "`size`");
    good.size = (size_t)64 * BLOCK;
    expect_refused(good, address = UINT64_MAX, IPCCACHE_ERR_INVALID, "`address`");
    expect(status_of(good) != IPCCACHE_SUCCESS);
    good.backend = IPCCACHE_BACKEND_HOST;
    expect_refused(good, type = IPCCACHE_FOREIGN_VMM_FD, IPCCACHE_ERR_UNSUPPORTED, "no VMM fd");
    visit(&offer);
}

TEST(a_foreign_handles_struct_may_grow)
{
    struct offer offer = announced(peer_start(), MEMORY_DEVICE);
    struct {
        ipccache_foreign_t known;
        uint64_t later;
    } grown = {parcel_foreign(&offer.parcel), 0};
    ipccache_ref_t ref;
    expect_ok(ipc_handle_acquire_foreign(&ref, &grown.known, sizeof(grown), 0));
    let_go(NULL, ref);
    grown.later = 1;
    expect_status(ipc_handle_acquire_foreign(&ref, &grown.known, sizeof(grown), 0),
                  IPCCACHE_ERR_VERSION);
    expect_status(ipc_handle_acquire_foreign(&ref, &grown.known, sizeof(void *), 0),
                  IPCCACHE_ERR_INVALID);
    expect_error("sizeof");
    expect_status(ipc_handle_acquire_foreign(&ref, NULL, sizeof(grown.known), 0),
                  IPCCACHE_ERR_INVALID);
    expect_status(parcel_acquire(NULL, &offer.parcel, 0), IPCCACHE_ERR_INVALID);
    expect_status(parcel_acquire(&ref, &offer.parcel, -2), IPCCACHE_ERR_INVALID);
}

TEST(a_bad_fd_is_refused_with_the_cause_and_closes_no_other_mapping, .needs = CAP_VMM | CAP_CUDA)
{
    struct peer *owner = peer_start();
    peer_need_pidfds(owner);
    struct offer idle = announced(owner, MEMORY_DEVICE);
    visit(&idle);
    struct offer offer = unannounced(owner, MEMORY_VMM);
    ipccache_foreign_t good = parcel_foreign(&offer.parcel);
    expect_refused(good, size = 0, IPCCACHE_ERR_INVALID, "`size`");
    expect_refused(good, fd = 999, IPCCACHE_ERR_STALE, "has closed its fd 999");
    expect_refused(good, fd = -1, IPCCACHE_ERR_UNREACHABLE, "link to its owner");
    expect_refused(good, fd_pid = -5, IPCCACHE_ERR_INVALID, "no pid");
    expect_refused(good, fd_pid = INT32_MAX, IPCCACHE_ERR_UNREACHABLE, "is gone");
    good.fd_pid = 0;
    expect_refused(good, fd = 999, IPCCACHE_ERR_INVALID, "is not open");
    good.id = 0;
    expect_refused(good, fd = -1, IPCCACHE_ERR_INVALID, "no `id`");
    good.fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
    expect(status_of(good) != IPCCACHE_SUCCESS);
    expect_error("cuMemImportFromShareableHandle");
    expect_zero(close(good.fd));
    good.pointer_data = NULL;
    expect_refused(good, type = IPCCACHE_FOREIGN_POOL_FD, IPCCACHE_ERR_INVALID, "`pointer_data`");
    expect_eq(stats().mappings, 1);
}

TEST(an_fd_that_cannot_be_taken_is_refused_with_the_remedy, .needs = CAP_VMM, .in.no_ptrace = true)
{
    struct offer offer = unannounced(peer_start(), MEMORY_VMM);
    expect_status(status_of(parcel_foreign(&offer.parcel)), IPCCACHE_ERR_ACCESS);
    expect_error("ipccache_announce");
}

TEST(announcing_another_allocations_handle_is_refused)
{
    struct offer first = unannounced(NULL, MEMORY_DEVICE);
    struct offer second = unannounced(NULL, MEMORY_DEVICE);
    expect_status(parcel_announce(&first.parcel, second.memory.ptr), IPCCACHE_ERR_INVALID);
    expect_error("not the handle of the allocation");
    expect_status(parcel_announce(&first.parcel, NULL), IPCCACHE_ERR_INVALID);
    expect_status(ipccache_announce(first.memory.ptr, NULL, 0), IPCCACHE_ERR_INVALID);
    uint64_t exports = stats().exports;
    expect_status(parcel_announce(&first.parcel, &first), IPCCACHE_ERR_INVALID);
    expect_eq(stats().exports, exports);
}

TEST(announcing_a_chunk_wrongly_is_refused, .needs = CAP_VMM)
{
    struct offer offer = unannounced(NULL, MEMORY_VMM);
    struct parcel bad = offer.parcel;
    bad.fields.size /= 2;
    expect_status(parcel_announce(&bad, offer.memory.ptr), IPCCACHE_ERR_INVALID);
    expect_error("the chunk");
    expect_status(parcel_announce(&offer.parcel, memory_alloc(BLOCK, MEMORY_DEVICE)),
                  IPCCACHE_ERR_INVALID);
    bad = offer.parcel;
    bad.fields.id = 0;
    expect_status(parcel_announce(&bad, offer.memory.ptr), IPCCACHE_ERR_INVALID);
    expect_error("`id`");
    ipccache_status_t status;
    do
        bad.fields.id++;
    while ((status = parcel_announce(&bad, offer.memory.ptr)) == IPCCACHE_SUCCESS);
    expect_status(status, IPCCACHE_ERR_NO_RESOURCES);
    expect_eq(bad.fields.id, 65);
    parcel_close(&offer.parcel);
}
