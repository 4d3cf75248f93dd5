/* What each release's IPC calls do, where HIP's manual is silent and the library depends on it. A
 * failure here means that a release differs from what the HIP back end was written for. */
#include "plain.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define FACT(function) SCENARIO(function, .kind = KIND_FACT)

enum {
    INSIDE = 4100,
    FRAGMENT_FLAG_SHIFT = 31, /* in rocr[6] */
    UNWRITTEN_WORD = (int32_t)(UNWRITTEN_BYTE * 0x01010101U)
};

/* Such as 603 for 6.3. */
static int release(void)
{
    int version = 0;
    expect_zero(hipRuntimeGetVersion(&version));
    return version / 100000;
}

/* By the settings. The first fact holds the handles against it. */
static bool in_dmabuf_mode(void)
{
    const char *legacy = getenv("HSA_ENABLE_IPC_MODE_LEGACY");
    return legacy ? strcmp(legacy, "0") == 0 : release() >= 702;
}

static bool same_rocr_handle(const struct buffer *a, const struct buffer *b)
{
    return memcmp(a->handle.rocr, b->handle.rocr, sizeof(a->handle.rocr)) == 0;
}

/* So in that mode a handle's bytes come again with the address. */
FACT(only_a_dmabuf_handle_is_an_address_and_a_pid)
{
    struct buffer buffer = owner_share(MEDIUM);
    const uint32_t *words = buffer.handle.rocr;
    bool has_address = ((uint64_t)words[1] << 32 | words[0]) == (uintptr_t)buffer.ptr;
    expect_eq(has_address, in_dmabuf_mode());
    expect_eq(words[2] == (uint32_t)owner_pid(), in_dmabuf_mode());
}

FACT(only_a_dmabuf_handle_of_hip_7_has_a_token)
{
    struct buffer first = owner_share(MEDIUM);
    struct buffer second = owner_share(MEDIUM);
    expect_eq(first.handle.rocr[7] != second.handle.rocr[7], in_dmabuf_mode() && release() >= 700);
}

FACT(hip_adds_the_size_the_offset_and_later_the_pid_and_the_device)
{
    struct buffer whole = owner_share(MEDIUM);
    struct buffer inside = owner_share_inside(&whole, INSIDE);
    expect(same_rocr_handle(&whole, &inside));
    expect_eq(inside.handle.size, MEDIUM);
    expect_eq(inside.handle.offset, INSIDE);
    expect_eq(inside.handle.pid, release() >= 600 ? owner_pid() : UNWRITTEN_WORD);
    expect_eq(inside.handle.device, release() >= 702 ? 0 : UNWRITTEN_WORD);
    for (size_t i = 0; i < sizeof(inside.handle.unwritten); i++)
        expect_eq(inside.handle.unwritten[i], UNWRITTEN_BYTE);
}

FACT(a_small_allocation_is_a_fragment_with_a_handle_of_its_own)
{
    struct buffer first = owner_share(SMALL);
    struct buffer second = owner_share(SMALL);
    struct buffer large = owner_share(MEDIUM);
    expect_eq(first.handle.rocr[6] >> FRAGMENT_FLAG_SHIFT, 1);
    expect_eq(large.handle.rocr[6] >> FRAGMENT_FLAG_SHIFT, 0);
    expect_eq(first.handle.size, SMALL);
    expect(!same_rocr_handle(&first, &second));
}

FACT(only_hip_7_gives_one_mapping_for_two_opens)
{
    struct buffer buffer = owner_share(MEDIUM);
    void *first = holder_open(&buffer);
    void *second = holder_open(&buffer);
    expect_eq(first == second, release() >= 700);
}

FACT(each_offset_is_a_mapping_of_its_own)
{
    struct buffer whole = owner_share(MEDIUM);
    struct buffer inside = owner_share_inside(&whole, INSIDE);
    void *first = holder_open(&whole);
    void *second = holder_open(&inside);
    expect(first != second);
}

FACT(a_close_takes_any_address_in_the_mapping)
{
    struct buffer buffer = owner_share(MEDIUM);
    char *import = holder_open(&buffer);
    expect_zero(hipIpcCloseMemHandle(import + INSIDE));
}

FACT(rocr_attaches_the_first_half_of_hips_handle)
{
    void *rocr = dlopen("libhsa-runtime64.so.1", RTLD_LAZY | RTLD_NOLOAD);
    int (*attach)(const void *handle, size_t size, uint32_t agent_count, const void *agents,
                  void **ptr) = dlsym(rocr, "hsa_amd_ipc_memory_attach");
    int (*copy)(void *to, const void *from, size_t size) = dlsym(rocr, "hsa_memory_copy");
    int (*detach)(void *ptr) = dlsym(rocr, "hsa_amd_ipc_memory_detach");
    expect(rocr && attach && copy && detach);

    struct buffer buffer = owner_share(MEDIUM);
    void *ptr = NULL;
    unsigned char bytes[FILLED_BYTES] = {0};
    expect_zero(attach(buffer.handle.rocr, MEDIUM, 0, NULL, &ptr));
    expect_zero(copy(bytes, ptr, sizeof(bytes)));
    expect_eq(bytes[0], buffer.byte);
    expect_zero(detach(ptr));
}
