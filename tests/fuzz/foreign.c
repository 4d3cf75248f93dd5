/* Damaged foreign handles and wrong ranges of regions. Whatever a call accepts must show the
 * exported bytes. */
#include "fake_owner.h"

#include <stdlib.h>

enum option {
    OWN = 1 << 0,
    WARM = 1 << 1, /* the true handle is cached, so the damaged one meets the hit path */
    ANNOUNCE = 1 << 2,
    NO_HANDLE = 1 << 3,
    NO_POINTER_DATA = 1 << 4,
    REVOKE = 1 << 5,
};

static unsigned char *own;
static struct fake_exports theirs;

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc;
    (void)argv;
    void *memory;
    fuzz_start();
    fake_start();
    fake_export(&theirs);
    REQUIRE_OK(ipccache_host_alloc(&memory, FUZZ_MEMORY_SIZE));
    fuzz_fill(own = memory);
    return 0;
}

static void require_bytes(ipccache_ref_t *ref, size_t offset)
{
    const unsigned char *bytes = ref->ptr;
    REQUIRE(descriptor_range_fits(offset, ref->size, FUZZ_MEMORY_SIZE));
    REQUIRE(bytes[0] == fuzz_byte_at(offset));
    REQUIRE(bytes[ref->size - 1] == fuzz_byte_at(offset + ref->size - 1));
    REQUIRE_OK(ipc_handle_release(ref));
}

static void acquire(const ipccache_foreign_t *foreign, size_t size, int device)
{
    ipccache_ref_t ref = {0};
    if (fuzz_succeeded(ipc_handle_acquire_foreign(&ref, foreign, size, device)))
        require_bytes(&ref, 0);
    REQUIRE(!ref.ptr && !ref.size);
}

static void use_foreign(struct input *input, unsigned options)
{
    unsigned char handle[IPCCACHE_HANDLE_SIZE];
    memcpy(handle, theirs.host.handle, sizeof(handle));
    if (options & OWN)
        REQUIRE_OK(ipc_handle_get(handle, own));
    struct {
        ipccache_foreign_t known;
        uint64_t later[2];
    } grown = {.known = {.type = IPCCACHE_FOREIGN_LEGACY, .handle = handle, .owner = 1, .id = 2}};
    if (options & WARM)
        acquire(&grown.known, sizeof(grown.known), 0);

    input_damage(input, &grown, sizeof(grown));
    input_damage(input, handle, sizeof(handle));
    grown.known.handle = options & NO_HANDLE ? NULL : handle;
    grown.known.pointer_data = options & NO_POINTER_DATA ? NULL : handle;
    /* Only as many bytes as it claims to have, so that the sanitizer sees a read past them. */
    size_t size = input_size(input, sizeof(grown.known), sizeof(grown));
    void *given = malloc(size + !size);
    REQUIRE(given);
    memcpy(given, &grown, size);
    if (options & ANNOUNCE)
        (void)fuzz_succeeded(
            ipccache_announce(own + input_size(input, 0, FUZZ_MEMORY_SIZE - 1), given, size));
    acquire(given, size, (int8_t)input_byte(input) - 1);
    free(given);
}

static void use_region(struct input *input, unsigned options)
{
    size_t start = input_size(input, 100, FUZZ_MEMORY_SIZE - 1);
    size_t whole = input_size(input, 1000, 2 * FUZZ_MEMORY_SIZE);
    ipccache_region_t *region = NULL;
    bool registered = fuzz_succeeded(ipccache_register(&region, own + start, whole));
    REQUIRE(registered == descriptor_range_fits(start, whole, FUZZ_MEMORY_SIZE));
    if (options & REVOKE)
        REQUIRE_OK(ipccache_revoke(own, 0, FUZZ_PATIENCE_MS));

    struct {
        ipccache_region_t *region;
        uintptr_t ptr;
        size_t size;
    } call = {region, (uintptr_t)own + start, 1};
    input_damage(input, &call, sizeof(call));
    size_t offset = call.ptr - (uintptr_t)own;
    ipccache_desc_t desc;
    bool right = registered && call.region == region && !(options & REVOKE) &&
                 descriptor_range_fits(offset - start, call.size, whole);
    REQUIRE(right == fuzz_succeeded(ipc_handle_export_region(&desc, call.region, (void *)call.ptr,
                                                             call.size)));
    ipccache_ref_t ref;
    if (right) {
        REQUIRE_OK(ipc_handle_acquire(&ref, &desc, 0));
        require_bytes(&ref, offset);
    }
    if (call.region != region)
        REQUIRE(!fuzz_succeeded(ipccache_deregister(call.region)));
    REQUIRE(registered == fuzz_succeeded(ipccache_deregister(region)));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct input input = {data, size};
    unsigned options = input_byte(&input);
    use_foreign(&input, options);
    use_region(&input, options);

    ipccache_stats_t stats;
    REQUIRE_OK(ipccache_trim());
    REQUIRE_OK(ipccache_stats(&stats, sizeof(stats)));
    REQUIRE(stats.mappings == 0 && stats.exports <= 1);
    fuzz_require_few_fds();
    return 0;
}
