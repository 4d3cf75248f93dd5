/* Descriptors and native handles lead to the owner's memory, through one mapping. */
#include "harness/test.h"

#include <stdlib.h>
#include <string.h>

TEST(a_descriptor_leads_to_the_owners_memory)
{
    struct shared buffer = share(peer_start(), BLOCK);
    ipccache_ref_t ref = hold(NULL, &buffer);
    expect_ok(ipc_handle_release(&ref));
    expect(!ref.ptr && !ref.size && !ref.opaque[0] && !ref.opaque[1]);
}

static void check_and_answer(void *arg)
{
    struct shared *buffer = arg;
    expect_pattern(buffer->ptr, buffer->size, 100, 0);
    memory_fill(buffer->ptr, buffer->size, 200, 0);
}

TEST(each_side_sees_what_the_other_writes)
{
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, BLOCK);
    ipccache_ref_t ref = hold(NULL, &buffer);
    memory_fill(ref.ptr, ref.size, 100, 0);
    peer_call(owner, check_and_answer, &buffer);
    expect_pattern(ref.ptr, ref.size, 200, 0);
    let_go(NULL, ref);
}

static void repeats_are_hits(void (*use)(struct peer *, const struct shared *))
{
    struct shared buffer = share(peer_start(), BLOCK);
    for (int i = 0; i < 100; i++)
        use(NULL, &buffer);
    ipccache_stats_t now = stats();
    expect_eq(now.misses, 1);
    expect_eq(now.hits, 99);
    expect_eq(now.driver_opens, 1);
    expect_eq(now.driver_closes, 0);
    expect_eq(now.mappings, 1);
    expect_eq(now.mappings_in_use, 0);
    expect_eq(now.mappings_untracked, 0);
    expect_eq(now.mapped_bytes, BLOCK);
    expect_eq(now.idle_bytes, BLOCK);
    if (kit_has(CAP_DOUBLE))
        expect_eq(DRIVER(count)(DOUBLE_OPENS), 1);
}

TEST(repeated_acquires_open_the_driver_once)
{
    repeats_are_hits(touch);
}

TEST(repeated_opens_open_the_driver_once)
{
    repeats_are_hits(touch_handle);
}

TEST(a_descriptor_and_a_handle_share_one_mapping_and_count_separately)
{
    struct shared buffer = share(peer_start(), BLOCK);
    ipccache_ref_t ref = hold(NULL, &buffer);
    expect_status(ipc_handle_close(ref.ptr), IPCCACHE_ERR_INVALID);
    void *ptrs[2];
    for (size_t i = 0; i < COUNT_OF(ptrs); i++) {
        expect_ok(ipc_handle_open(&ptrs[i], buffer.handle));
        expect(ptrs[i] == ref.ptr);
    }
    expect_eq(stats().driver_opens, 1);
    let_go(NULL, ref);
    for (size_t i = 0; i < COUNT_OF(ptrs); i++) {
        expect_eq(stats().mappings_in_use, 1);
        expect_ok(ipc_handle_close(ptrs[i]));
    }
    expect_status(ipc_handle_close(ptrs[0]), IPCCACHE_ERR_INVALID);
    expect_eq(stats().mappings_in_use, 0);
}

struct part {
    struct shared whole;
    size_t offset, size;
    ipccache_desc_t desc;
};

static void export_part(void *arg)
{
    struct part *part = arg;
    char *ptr = (char *)part->whole.ptr + part->offset;
    memory_fill(ptr, part->size, part->whole.seed, part->offset);
    expect_ok(ipc_handle_export(&part->desc, ptr, part->size));
}

TEST(any_range_down_to_the_last_three_bytes_gives_the_right_address)
{
    static const size_t sizes[] = {3, 1000, BLOCK, BLOCK + 1001};
    struct peer *owner = peer_start();
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        size_t size = sizes[i];
        struct part part = {.whole = share(owner, size)};
        ipccache_ref_t whole = hold(NULL, &part.whole);
        const size_t ranges[][2] = {{0, 1}, {1, size - 1}, {size / 2, 1}, {size - 3, 3}};
        for (size_t j = 0; j < COUNT_OF(ranges); j++) {
            part.offset = ranges[j][0];
            part.size = ranges[j][1];
            peer_call(owner, export_part, &part);
            ipccache_ref_t ref;
            expect_ok(ipc_handle_acquire(&ref, &part.desc, 0));
            expect(ref.ptr == (char *)whole.ptr + part.offset);
            expect_eq(ref.size, part.size);
            expect_pattern(ref.ptr, ref.size, part.whole.seed, part.offset);
            let_go(NULL, ref);
        }
        let_go(NULL, whole);
    }
    expect_eq(stats().driver_opens, COUNT_OF(sizes));
    expect_eq(stats_of(owner).exports, COUNT_OF(sizes));
}

TEST(a_range_that_is_empty_or_crosses_the_end_is_invalid)
{
    char *ptr = memory_alloc(BLOCK, MEMORY_DEVICE);
    memory_alloc(BLOCK, MEMORY_DEVICE); /* likely to lie right after it */
    ipccache_desc_t desc;
    /* The second round finds the entry of an earlier export. */
    for (int round = 0; round < 2; round++) {
        expect_status(ipc_handle_export(&desc, ptr + BLOCK - 3, 4), IPCCACHE_ERR_INVALID);
        expect_status(ipc_handle_export(&desc, ptr, BLOCK + 1), IPCCACHE_ERR_INVALID);
        expect_status(ipc_handle_export(&desc, ptr + 1, SIZE_MAX), IPCCACHE_ERR_INVALID);
        expect_status(ipc_handle_export(&desc, ptr, 0), IPCCACHE_ERR_INVALID);
        expect_eq(stats().exports, round);
        expect_ok(ipc_handle_export(&desc, ptr, BLOCK));
    }
}

static void get_interior_handle(void *arg)
{
    struct shared *buffer = arg;
    expect_ok(ipc_handle_get(buffer->handle, (char *)buffer->ptr + MIB));
}

TEST(the_handle_of_an_interior_pointer_opens_to_the_base)
{
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, BLOCK);
    touch_handle(NULL, &buffer);
    peer_call(owner, get_interior_handle, &buffer);
    touch_handle(NULL, &buffer);
    expect_eq(stats().driver_opens, 1);
}

TEST(only_a_descriptors_first_bytes_travel_and_at_any_alignment)
{
    struct shared buffer = share(peer_start(), BLOCK);
    size_t size = ipccache_desc_size(&buffer.desc);
    expect_range(size, 1, 160);
    /* It ends with its heap block, so a sanitizer sees a read past it. */
    for (size_t shift = 0; shift < 8; shift++) {
        char *message = malloc(shift + size);
        expect(message);
        memcpy(message + shift, &buffer.desc, size);
        ipccache_ref_t ref;
        expect_ok(ipc_handle_acquire(&ref, (const void *)(message + shift), 0));
        expect_contents(ref.ptr, &buffer);
        let_go(NULL, ref);
        free(message);
    }
    memset(buffer.desc.bytes + size, 0xa5, sizeof(buffer.desc) - size);
    touch(NULL, &buffer);
    expect_ok(ipccache_trim());
    touch(NULL, &buffer);
}

TEST(a_processs_own_descriptor_and_handle_give_the_original_pointer)
{
    struct shared buffer = share(NULL, BLOCK);
    char *inside = (char *)buffer.ptr + 1000;
    expect_ok(ipc_handle_export(&buffer.desc, inside, 24));
    get_interior_handle(&buffer);

    ipccache_ref_t ref;
    void *ptr = NULL;
    expect_ok(ipc_handle_acquire(&ref, &buffer.desc, IPCCACHE_CURRENT_DEVICE));
    expect(ref.ptr == inside && ref.size == 24);
    expect_ok(ipc_handle_open(&ptr, buffer.handle));
    expect(ptr == buffer.ptr);
    expect_eq(stats().driver_opens, 0);
    expect_ok(ipc_handle_close(ptr));
    let_go(NULL, ref);
    expect_ok(ipccache_trim());
    expect_contents(buffer.ptr, &buffer);

    expect_ok(ipccache_revoke(buffer.ptr, 0, PATIENCE_MS));
    expect_status(acquire_status(NULL, &buffer), IPCCACHE_ERR_STALE);
}

static void raw_get(void *arg)
{
    struct shared *buffer = arg;
    expect_zero(tools->get(buffer->handle, buffer->ptr));
}

TEST(the_vendors_own_opens_work_beside_the_cache_in_any_order, .needs = CAP_RAW_IPC)
{
    /* R and r: the vendor's open and close. C and c: ours, the close with a trim. */
    static const char *const orders[] = {"RCrc", "RCcr", "CRrc", "CRcr", "RrCc", "CcRr"};
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, BLOCK);
    struct shared direct = buffer;
    peer_call(owner, raw_get, &direct);
    for (size_t i = 0; i < COUNT_OF(orders); i++) {
        void *raw = NULL;
        void *cached = NULL;
        for (const char *step = orders[i]; *step; step++) {
            if (*step == 'R') {
                expect_zero(tools->open(&raw, direct.handle));
            } else if (*step == 'C') {
                expect_ok(ipc_handle_open(&cached, buffer.handle));
            } else if (*step == 'r') {
                expect_zero(tools->close(raw));
                raw = NULL;
            } else {
                expect_ok(ipc_handle_close(cached));
                expect_ok(ipccache_trim());
                cached = NULL;
            }
            expect(!raw || memory_ends_match(raw, BLOCK, buffer.seed));
            expect(!cached || memory_ends_match(cached, BLOCK, buffer.seed));
        }
    }
}

TEST(the_vendor_opens_a_handle_from_this_library, .needs = CAP_RAW_IPC)
{
    struct shared buffer = share(peer_start(), BLOCK);
    void *ptr = NULL;
    expect_zero(tools->open(&ptr, buffer.handle));
    expect_contents(ptr, &buffer);
    expect_zero(tools->close(ptr));
}

TEST(host_memory_works_beside_a_vendor, .needs = CAP_GPU)
{
    struct peer *owner = peer_start();
    struct shared buffers[] = {share_kind(owner, BLOCK, MEMORY_HOST), share(owner, BLOCK)};
    for (size_t i = 0; i < COUNT_OF(buffers); i++) {
        touch(NULL, &buffers[i]);
        touch_handle(NULL, &buffers[i]);
    }
    expect_eq(stats().mappings, 2);
}

TEST(an_allocation_over_four_gibibytes_keeps_its_offsets, .alone = true,
     .in.env = {"DOUBLE_DEVICE_MIB=8192"})
{
    size_t size = (size_t)4098 * MIB;
    if (kit_has(CAP_GPU) && memory_available() < size + (size_t)1024 * MIB)
        skip_test("the device is too small");
    struct peer *owner = peer_start();
    struct part part = {.whole = share(owner, size), .offset = size - MIB, .size = SAMPLE};
    touch_handle(NULL, &part.whole);
    expect_eq(stats().mapped_bytes, size);
    peer_call(owner, export_part, &part);
    ipccache_ref_t ref;
    expect_ok(ipc_handle_acquire(&ref, &part.desc, 0));
    expect_pattern(ref.ptr, SAMPLE, part.whole.seed, part.offset);
    let_go(NULL, ref);
}
