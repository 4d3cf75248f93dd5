/* The preload library tells the owner's side of an unmap before the driver starts on it. */
#include "program.h"

static void unmap_two_chunks(void *ptr)
{
    expect_zero(the_route()->unmap(ptr, 2 * VMM_CHUNK));
}

TEST(an_unmap_ends_the_exports_in_its_range_before_the_driver_gets_it,
     .needs = CAP_VMM | CAP_DOUBLE)
{
    if (!the_route()->unmap)
        skip_test("the CUDA runtime has no VMM");
    void *base;
    ipccache_desc_t descs[3];
    expect_zero(kit->vmm_reserve(&base, COUNT_OF(descs) * VMM_CHUNK));
    char *chunks = base;
    for (size_t i = 0; i < COUNT_OF(descs); i++) {
        expect_zero(kit->vmm_map(chunks + i * VMM_CHUNK, VMM_CHUNK, MEMORY_VMM));
        expect_ok(ipc_handle_export(&descs[i], chunks + i * VMM_CHUNK, VMM_CHUNK));
    }
    const char *call = kit_has(CAP_HIP) ? "hipMemUnmap" : "cuMemUnmap";
    DRIVER(hold)(call, true);
    pthread_t thread = thread_start(unmap_two_chunks, chunks);
    eventually(DRIVER(count)(DOUBLE_WAITING_CALLS) == 1);
    expect_eq(stats().exports, 1);
    DRIVER(hold)(call, false);
    thread_join(thread);
    expect(!DRIVER(is_mapped)(chunks, 1));
    expect_zero(the_route()->unmap(chunks + 2 * VMM_CHUNK, VMM_CHUNK));
    expect_zero(stats().exports);
    expect_zero(kit->vmm_unreserve(base, COUNT_OF(descs) * VMM_CHUNK));
}
