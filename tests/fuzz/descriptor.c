/* Damaged descriptors, given to every call that takes one. Most get a fresh checksum, as a faulty
 * or a later release would give them. Whatever a call accepts must show the exported bytes. */
#include "base/clock.h"
#include "fake_owner.h"

#include <stdlib.h>

enum option {
    OWN = 1 << 0,
    PLAIN = 1 << 1,
    WARM = 1 << 2, /* the true descriptor is held, so the damaged one meets the hit path */
    STALE_RANGE_CHECK = 1 << 3,
    STALE_CHECKSUM = 1 << 4,
    MISALIGNED = 1 << 5,
    TRY = 1 << 6,
    NO_TEMPLATE = 1 << 7,
};

static struct fake_exports own, foreign;

static void export_own(struct descriptor *descriptor, unsigned char *memory)
{
    ipccache_desc_t desc;
    fuzz_fill(memory);
    REQUIRE_OK(ipc_handle_export(&desc, memory, FUZZ_MEMORY_SIZE));
    REQUIRE_OK(descriptor_decode(&desc, descriptor));
}

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc;
    (void)argv;
    static unsigned char plain[FUZZ_MEMORY_SIZE];
    void *memory;
    fuzz_start();
    fake_start();
    fake_export(&foreign);
    REQUIRE_OK(ipccache_host_alloc(&memory, FUZZ_MEMORY_SIZE));
    export_own(&own.host, memory);
    export_own(&own.plain, plain);
    return 0;
}

/* Unlike descriptor_seal(), it leaves the version and the length as they are. */
static void mend(struct descriptor *descriptor, unsigned options)
{
    struct descriptor_head *head = &descriptor->head;
    if (!(options & STALE_RANGE_CHECK))
        head->range_check = descriptor_range_check(head->key, head->offset, head->size);
    if (!(options & STALE_CHECKSUM) && head->length <= sizeof(*descriptor))
        descriptor->checksum = descriptor_checksum(descriptor);
}

static void acquire(const ipccache_desc_t *desc, const struct descriptor_head *head, int device,
                    bool try)
{
    ipccache_ref_t ref = {0};
    ipccache_status_t status;
    uint64_t deadline = clock_after(FUZZ_PATIENCE_MS * CLOCK_MS);
    while ((status = (try ? ipc_handle_try_acquire : ipc_handle_acquire)(&ref, desc, device)) ==
           IPCCACHE_ERR_AGAIN)
        REQUIRE(try && clock_pause(deadline));
    if (!fuzz_succeeded(status)) {
        REQUIRE(!ref.ptr && !ref.size);
        return;
    }
    REQUIRE(ref.size == head->size &&
            descriptor_range_fits(head->offset, head->size, FUZZ_MEMORY_SIZE));
    const unsigned char *bytes = ref.ptr;
    REQUIRE(bytes[0] == fuzz_byte_at(head->offset));
    REQUIRE(bytes[ref.size - 1] == fuzz_byte_at(head->offset + ref.size - 1));
    REQUIRE_OK(ipc_handle_release(&ref));
}

static void copy(const ipccache_desc_t *desc, const struct descriptor_head *head, size_t offset,
                 bool address_is_forgeable)
{
    unsigned char byte;
    if (!fuzz_succeeded(ipccache_read(&byte, desc, offset, 1, IPCCACHE_SYNC)) ||
        address_is_forgeable)
        return;
    REQUIRE(offset < head->size && head->offset + offset < FUZZ_MEMORY_SIZE);
    REQUIRE(byte == fuzz_byte_at(head->offset + offset));
    REQUIRE_OK(ipccache_write(desc, offset, &byte, 1, IPCCACHE_SYNC));
}

static void use(const ipccache_desc_t *desc, const struct descriptor *given, unsigned options,
                struct input *input)
{
    struct descriptor decoded;
    ipccache_desc_info_t info;
    bool sound = fuzz_succeeded(descriptor_decode(desc, &decoded));
    REQUIRE(sound == fuzz_succeeded(ipccache_desc_info(&info, sizeof(info), desc)));
    if (sound)
        REQUIRE(memcmp(&decoded, given, ipccache_desc_size(desc)) == 0 &&
                descriptor_range_fits(info.offset, info.size, info.allocation_size));
    acquire(desc, &given->head, (int8_t)input_byte(input) - 1, options & TRY);
    /* A peer's plain memory is wherever its descriptor says, so that is never written. */
    copy(desc, &given->head, input_size(input, 0, 2 * FUZZ_MEMORY_SIZE),
         !(options & OWN) && ((options & PLAIN) || given->head.kind == IPCCACHE_KIND_PLAIN));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct input input = {data, size};
    unsigned options = input_byte(&input);
    const struct fake_exports *exports = options & OWN ? &own : &foreign;
    struct descriptor descriptor = options & PLAIN ? exports->plain : exports->host;
    unsigned char byte;
    if (options & WARM)
        REQUIRE_OK(ipccache_read(&byte, (void *)&descriptor, 0, 1, IPCCACHE_SYNC));
    if (options & NO_TEMPLATE)
        memset(&descriptor, 0, sizeof(descriptor));
    input_damage(&input, &descriptor, sizeof(descriptor));
    mend(&descriptor, options);

    /* Only the bytes that have to travel, so that the sanitizer sees a read past them. */
    size_t length = ipccache_desc_size((void *)&descriptor);
    REQUIRE(length <= sizeof(descriptor));
    length = length ? length : sizeof(descriptor);
    size_t shift = options & MISALIGNED ? 1 : 0;
    unsigned char *buffer = malloc(shift + length);
    REQUIRE(buffer);
    memcpy(buffer + shift, &descriptor, length);
    if (descriptor_kind_is_plain(descriptor.head.kind)) /* as decoding gives it */
        descriptor.head.kind = IPCCACHE_KIND_PLAIN;
    use((void *)(buffer + shift), &descriptor, options, &input);
    free(buffer);

    ipccache_stats_t stats;
    REQUIRE_OK(ipccache_trim());
    REQUIRE_OK(ipccache_stats(&stats, sizeof(stats)));
    REQUIRE(stats.mappings == 0);
    fuzz_require_few_fds();
    return 0;
}
