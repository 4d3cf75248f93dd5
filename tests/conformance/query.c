/* Asking what memory is and what a descriptor says, and refusing what cannot be shared. */
#include "harness/test.h"

#include <stdlib.h>
#include <string.h>

static ipccache_memory_info_t query(const void *ptr, size_t size)
{
    ipccache_memory_info_t info;
    expect_ok(ipccache_query(&info, sizeof(info), ptr, size));
    return info;
}

static ipccache_desc_info_t describe(const ipccache_desc_t *desc)
{
    ipccache_desc_info_t info;
    expect_ok(ipccache_desc_info(&info, sizeof(info), desc));
    return info;
}

static ipccache_kind_t ordinary_kind(void)
{
    return kit_has(CAP_GPU) ? IPCCACHE_KIND_DEVICE : IPCCACHE_KIND_HOST;
}

static ipccache_memory_info_t expect_allocation(char *base, ipccache_kind_t kind)
{
    bool host = kind == IPCCACHE_KIND_HOST;
    ipccache_memory_info_t info = query(base + 100, 1000);
    expect_eq(info.kind, kind);
    expect_eq(info.backend, host ? IPCCACHE_BACKEND_HOST : kit->backend);
    expect_eq(info.device, host ? -1 : 0);
    expect(info.base == base);
    expect_eq(info.size, BLOCK);
    expect_eq(query(base + BLOCK - 1, 0).size, BLOCK);
    return info;
}

static void expect_mappable(enum memory_kind memory, ipccache_kind_t kind)
{
    ipccache_memory_info_t info = expect_allocation(memory_alloc(BLOCK, memory), kind);
    expect_eq(info.share, IPCCACHE_SHARE_MAP);
    expect(!info.remedy);
}

TEST(query_describes_each_kind_of_mappable_memory_and_starts_nothing)
{
    expect_mappable(MEMORY_DEVICE, ordinary_kind());
    expect_mappable(MEMORY_HOST, IPCCACHE_KIND_HOST);
    if (kit_has(CAP_VMM))
        expect_mappable(MEMORY_VMM, IPCCACHE_KIND_VMM);
    if (kit_has(CAP_POOL_KIND))
        expect_mappable(MEMORY_POOL, IPCCACHE_KIND_POOL);
    expect_zero(stats().exports);
    expect_zero(library_threads().count);
    expect_zero(scratch_count_files(getenv("IPCCACHE_DIR")));
}

static void expect_copied(enum memory_kind memory)
{
    char *ptr = (char *)memory_alloc(BLOCK, memory) + 100;
    ipccache_memory_info_t info = query(ptr, 1000);
    expect_eq(info.kind, IPCCACHE_KIND_PLAIN);
    expect_eq(info.share, IPCCACHE_SHARE_COPY);
    expect_eq(info.device, -1);
    expect(info.base == ptr);
    expect_eq(info.size, 1000);
}

TEST(query_says_that_plain_and_pinned_memory_would_be_copied, .in.env = {"IPCCACHE_XPMEM=n"})
{
    expect_copied(MEMORY_PLAIN);
    if (kit_has(CAP_GPU))
        expect_copied(MEMORY_PINNED);
}

TEST(query_names_the_device_whichever_is_current, .needs = CAP_TWO_DEVICES)
{
    expect_zero(tools->set_device(1));
    void *ptr = memory_alloc(BLOCK, MEMORY_DEVICE);
    expect_zero(tools->set_device(0));
    expect_eq(query(ptr, 0).device, 1);
}

TEST(query_gives_the_vmm_chunks_under_a_range, .needs = CAP_VMM)
{
    void *reserved = NULL;
    expect_zero(kit->vmm_reserve(&reserved, 4 * VMM_CHUNK));
    char *base = reserved;
    for (size_t i = 0; i < 4; i++)
        expect_zero(kit->vmm_map(base + i * VMM_CHUNK, VMM_CHUNK, MEMORY_VMM));
    ipccache_memory_info_t info = query(base + 2 * VMM_CHUNK - 1, 2);
    expect(info.base == base + VMM_CHUNK);
    expect_eq(info.size, 2 * VMM_CHUNK);
    for (size_t i = 0; i < 4; i++)
        expect_zero(kit->vmm_unmap(base + i * VMM_CHUNK, VMM_CHUNK));
    expect_zero(kit->vmm_unreserve(base, 4 * VMM_CHUNK));
}

TEST(query_advises_against_a_range_below_min_size, .in.env = {"IPCCACHE_MIN_SIZE=4K"})
{
    void *ptr = memory_alloc(BLOCK, MEMORY_DEVICE);
    expect_eq(query(ptr, 4 * KIB - 1).share, IPCCACHE_SHARE_SMALL);
    expect_eq(query(ptr, 4 * KIB).share, IPCCACHE_SHARE_MAP);
    expect_eq(query(ptr, 0).share, IPCCACHE_SHARE_MAP);
    expect_eq(query(memory_alloc(100, MEMORY_PLAIN), 100).share, IPCCACHE_SHARE_SMALL);
    ipccache_desc_t desc;
    expect_ok(ipc_handle_export(&desc, ptr, 1));
}

TEST(query_refuses_bad_arguments_and_writes_no_more_than_it_is_given)
{
    char *ptr = memory_alloc(BLOCK, MEMORY_DEVICE);
    ipccache_memory_info_t info;
    expect_status(ipccache_query(NULL, sizeof(info), ptr, 1), IPCCACHE_ERR_INVALID);
    expect_status(ipccache_query(&info, sizeof(info), NULL, 1), IPCCACHE_ERR_INVALID);
    expect_status(ipccache_query(&info, sizeof(info), ptr + 1, BLOCK), IPCCACHE_ERR_INVALID);
    expect_status(ipccache_query(&info, sizeof(info), ptr, SIZE_MAX), IPCCACHE_ERR_INVALID);
    memset(&info, 0x5a, sizeof(info));
    expect_ok(ipccache_query(&info, offsetof(ipccache_memory_info_t, size), ptr, 1));
    expect(info.base == ptr);
    expect(info.size == UINT64_C(0x5a5a5a5a5a5a5a5a));
}

static void expect_unshareable(enum memory_kind memory, ipccache_kind_t kind, const char *way)
{
    char *ptr = memory_alloc(BLOCK, memory);
    ipccache_memory_info_t info = expect_allocation(ptr, kind);
    expect_eq(info.share, IPCCACHE_SHARE_NONE);
    expect(info.remedy);
    expect_text(info.remedy, way);

    ipccache_desc_t desc;
    unsigned char handle[IPCCACHE_HANDLE_SIZE];
    expect_status(ipc_handle_export(&desc, ptr, BLOCK), IPCCACHE_ERR_UNSUPPORTED);
    expect_error(info.remedy);
    /* No code means that the driver was not asked. */
    expect_zero(ipccache_last_driver_error());
    expect_status(ipc_handle_get(handle, ptr), IPCCACHE_ERR_UNSUPPORTED);
    expect_zero(ipccache_last_driver_error());
    expect_zero(stats().exports);
}

TEST(managed_memory_is_refused_with_the_remedy, .needs = CAP_MANAGED)
{
    expect_unshareable(MEMORY_MANAGED, IPCCACHE_KIND_MANAGED, "lloc");
}

TEST(the_default_pool_is_refused_with_the_remedy, .needs = CAP_POOL_KIND)
{
    expect_unshareable(MEMORY_DEFAULT_POOL, IPCCACHE_KIND_POOL, "handle type");
}

TEST(vmm_memory_without_a_handle_type_is_refused_with_the_remedy, .needs = CAP_PRIVATE_VMM)
{
    expect_unshareable(MEMORY_VMM_PRIVATE, IPCCACHE_KIND_VMM, "MemCreate");
}

TEST(vmm_memory_has_no_native_handle, .needs = CAP_VMM)
{
    unsigned char handle[IPCCACHE_HANDLE_SIZE];
    expect_status(ipc_handle_get(handle, memory_alloc(VMM_CHUNK, MEMORY_VMM)),
                  IPCCACHE_ERR_UNSUPPORTED);
    expect_error("ipc_handle_export");
}

TEST(desc_info_describes_a_range_without_its_owner, .in.env = {"IPCCACHE_XPMEM=n"})
{
    struct peer *owner = peer_start();
    struct shared theirs = share(owner, BLOCK);
    struct shared plain = share_kind(owner, 1000, MEMORY_PLAIN);
    peer_stop(owner);
    ipccache_desc_info_t info = describe(&theirs.desc);
    expect_eq(info.backend, kit->backend);
    expect_eq(info.kind, ordinary_kind());
    expect_eq(info.share, IPCCACHE_SHARE_MAP);
    expect_eq(info.device, kit_has(CAP_GPU) ? 0 : -1);
    expect(!info.own && info.local);
    expect_eq(describe(&plain.desc).share, IPCCACHE_SHARE_COPY);
    expect(describe(&plain.desc).owner == info.owner);
    expect_zero(stats().misses);
    peer_continue(owner);

    ipccache_desc_t desc;
    expect_ok(ipc_handle_export(&desc, (char *)memory_alloc(BLOCK, MEMORY_DEVICE) + 100, 1000));
    ipccache_desc_info_t own = describe(&desc);
    expect(own.own && own.owner != info.owner);
    expect_eq(own.offset, 100);
    expect_eq(own.size, 1000);
    expect_eq(own.allocation_size, BLOCK);
    expect_zero(memcmp(own.device_uuid, info.device_uuid, sizeof(info.device_uuid)));

    desc.bytes[ipccache_desc_size(&desc) - 1] ^= 1;
    expect_status(ipccache_desc_info(&own, sizeof(own), &desc), IPCCACHE_ERR_INVALID);
}
