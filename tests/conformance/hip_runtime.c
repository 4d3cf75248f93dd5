/* Living beside HIP: its start-up, its last error, and its allocators' peculiarities. */
#include "harness/test.h"
#include "kits/hip.h"

static void use_the_library_beside_an_idle_runtime(void *arg)
{
    static const char *const names[] = {HIP_SONAMES};
    void *library = NULL;
    for (size_t i = 0; !library && i < COUNT_OF(names); i++)
        library = dlopen(names[i], RTLD_LAZY);
    expect(library);

    struct shared *buffer = arg;
    ipccache_ref_t ref;
    ipccache_memory_info_t info = {0};
    void *ptr = NULL;
    expect_status(ipc_handle_acquire(&ref, &buffer->desc, 0), IPCCACHE_ERR_NO_BACKEND);
    expect_error("has not been started");
    expect_status(ipc_handle_open(&ptr, buffer->handle), IPCCACHE_ERR_NO_BACKEND);
    expect_ok(ipccache_query(&info, sizeof(info), &info, sizeof(info)));
    expect_eq(info.kind, IPCCACHE_KIND_PLAIN);
    expect_ok(ipccache_trim());

    uint16_t major = 0;
    int (*rocr_info)(int, void *) = (int (*)(int, void *))dlsym(library, "hsa_system_get_info");
    expect(!rocr_info || rocr_info(ROCR_INFO_VERSION_MAJOR, &major) != 0);
    kit_start();
    expect(!rocr_info || rocr_info(ROCR_INFO_VERSION_MAJOR, &major) == 0);
}

TEST(a_runtime_that_is_only_loaded_is_not_started_and_is_found_later, .needs = CAP_HIP)
{
    struct shared buffer = share(peer_start(), BLOCK);
    struct peer *holder = peer_start(.no_vendor = true);
    peer_call(holder, use_the_library_beside_an_idle_runtime, &buffer);
    touch(holder, &buffer);
}

/* ---- The last error ---- */

static int raise_nothing(void)
{
    (void)hip_api.hipGetLastError();
    return HIP_OK;
}

static int raise_invalid_value(void)
{
    return hip_api.hipIpcCloseMemHandle(NULL);
}

static int raise_invalid_device(void)
{
    return hip_api.hipSetDevice(1000);
}

static int raise_out_of_memory(void)
{
    void *ptr = NULL;
    return hip_api.hipMalloc(&ptr, (size_t)1 << 50);
}

#define expect_kept(raise, call)                                                                   \
    do {                                                                                           \
        int raised_ = (raise)();                                                                   \
        expect_ok(call);                                                                           \
        expect_eq(hip_api.hipGetLastError(), raised_);                                             \
    } while (0)

/* A miss, a hit, an export and the rest, none of which has HIP refuse anything. */
static void keep_through_successes(int (*raise)(void))
{
    struct shared buffer = share(peer_start(), BLOCK);
    void *own = memory_alloc(BLOCK, MEMORY_DEVICE);
    ipccache_ref_t ref;
    for (int i = 0; i < 2; i++) {
        expect_kept(raise, ipc_handle_acquire(&ref, &buffer.desc, IPCCACHE_CURRENT_DEVICE));
        expect_kept(raise, ipc_handle_release(&ref));
    }
    expect_kept(raise, ipccache_trim());
    ipccache_memory_info_t info;
    expect_kept(raise, ipccache_query(&info, sizeof(info), &info, sizeof(info)));
    expect_kept(raise, ipc_handle_acquire(&ref, &buffer.desc, 0));
    expect_kept(raise, ipccache_copy(own, ref.ptr, BLOCK, IPCCACHE_SYNC));
    expect_kept(raise, ipc_handle_release_async(&ref, NULL));
    ipccache_desc_t desc;
    expect_kept(raise, ipc_handle_export(&desc, own, BLOCK));
    expect_kept(raise, ipc_handle_export(&desc, own, BLOCK));
}

TEST(the_library_leaves_no_error_behind, .needs = CAP_HIP)
{
    keep_through_successes(raise_nothing);
}

TEST(a_pending_error_that_can_be_raised_again_is_kept, .needs = CAP_HIP)
{
    keep_through_successes(raise_invalid_value);
    keep_through_successes(raise_invalid_device);
}

TEST(from_hip_7_any_pending_error_is_kept, .needs = CAP_HIP)
{
    if (hip_api.version < HIP_RELEASE(7, 0))
        skip_test("before 7.0 every HIP call replaces the last error");
    keep_through_successes(raise_out_of_memory);
}

TEST(a_refused_open_does_not_show_in_the_last_error, .needs = CAP_HIP | CAP_DOUBLE)
{
    struct shared buffer = share(peer_start(), BLOCK);
    DRIVER(limit_mappings)(0);
    int (*const raisers[])(void) = {raise_nothing, raise_invalid_device};
    for (size_t i = 0; i < COUNT_OF(raisers); i++) {
        int raised = raisers[i]();
        ipccache_ref_t ref;
        expect_status(ipc_handle_acquire(&ref, &buffer.desc, 0), IPCCACHE_ERR_NO_RESOURCES);
        expect_eq(ipccache_last_driver_error(), HIP_INVALID_POINTER);
        expect_eq(hip_api.hipGetLastError(), raised);
    }
}

/* ---- Allocators ---- */

TEST(pool_memory_counts_as_an_ordinary_allocation, .needs = CAP_HIP | CAP_POOLS)
{
    ipccache_memory_info_t info;
    expect_ok(ipccache_query(&info, sizeof(info), memory_alloc(BLOCK, MEMORY_POOL), 0));
    expect_eq(info.kind, IPCCACHE_KIND_DEVICE);
    expect_eq(info.share, IPCCACHE_SHARE_MAP);
}

TEST(the_default_pool_is_shared_until_it_becomes_a_vmm_heap, .needs = CAP_HIP | CAP_POOLS)
{
    if (hip_api.version < HIP_RELEASE(7, 0)) {
        struct shared buffer = share_kind(peer_start(), BLOCK, MEMORY_DEFAULT_POOL);
        touch(NULL, &buffer);
        return;
    }
    ipccache_desc_t desc;
    expect_status(ipc_handle_export(&desc, memory_alloc(BLOCK, MEMORY_DEFAULT_POOL), BLOCK),
                  IPCCACHE_ERR_UNSUPPORTED);
    expect_error("hipMemPoolCreate");
}

TEST(from_hip_7_a_chunk_needs_no_handle_type, .needs = CAP_HIP | CAP_VMM)
{
    if (kit_has(CAP_PRIVATE_VMM))
        skip_test("before 7.0 it does");
    struct shared buffer = share_kind(peer_start(), VMM_CHUNK, MEMORY_VMM_PRIVATE);
    touch(NULL, &buffer);
}

enum {
    LARGE_CHUNK = 2 * VMM_CHUNK,
    UNEVEN = LARGE_CHUNK + VMM_CHUNK
};

static void share_uneven_chunks(void *arg)
{
    struct shared *buffer = arg;
    expect_zero(kit->vmm_reserve(&buffer->ptr, UNEVEN));
    expect_zero(kit->vmm_map(buffer->ptr, LARGE_CHUNK, MEMORY_VMM));
    expect_zero(kit->vmm_map((char *)buffer->ptr + LARGE_CHUNK, VMM_CHUNK, MEMORY_VMM));
    memory_fill_ends(buffer->ptr, UNEVEN, buffer->seed);
    expect_ok(ipc_handle_export(&buffer->desc, buffer->ptr, UNEVEN));
}

static void free_uneven_chunks(void *arg)
{
    struct shared *buffer = arg;
    expect_zero(kit->vmm_unmap(buffer->ptr, LARGE_CHUNK));
    expect_zero(kit->vmm_unmap((char *)buffer->ptr + LARGE_CHUNK, VMM_CHUNK));
    expect_zero(kit->vmm_unreserve(buffer->ptr, UNEVEN));
}

TEST(chunks_of_different_sizes_are_all_open_to_the_device, .needs = CAP_HIP | CAP_VMM)
{
    struct peer *owner = peer_start();
    struct shared buffer = {.size = UNEVEN, .seed = 1};
    peer_call(owner, share_uneven_chunks, &buffer);
    ipccache_ref_t ref = hold(NULL, &buffer);
    /* Before 7.0 a memset must lie within one chunk, also in the owner. */
    expect_zero(hip_api.hipMemsetAsync(ref.ptr, 0, LARGE_CHUNK, NULL));
    expect_zero(hip_api.hipMemsetAsync((char *)ref.ptr + LARGE_CHUNK, 0, VMM_CHUNK, NULL));
    expect_zero(hip_api.hipStreamSynchronize(NULL));
    let_go(NULL, ref);
    peer_call(owner, free_uneven_chunks, &buffer);
}

TEST(peer_access_leaves_the_programs_own_switch_alone, .needs = CAP_HIP | CAP_DOUBLE)
{
    struct shared buffer = share(peer_start(), BLOCK);
    ipccache_ref_t ref = hold(NULL, &buffer);
    expect_ok(ipccache_peer_enable(0, 1));
    expect(DRIVER(can_access)(1, ref.ptr));
    expect_zero(tools->set_device(1));
    expect_zero(hip_api.hipDeviceEnablePeerAccess(0, 0));
    expect_ok(ipccache_peer_disable(0, 1));
    expect_zero(hip_api.hipDeviceDisablePeerAccess(0));
    let_go(NULL, ref);
}

/* Its ROCr looks chunks up without a lock. */
TEST(on_hip_7_0_a_holders_miss_makes_no_vmm_call_in_the_owner, .needs = CAP_HIP | CAP_DOUBLE)
{
    if (hip_from(7, 2))
        skip_test("it is a fault of HIP 7.0");
    struct shared buffer = share_kind(NULL, VMM_CHUNK, MEMORY_VMM);
    long calls = DRIVER(calls)("hsa_amd_vmem_retain_alloc_handle");
    touch(peer_start(), &buffer);
    expect_eq(DRIVER(calls)("hsa_amd_vmem_retain_alloc_handle"), calls);
}
