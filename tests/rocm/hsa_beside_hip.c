/* HIP and ROCr in one process, and between two. Each process starts with ROCr alone. */
#include "hsa_beside_hip.h"
#include "harness/parcel.h"
#include "harness/test.h"
#include "kfdsim/control.h"

enum {
    ODD_SIZE = 3 * MIB + 1000
};

const struct backend_tools *hip_start(void)
{
    static bool started;
    const struct backend_tools *hip = backend_tools(IPCCACHE_BACKEND_HIP);
    char why[128];
    expect(started || hip->start(why, sizeof(why)) > 0);
    started = true;
    return hip;
}

void *hip_function(const char *name)
{
    static const char *const sonames[] = {HIP_SONAMES};
    void *library = NULL;
    for (size_t i = 0; !library && i < COUNT_OF(sonames); i++)
        library = dlopen(sonames[i], RTLD_LAZY | RTLD_NOLOAD);
    /* By version, which the preload library does not intercept. */
    void *function = library ? dlvsym(library, name, "hip_4.2") : NULL;
    expect(function);
    return function;
}

void hip_alloc(void *arg)
{
    struct shared *shared = arg;
    expect_zero(hip_start()->alloc(&shared->ptr, shared->size));
    memory_fill_ends(shared->ptr, shared->size, shared->seed);
}

void hip_free(void *shared)
{
    expect_zero(hip_start()->free(((struct shared *)shared)->ptr));
}

void hip_share(void *shared)
{
    hip_alloc(shared);
    share_again(NULL, shared);
}

bool hip_knows(void *ptr)
{
    void *base = NULL;
    size_t size = 0;
    return HIP_CALL(hipMemGetAddressRange)(&base, &size, ptr) == HIP_OK && base == ptr;
}

static ipccache_desc_info_t info_of(const struct shared *shared)
{
    ipccache_desc_info_t info;
    expect_ok(ipccache_desc_info(&info, sizeof(info), &shared->desc));
    return info;
}

TEST(hip_keeps_its_memory_and_its_handles_though_rocr_was_found_first)
{
    struct peer *owner = peer_start();
    struct shared before = share(NULL, BLOCK);
    struct shared theirs = {.size = BLOCK, .seed = 7};
    peer_call(owner, hip_share, &theirs);
    touch(owner, &before);

    hip_start();
    void *ptr;
    expect_ok(ipc_handle_open(&ptr, theirs.handle));
    expect(hip_knows(ptr));
    expect_ok(ipc_handle_close(ptr));
    struct shared ours = {.size = BLOCK, .seed = 8};
    hip_share(&ours);
    struct shared after = share(NULL, BLOCK);
    expect_eq(info_of(&ours).backend, IPCCACHE_BACKEND_HIP);
    expect_eq(info_of(&before).backend, IPCCACHE_BACKEND_HSA);
    expect_eq(info_of(&after).backend, IPCCACHE_BACKEND_HSA);
    touch(owner, &ours);
    touch(owner, &after);
    hip_free(&ours);
    peer_call(owner, hip_free, &theirs);
}

/* By its descriptor and by its handle, with one tracked mapping. */
static void *expect_opens_both_ways(const struct shared *buffer)
{
    void *ptr;
    expect_ok(ipc_handle_open(&ptr, buffer->handle));
    expect_zero(stats().mappings_untracked);
    ipccache_ref_t ref = hold(NULL, buffer);
    expect(ref.ptr == ptr);
    let_go(NULL, ref);
    expect_ok(ipc_handle_close(ptr));
    touch(NULL, buffer);
    expect_eq(stats().driver_opens, 1);
    return ptr;
}

static void expect_comes_back(void)
{
    eventually(stats().mappings == 0 && kfdsim_find()->foreign_buffers() == 0);
}

TEST(rocr_alone_opens_hips_memory)
{
    struct peer *owner = peer_start();
    struct shared buffer = {.size = ODD_SIZE, .seed = 7};
    peer_call(owner, hip_share, &buffer);
    expect_opens_both_ways(&buffer);
    expect_zero(count_maps(HIP_FILE_PREFIX));
    peer_call(owner, hip_free, &buffer);
    expect_comes_back();
}

TEST(hip_opens_rocrs_memory_as_its_own)
{
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, ODD_SIZE);
    hip_start();
    expect(hip_knows(expect_opens_both_ways(&buffer)));
    share_free(owner, &buffer);
    expect_comes_back();
}

void share_on_device_1(void *arg)
{
    struct shared *shared = arg;
    expect_zero(tools->set_device(1));
    *shared = share(NULL, shared->size);
}

static void share_on_second_device(void *arg)
{
    struct shared *buffers = arg;
    expect_zero(hip_start()->set_device(1));
    share_on_device_1(&buffers[0]);
    hip_share(&buffers[1]);
}

TEST(both_name_the_same_device)
{
    struct peer *owner = peer_start();
    struct shared buffers[2] = {{.size = BLOCK}, {.size = BLOCK}};
    peer_call(owner, share_on_second_device, &buffers);
    expect_eq(info_of(&buffers[1]).device, 1);
    hip_start();
    expect_eq(info_of(&buffers[0]).device, 1);
    peer_call(owner, hip_free, &buffers[1]);
}

TEST(the_setting_gives_hips_memory_to_hsa, .in.env = {"IPCCACHE_BACKEND=hsa"})
{
    struct shared buffer = {.size = BLOCK, .seed = 7};
    hip_share(&buffer);
    expect_eq(info_of(&buffer).backend, IPCCACHE_BACKEND_HSA);
    touch(peer_start(), &buffer);
    hip_free(&buffer);
}

static void write_pattern(void *stream, int status, void *ptr)
{
    (void)stream;
    (void)status;
    sleep_ms(50);
    memory_fill(ptr, SAMPLE, 9, 0);
}

TEST(memory_of_either_is_copied_after_a_streams_work)
{
    struct shared remote = share(peer_start(), BLOCK);
    struct shared by_hip = {.size = BLOCK, .seed = 7};
    hip_alloc(&by_hip);
    void *by_rocr = memory_alloc(BLOCK, MEMORY_DEVICE);
    expect_ok(ipccache_read(by_rocr, &remote.desc, 0, SAMPLE, IPCCACHE_SYNC));
    expect_pattern(by_rocr, SAMPLE, remote.seed, 0);

    void *stream;
    expect_zero(HIP_CALL(hipStreamCreateWithFlags)(&stream, HIP_STREAM_NON_BLOCKING));
    expect_zero(HIP_CALL(hipStreamAddCallback)(stream, write_pattern, by_rocr, 0));
    expect_ok(ipccache_copy(by_hip.ptr, by_rocr, SAMPLE, stream));
    expect_ok(ipccache_write(&remote.desc, 0, by_rocr, SAMPLE, stream));
    expect_zero(HIP_CALL(hipStreamSynchronize)(stream));
    expect_pattern(by_hip.ptr, SAMPLE, 9, 0);
    expect_ok(ipccache_read(by_hip.ptr, &remote.desc, 1, SAMPLE - 1, IPCCACHE_SYNC));
    expect_pattern(by_hip.ptr, SAMPLE - 1, 9, 1);
    eventually(stats().releases_pending == 0);
    hip_free(&by_hip);
}

struct announced {
    struct shared memory;
    struct parcel parcel;
    bool exported_first;
};

/* As a transport on ROCr does with its application's memory. */
static void announce_hips_memory(void *arg)
{
    struct announced *made = arg;
    hip_alloc(&made->memory);
    if (made->exported_first)
        share_again(NULL, &made->memory);
    made->parcel = parcel_make(made->memory.ptr, made->memory.size, MEMORY_DEVICE, 0);
    expect_ok(parcel_announce(&made->parcel, made->memory.ptr));
    share_again(NULL, &made->memory);
}

TEST(an_hsa_handle_of_hips_memory_is_announced_and_tracked)
{
    struct peer *owner = peer_start();
    for (unsigned round = 0; round < 4; round++) {
        if (round == 2)
            hip_start();
        struct announced made = {{.size = ODD_SIZE, .seed = round}, .exported_first = round % 2};
        peer_call(owner, announce_hips_memory, &made);
        ipccache_ref_t ref;
        expect_ok(parcel_acquire(&ref, &made.parcel, IPCCACHE_CURRENT_DEVICE));
        expect_contents(ref.ptr, &made.memory);
        expect_ok(ipc_handle_release(&ref));
        touch_handle(NULL, &made.memory);
        expect_zero(stats().mappings_untracked);
        peer_call(owner, hip_free, &made.memory);
        expect_comes_back();
    }
}
