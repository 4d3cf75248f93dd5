/* Whose calls of ROCr the preload library catches. The tools find ROCr's functions by dlsym. */
#include "harness/test.h"
#include "hsa_beside_hip.h"
#include "kfdsim/control.h"
#include "tools/backend/hsa.h"

#include <stdatomic.h>
#include <string.h>

#define KEEP_ALL "IPCCACHE_KEEP=all", "IPCCACHE_IDLE_TIMEOUT=inf"

static void create(void *arg)
{
    struct shared *shared = arg;
    expect_zero(tools->get(shared->handle, shared->ptr));
}

static void attach_and_detach(const struct shared *shared)
{
    void *ptr;
    expect_zero(tools->open(&ptr, shared->handle));
    expect_contents(ptr, shared);
    expect_zero(tools->close(ptr));
}

TEST(preloaded_calls_on_hips_memory_are_caught_and_tracked, .in.env = {KEEP_ALL})
{
    struct peer *owner = peer_start();
    hip_start();
    const size_t sizes[] = {1000, BLOCK, 3 * MIB + 1000};
    for (unsigned i = 0; i < COUNT_OF(sizes); i++) {
        struct shared buffer = {.size = sizes[i], .seed = i};
        peer_call(owner, hip_alloc, &buffer);
        peer_call(owner, create, &buffer);
        for (int again = 0; again < 3; again++)
            attach_and_detach(&buffer);
        expect_eq(stats().driver_opens, i + 1);
        expect_zero(stats().mappings_untracked);
        peer_call(owner, hip_free, &buffer);
        eventually(stats().mappings == 0 && kfdsim_find()->foreign_buffers() == 0);
    }
}

static void get_by_hip_itself(void *arg)
{
    struct shared *shared = arg;
    hip_alloc(shared);
    expect_zero(HIP_CALL(hipIpcGetMemHandle)((struct hip_handle *)shared->handle, shared->ptr));
    expect_zero(stats().exports);
}

TEST(preloaded_calls_by_hip_are_not_caught, .in.env = {KEEP_ALL})
{
    struct peer *owner = peer_start();
    struct shared buffer = {.size = BLOCK, .seed = 7};
    peer_call(owner, get_by_hip_itself, &buffer);
    hip_start();
    int version = 0;
    expect_zero(HIP_CALL(hipRuntimeGetVersion)(&version));
    struct hip_handle handle;
    __builtin_memcpy(&handle, buffer.handle, sizeof(handle));
    void *ptr;
    expect_zero(HIP_CALL(hipIpcOpenMemHandle)(&ptr, handle, HIP_OPEN_FLAGS(version)));
    expect_contents(ptr, &buffer);
    expect_zero(HIP_CALL(hipIpcCloseMemHandle)(ptr));
    expect_zero(stats().misses);
    attach_and_detach(&buffer); /* whereas the program's are */
    expect_eq(stats().misses, 1);
    peer_call(owner, hip_free, &buffer);
}

TEST(preloaded_calls_by_the_library_are_not_caught, .in.env = {KEEP_ALL})
{
    struct peer *owner = peer_start();
    for (unsigned round = 1; round <= 2; round++) {
        struct shared buffer = share(owner, 2 * BLOCK);
        touch(NULL, &buffer);
        expect_eq(stats().misses, round);
        expect_eq(stats().mappings, 1);
        share_free(owner, &buffer);
        eventually(stats().mappings == 0 && kfdsim_find()->foreign_buffers() == 0);
        hip_start(); /* so that the second goes through HIP */
    }
}

TEST(preloaded_attaches_for_some_agents_share_the_mapping, .in.env = {KEEP_ALL})
{
    struct shared buffer = share(peer_start(), BLOCK);
    for (int gpu = 0; gpu < hsa_tools.gpu_count; gpu++) {
        void *ptr;
        expect_zero(hsa_tools.hsa_amd_ipc_memory_attach(buffer.handle, BLOCK, 1,
                                                        &hsa_tools.gpus[gpu].agent, &ptr));
        expect(kfdsim_find()->is_mapped(gpu, ptr));
        expect_eq(stats().mappings_in_use, 1);
        expect_zero(tools->close(ptr));
    }
    expect_eq(stats().driver_opens, 1);
}

TEST(preloaded_mistakes_get_rocrs_own_answers, .in.env = {KEEP_ALL})
{
    struct shared buffer = share(peer_start(), BLOCK);
    __typeof__(hsa_tools.hsa_amd_ipc_memory_attach) attach = hsa_tools.hsa_amd_ipc_memory_attach;
    attach_and_detach(&buffer);
    void *ptr = NULL;
    void *own = memory_alloc(BLOCK, MEMORY_DEVICE);
    unsigned char handle[IPCCACHE_HANDLE_SIZE];
    expect_eq(attach(buffer.handle, BLOCK, 0, NULL, NULL), ROCR_INVALID_ARGUMENT);
    expect_eq(attach(buffer.handle, BLOCK, 1, NULL, &ptr), ROCR_INVALID_ARGUMENT);
    expect(attach(buffer.handle, BLOCK, 1, &(uint64_t){0}, &ptr) != 0);
    expect_eq(hsa_tools.hsa_amd_ipc_memory_create(own, BLOCK, NULL), ROCR_INVALID_ARGUMENT);
    expect_eq(hsa_tools.hsa_amd_ipc_memory_create(own, KIB, handle), ROCR_INVALID_ARGUMENT);
    expect_eq(tools->close(own), ROCR_INVALID_ARGUMENT);
    expect_eq(tools->close(NULL), ROCR_INVALID_ARGUMENT);
    expect(!ptr);
    expect_zero(stats().exports);
    expect_zero(stats().mappings_in_use);
}

static void expect_revoke_to_fail(void *arg)
{
    const struct shared *shared = arg;
    ipccache_status_t status = ipccache_revoke(shared->ptr, shared->size, 0);
    expect(status == IPCCACHE_ERR_BUSY || status == IPCCACHE_ERR_TIMEOUT);
}

/* Also run where the first card has no path to it. */
TEST(preloaded_attaches_to_a_second_card_are_cached_and_tracked, .in.env = {KEEP_ALL})
{
    struct peer *owner = peer_start();
    struct shared buffer = {.size = BLOCK};
    peer_call(owner, share_on_device_1, &buffer);
    void *ptr;
    for (uint32_t named = 0; named < 2; named++) {
        expect_zero(hsa_tools.hsa_amd_ipc_memory_attach(buffer.handle, BLOCK, named,
                                                        &hsa_tools.gpus[1].agent, &ptr));
        expect_eq(stats().mappings_in_use, 1);
        if (named)
            peer_call(owner, expect_revoke_to_fail, &buffer);
        expect_zero(tools->close(ptr));
    }
    expect_eq(stats().driver_opens, 1);
}

TEST(preloaded_attaches_do_not_serve_a_later_open_of_the_api, .in.env = {KEEP_ALL})
{
    struct shared buffer = share(peer_start(), BLOCK);
    hip_start();
    attach_and_detach(&buffer);
    void *ptr;
    expect_ok(ipc_handle_open(&ptr, buffer.handle));
    expect(hip_knows(ptr));
    expect_ok(ipc_handle_close(ptr));
}

TEST(preloaded_attaches_do_not_serve_a_later_open_of_hip, .in.env = {KEEP_ALL})
{
    struct peer *owner = peer_start();
    struct shared buffer = {.size = BLOCK, .seed = 7};
    peer_call(owner, hip_share, &buffer);
    const struct backend_tools *hip = hip_start();
    attach_and_detach(&buffer);
    void *ptr;
    expect_zero(hip->open(&ptr, buffer.handle));
    expect(hip_knows(ptr));
    expect_eq(stats().driver_opens, 2);
    expect_zero(hip->close(ptr));
    peer_call(owner, hip_free, &buffer);
}

static atomic_uint preload_lookups;

/* Counts the preload library's, which makes one whenever it learns of a function or a caller. */
__attribute__((visibility("default"))) int dladdr(const void *address, Dl_info *info)
{
    Dl_info caller;
    if (dladdr1(__builtin_return_address(0), &caller, NULL, 0) &&
        strstr(caller.dli_fname, "libipccache_preload"))
        preload_lookups++;
    return dladdr1(address, info, NULL, 0);
}

/* The library holds locks around HIP's first create, attach and detach, so a wait for the loader
 * could deadlock with a plug-in's constructor. The test has none, since HIP's own threads would at
 * times wait for it. */
TEST(preloaded_calls_by_hip_do_not_use_the_dynamic_loader)
{
    struct peer *owner = peer_start();
    struct shared theirs = {.size = BLOCK, .seed = 7};
    peer_call(owner, hip_share, &theirs);
    struct shared ours = {.size = BLOCK, .seed = 8};
    hip_alloc(&ours);
    ipccache_memory_info_t info;
    expect_ok(ipccache_query(&info, sizeof(info), &info, 1)); /* binds both vendors */

    unsigned before = preload_lookups;
    expect(before > 0);
    expect_ok(ipc_handle_export(&ours.desc, ours.ptr, ours.size));
    let_go(NULL, hold(NULL, &theirs));
    peer_call(owner, hip_free, &theirs);
    eventually(stats().mappings == 0); /* closed by the library's thread */
    expect_eq(preload_lookups, before);
    hip_free(&ours);
}
