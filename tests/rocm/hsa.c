/* What is particular to ROCr in a process with no HIP. */
#include "tools/backend/hsa.h"
#include "backend/rocr/handle.h"
#include "harness/parcel.h"
#include "harness/test.h"
#include "hsa_beside_hip.h"
#include "kfdsim/control.h"

#include <string.h>

enum {
    BARE_SIZE = ROCR_HANDLE_WORDS * sizeof(uint32_t)
};

static bool rocr_runs(void *library)
{
    uint16_t major;
    int (*ask)(int, void *) = (int (*)(int, void *))dlsym(library, "hsa_system_get_info");
    return ask(ROCR_INFO_VERSION_MAJOR, &major) == 0;
}

TEST(a_native_handle_is_rocrs_bytes_then_the_size_then_zeros)
{
    struct shared buffer = share(NULL, 1000);
    unsigned char wanted[IPCCACHE_HANDLE_SIZE] = {0};
    expect_zero(hsa_tools.hsa_amd_ipc_memory_create(buffer.ptr, 1000, wanted));
    memcpy(wanted + BARE_SIZE, &(uint64_t){1000}, sizeof(uint64_t));
    expect_zero(memcmp(buffer.handle, wanted, sizeof(wanted)));
}

TEST(a_descriptor_is_stale_as_soon_as_the_free_has_returned)
{
    struct peer *holder = peer_start();
    for (int round = 0; round < 20; round++) {
        struct shared buffer = share(NULL, round % 2 ? 2 * BLOCK : 1000);
        touch(holder, &buffer);
        share_free(NULL, &buffer);
        expect_status(acquire_status(holder, &buffer), IPCCACHE_ERR_STALE);
    }
}

/* The old mapping is still there when the new memory is asked for. */
TEST(memory_with_the_address_and_size_of_freed_memory_is_mapped_anew,
     .in.env = {"IPCCACHE_CLOSE=manual"})
{
    struct peer *owner = peer_start();
    unsigned repeats = 0;
    void *last = NULL;
    for (int round = 0; round < 500 && repeats < 5; round++) {
        struct shared buffer = share(owner, 32 * BLOCK);
        repeats += buffer.ptr == last;
        last = buffer.ptr;
        touch(NULL, &buffer);
        share_free(owner, &buffer);
    }
    expect(repeats > 0);
}

TEST(the_library_does_not_start_rocr, .in.no_vendor = true)
{
    struct shared buffer = share(peer_start(), BLOCK);
    void *library = dlopen(ROCR_SONAME, RTLD_NOW);
    expect(library);
    void *ptr;
    expect_status(acquire_status(NULL, &buffer), IPCCACHE_ERR_NO_BACKEND);
    expect_error("hsa_init");
    expect_status(ipc_handle_open(&ptr, buffer.handle), IPCCACHE_ERR_NO_BACKEND);
    expect_ok(ipc_handle_export(&(ipccache_desc_t){0}, memory_alloc(1, MEMORY_HOST), 1));
    expect(!rocr_runs(library));
    kit_start();
    touch(NULL, &buffer);
}

TEST(rocr_may_be_shut_down_and_started_again_until_it_shares)
{
    void *library = dlopen(ROCR_SONAME, RTLD_NOW);
    struct shared buffer = share(peer_start(), BLOCK);
    ipccache_memory_info_t info;
    void *own = memory_alloc(BLOCK, MEMORY_DEVICE);
    expect_ok(ipccache_query(&info, sizeof(info), own, 0));
    expect_eq(info.backend, IPCCACHE_BACKEND_HSA);
    memory_free(own);
    expect_zero(hsa_tools.hsa_shut_down());
    expect(!rocr_runs(library));

    expect_status(acquire_status(NULL, &buffer), IPCCACHE_ERR_NO_BACKEND);
    expect_error("shut down");
    expect_ok(ipccache_query(&info, sizeof(info), &info, sizeof(info)));
    expect_eq(info.kind, IPCCACHE_KIND_PLAIN);
    expect(!rocr_runs(library));
    kit_start();
    touch(NULL, &buffer);
}

static void shut_down(void *unused)
{
    (void)unused;
    expect_zero(hsa_tools.hsa_shut_down());
}

TEST(a_shut_down_leaves_exports_and_mappings_working)
{
    struct peer *owner = peer_start();
    struct shared *buffers = share_many(owner, 3, 2 * BLOCK);
    ipccache_ref_t used = hold(NULL, &buffers[0]);
    touch(NULL, &buffers[1]);
    shut_down(NULL);
    peer_run(owner, shut_down);

    expect_contents(used.ptr, &buffers[0]);
    touch(NULL, &buffers[2]);
    let_go(NULL, used);
    for (int i = 0; i < 3; i++)
        share_free(owner, &buffers[i]);
    eventually(stats().mappings == 0 && kfdsim_find()->foreign_buffers() == 0);
}

TEST(a_size_beyond_the_allocation_is_refused)
{
    struct peer *owner = peer_start();
    const size_t sizes[] = {1000, 2 * BLOCK};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        struct shared buffer = share(owner, sizes[i]);
        memcpy(buffer.handle + BARE_SIZE, &(uint64_t){8 * BLOCK}, sizeof(uint64_t));
        void *ptr;
        expect_status(ipc_handle_open(&ptr, buffer.handle), IPCCACHE_ERR_INVALID);
        expect_error("fewer than");
        expect_zero(kfdsim_find()->foreign_buffers());
    }
}

/* ROCr 7.2 would go on listing the block of a fragment that it has detached. */
TEST(memory_that_replaces_a_small_mapping_is_known_to_its_end)
{
    struct peer *owner = peer_start();
    struct shared *small = share_many(owner, 16, 512 * KIB);
    for (int i = 0; i < 16; i++)
        touch(NULL, &small[i]);
    expect_ok(ipccache_trim());
    for (int i = 0; i < 8; i++) {
        char *own = memory_alloc(4 * BLOCK, MEMORY_DEVICE);
        ipccache_memory_info_t info;
        expect_ok(ipccache_query(&info, sizeof(info), own + 4 * BLOCK - 1, 1));
        expect(info.base == own && info.size == 4 * BLOCK);
    }
}

TEST(a_handle_of_the_other_mode_is_refused_with_the_variable)
{
    const char *other = kit_has(CAP_UNIQUE_HANDLES) ? "HSA_ENABLE_IPC_MODE_LEGACY=0"
                                                    : "HSA_ENABLE_IPC_MODE_LEGACY=1";
    struct shared buffer = share(peer_start(.env = {other}), BLOCK);
    uint32_t words[ROCR_HANDLE_WORDS];
    memcpy(words, buffer.handle, sizeof(words));
    if ((rocr_mode_of(words, 0) == ROCR_MODE_LEGACY) == kit_has(CAP_UNIQUE_HANDLES))
        skip_test("this ROCr has one mode");
    expect_status(acquire_status(NULL, &buffer), IPCCACHE_ERR_UNSUPPORTED);
    expect_error("HSA_ENABLE_IPC_MODE_LEGACY");
}

TEST(imported_memory_is_not_exported_again)
{
    struct shared buffer = share(peer_start(), BLOCK);
    ipccache_ref_t ref = hold(NULL, &buffer);
    expect_status(ipc_handle_export(&buffer.desc, ref.ptr, 1), IPCCACHE_ERR_UNSUPPORTED);
    expect_error("imported");
    let_go(NULL, ref);
}

/* On these hsa_memory_copy makes the GPU fault. */
TEST(rocrs_host_memory_is_copied_though_no_gpu_has_access)
{
    enum {
        SIZE = 2 * MIB + 100
    };
    struct shared buffer = share(peer_start(), SIZE);
    unsigned char *host[2];
    for (size_t i = 0; i < COUNT_OF(host); i++)
        expect_zero(
            hsa_tools.hsa_amd_memory_pool_allocate(hsa_tools.cpu.pool, SIZE, 0, (void **)&host[i]));
    for (size_t at = 0; at < SIZE; at++)
        host[0][at] = (unsigned char)(at % 251);
    expect_ok(ipccache_write(&buffer.desc, 0, host[0], SIZE, IPCCACHE_SYNC));
    expect_ok(ipccache_read(host[1], &buffer.desc, 0, SIZE, NULL));
    expect_zero(memcmp(host[0], host[1], SIZE));
}

TEST(a_stream_is_refused_where_there_is_no_hip)
{
    struct shared buffer = share(peer_start(), BLOCK);
    ipccache_ref_t ref = hold(NULL, &buffer);
    char byte;
    expect_status(ipccache_read(&byte, &buffer.desc, 0, 1, &byte), IPCCACHE_ERR_UNSUPPORTED);
    expect_status(ipc_handle_release_async(&ref, &byte), IPCCACHE_ERR_UNSUPPORTED);
    expect_error("IPCCACHE_SYNC");
    expect_ok(ipc_handle_release_async(&ref, NULL));
    eventually(stats().mappings_in_use == 0);
}

TEST(memory_of_a_hidden_gpu_is_mapped_but_not_copied, .in.env = {"ROCR_VISIBLE_DEVICES=1"})
{
    struct shared buffer = share(peer_start(.env = {"ROCR_VISIBLE_DEVICES=0"}), BLOCK);
    ipccache_ref_t ref;
    char byte;
    expect_ok(ipc_handle_acquire(&ref, &buffer.desc, 0));
    expect(kfdsim_find()->is_mapped(1, ref.ptr));
    expect_status(ipccache_read(&byte, &buffer.desc, 0, 1, NULL), IPCCACHE_ERR_UNSUPPORTED);
    expect_error("ROCR_VISIBLE_DEVICES");
    expect_ok(ipc_handle_release(&ref));
}

/* Needs a machine with no links between its cards. */
TEST(a_device_with_no_path_is_refused)
{
    struct shared buffer = share(peer_start(), BLOCK);
    ipccache_ref_t ref;
    expect_status(ipc_handle_acquire(&ref, &buffer.desc, 1), IPCCACHE_ERR_ACCESS);
    expect_error("no path");
    expect_status(ipccache_peer_enable(0, 1), IPCCACHE_ERR_ACCESS);
    eventually(kfdsim_find()->foreign_buffers() == 0);
    touch(NULL, &buffer);
}

TEST(naming_no_device_succeeds_though_device_0_has_no_path)
{
    struct peer *owner = peer_start();
    struct shared buffer = {.size = BLOCK};
    peer_call(owner, share_on_device_1, &buffer);
    ipccache_ref_t ref;
    ipccache_ref_t refused;
    void *ptr;
    char bytes[SAMPLE];
    expect_ok(ipc_handle_acquire(&ref, &buffer.desc, IPCCACHE_CURRENT_DEVICE));
    expect(kfdsim_find()->is_mapped(1, ref.ptr));
    expect_ok(ipc_handle_open(&ptr, buffer.handle));
    expect_status(ipc_handle_acquire(&refused, &buffer.desc, 0), IPCCACHE_ERR_ACCESS);
    expect_error("no path");
    expect_ok(ipc_handle_close(ptr));
    expect_ok(ipc_handle_release(&ref));
    expect_ok(ipccache_read(bytes, &buffer.desc, 0, SAMPLE, IPCCACHE_SYNC));
    expect_pattern(bytes, SAMPLE, buffer.seed, 0);
    expect_eq(stats().driver_opens, 1);
}
