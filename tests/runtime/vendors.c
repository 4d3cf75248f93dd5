/* CUDA and HIP in one process. The kit is CUDA's, and HIP's double is loaded beside it. */
#include "harness/teardown.h"
#include "harness/test.h"

#include <ipccache/vendor.h>
#include <string.h>

enum {
    NEEDS = CAP_CUDA | CAP_DOUBLE,
    SEED = 77
};

static void *hip_library(void)
{
    static void *library;
    if (!library)
        library = dlopen(HIP_DOUBLE_PATH, RTLD_NOW);
    expect(library);
    return library;
}

#define HIP(name, ...) ((int (*)(__VA_ARGS__))dlsym(hip_library(), #name))
#define HIP_DRIVER(name) DOUBLE_FIND(hip_library(), double_##name)

/* The CPU can reach a double's device memory. */
static void share_hip_here(void *arg)
{
    struct shared *shared = arg;
    expect_zero(HIP(hipMalloc, void **, size_t)(&shared->ptr, BLOCK));
    memset(shared->ptr, SEED, BLOCK);
    expect_ok(ipc_handle_export(&shared->desc, shared->ptr, BLOCK));
    expect_ok(ipc_handle_get(shared->handle, shared->ptr));
}

static void free_hip_here(void *arg)
{
    const struct shared *shared = arg;
    expect_zero(HIP(hipFree, void *)(shared->ptr));
}

struct both {
    struct peer *owner;
    struct shared cuda, hip;
};

/* Each side uses CUDA first. */
static struct both share_both(void)
{
    teardown_note_start(false); /* HIP's double keeps fds too */
    struct both both = {.owner = peer_start()};
    both.cuda = share(both.owner, BLOCK);
    peer_call(both.owner, share_hip_here, &both.hip);
    touch(NULL, &both.cuda);
    expect_zero(HIP(hipSetDevice, int)(0));
    return both;
}

static ipccache_backend_t backend_of(const void *ptr)
{
    ipccache_memory_info_t info;
    expect_ok(ipccache_query(&info, sizeof(info), ptr, 1));
    return info.backend;
}

TEST(export_and_query_ask_each_vendor, .needs = NEEDS)
{
    teardown_note_start(false);
    struct shared cuda = share(NULL, BLOCK);
    struct shared hip;
    share_hip_here(&hip);
    expect_eq(backend_of(cuda.ptr), IPCCACHE_BACKEND_CUDA);
    expect_eq(backend_of(hip.ptr), IPCCACHE_BACKEND_HIP);
    expect_eq(backend_of(&hip), IPCCACHE_BACKEND_HOST);
    ipccache_desc_info_t info;
    expect_ok(ipccache_desc_info(&info, sizeof(info), &hip.desc));
    expect(info.backend == IPCCACHE_BACKEND_HIP && info.device == 0);

    ipccache_desc_t again;
    long asked = HIP_DRIVER(calls)("hipPointerGetAttributes");
    expect_ok(ipc_handle_export(&again, hip.ptr, BLOCK));
    expect_zero(memcmp(&again, &hip.desc, ipccache_desc_size(&again)));
    expect_eq(HIP_DRIVER(calls)("hipPointerGetAttributes"), asked);
    expect_ok(ipccache_reclaim(PATIENCE_MS));
    expect_eq(stats().exports, 2);
    free_hip_here(&hip);
    eventually(stats().exports == 1);
}

TEST(each_descriptor_is_mapped_and_closed_by_its_own_vendor, .needs = NEEDS)
{
    struct both both = share_both();
    for (int round = 0; round < 2; round++) {
        ipccache_ref_t ref;
        expect_ok(ipc_handle_acquire(&ref, &both.hip.desc, IPCCACHE_CURRENT_DEVICE));
        expect_eq(((const char *)ref.ptr)[BLOCK - 1], SEED);
        let_go(NULL, ref);
        touch(NULL, &both.cuda);
    }
    expect_eq(stats().misses, 2);
    expect_eq(HIP_DRIVER(count)(DOUBLE_MAPPINGS), 1);
    peer_call(both.owner, free_hip_here, &both.hip);
    eventually(HIP_DRIVER(count)(DOUBLE_MAPPINGS) == 0 && stats().mappings == 1);
    expect_eq(DRIVER(count)(DOUBLE_MAPPINGS), 1);
    peer_kill(both.owner);
}

TEST(a_stream_is_of_the_vendor_whose_memory_it_copies, .needs = NEEDS)
{
    struct both both = share_both();
    struct shared host = share_kind(both.owner, BLOCK, MEMORY_HOST);
    struct shared own;
    share_hip_here(&own);
    void *stream;
    expect_zero(HIP(hipStreamCreateWithFlags, void **, unsigned)(&stream, 1));

    char byte = 0;
    ipccache_ref_t ref;
    expect_ok(ipccache_read(&byte, &both.hip.desc, 0, 1, stream));
    expect_ok(ipccache_read(own.ptr, &host.desc, 0, SAMPLE, stream));
    expect_ok(ipc_handle_acquire(&ref, &own.desc, IPCCACHE_CURRENT_DEVICE));
    expect_ok(ipc_handle_release_async(&ref, stream));
    eventually(stats().releases_pending == 0);
    expect_zero(HIP(hipStreamSynchronize, void *)(stream));
    expect_eq(byte, SEED);
    expect_eq(HIP_DRIVER(calls)("hipStreamAddCallback"), 3);
    expect_zero(DRIVER(calls)("cuEventRecord"));

    expect_status(ipccache_read(own.ptr, &both.cuda.desc, 0, 1, IPCCACHE_SYNC),
                  IPCCACHE_ERR_UNSUPPORTED);
    expect_error("between cuda and hip");
    expect_zero(HIP(hipStreamDestroy, void *)(stream));
    free_hip_here(&own);
    peer_kill(both.owner);
}

TEST(a_vendors_signature_names_it_and_a_plain_open_goes_to_the_first, .needs = NEEDS)
{
    struct both both = share_both();
    for (int round = 0; round < 2; round++) {
        void *ptr;
        expect_zero(ipccache_vendor_open(
            IPCCACHE_BACKEND_HIP,
            HIP(hipIpcOpenMemHandle, void **, ipccache_vendor_handle_t, unsigned), &ptr,
            both.hip.handle, 1));
        expect_eq(*(const char *)ptr, SEED);
        expect_zero(
            ipccache_vendor_close(IPCCACHE_BACKEND_HIP, HIP(hipIpcCloseMemHandle, void *), ptr));
        touch_handle(NULL, &both.cuda);
    }
    expect_eq(HIP_DRIVER(count)(DOUBLE_OPENS), 1);
    expect_eq(stats().driver_opens, 2);
    peer_kill(both.owner);
}

TEST(a_named_back_end_rules_out_the_other, .needs = NEEDS)
{
    expect_ok(ipccache_configure("BACKEND", "cuda"));
    struct both both = share_both();
    expect_status(acquire_status(NULL, &both.hip), IPCCACHE_ERR_NO_BACKEND);
    expect_error("IPCCACHE_BACKEND rules out");
    peer_kill(both.owner);
}

TEST(a_back_end_can_be_ruled_out_until_sharing_begins, .needs = CAP_GPU)
{
    struct shared theirs = share(peer_start(), BLOCK);
    expect_eq(backend_of(memory_alloc(BLOCK, MEMORY_DEVICE)), kit->backend);
    expect_ok(ipccache_configure("BACKEND", "host"));
    expect_status(acquire_status(NULL, &theirs), IPCCACHE_ERR_NO_BACKEND);
    expect_ok(ipccache_configure("BACKEND", "auto"));
    touch(NULL, &theirs);
}
