/* The HSA kit: ROCr with no HIP, and so with no streams and no current device. */
#include "tools/backend/hsa.h"
#include "backend/rocr/handle.h"
#include "harness/expect.h"
#include "harness/kit.h"

static unsigned start(void)
{
    return CAP_UNTRACKED | CAP_NO_PTRACE;
}

static unsigned probe(void)
{
    void *ptr = NULL;
    uint32_t handle[IPCCACHE_HANDLE_SIZE / sizeof(uint32_t)];
    expect_zero(tools->alloc(&ptr, VMM_CHUNK));
    expect_zero(tools->get(handle, ptr));
    expect_zero(tools->free(ptr));
    return rocr_mode_of(handle, 0) == ROCR_MODE_LEGACY ? CAP_UNIQUE_HANDLES | CAP_EQUAL_PIDS : 0;
}

static int alloc_pinned(void **ptr, size_t size, enum memory_kind kind)
{
    expect_eq(kind, MEMORY_PINNED);
    uint64_t gpus[HSA_TOOLS_MOST_GPUS];
    for (int i = 0; i < hsa_tools.gpu_count; i++)
        gpus[i] = hsa_tools.gpus[i].agent;
    int code = hsa_tools.hsa_amd_memory_pool_allocate(hsa_tools.cpu.pool, size, 0, ptr);
    return code ? code
                : hsa_tools.hsa_amd_agents_allow_access((uint32_t)hsa_tools.gpu_count, gpus, NULL,
                                                        *ptr);
}

static int free_pinned(void *ptr, enum memory_kind kind)
{
    expect_eq(kind, MEMORY_PINNED);
    return hsa_tools.hsa_amd_memory_pool_free(ptr);
}

const struct kit kit_hsa = {
    .name = "hsa",
    .backend = IPCCACHE_BACKEND_HSA,
    .visible_devices = "ROCR_VISIBLE_DEVICES",
    .start = start,
    .probe = probe,
    .alloc = alloc_pinned,
    .free = free_pinned,
};
