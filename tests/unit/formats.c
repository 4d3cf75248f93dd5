/* The released formats, byte for byte. A change that fails here breaks programs and their peers:
 * add to a format as docs/formats.md allows, and never edit these bytes. */
#include "backend/common/layout.h"
#include "backend/host/xpmem.h"
#include "base/fd.h"
#include "hex.h"
#include "ipc/descriptor.h"
#include "ipc/dir.h"
#include "ipc/fence_page.h"
#include "ipc/foreign.h"
#include "ipc/instances.h"
#include "ipc/listing.h"
#include "ipc/page_writer.h"
#include "ipc/ring.h"
#include "ipc/wire.h"
#include "scratch.h"
#include "unit.h"

#include <glob.h>
#include <limits.h>
#include <link.h>
#include <sys/shm.h>
#include <unistd.h>

static const char descriptor_1_0[] =
    "49504364 01 00 a000 0102030405060708 1122334455667788 0010000000000000 0300000000000000 "
    "77fdd91d 01 02 03 40 41a13844 07000000 efcdab8967452301 0000200000000000 0d0c0b0a 2a000000 "
    "a0a1a2a3a4a5a6a7a8a9aaabacadaeaf "
    "000102030405060708090a0b0c0d0e0f101112131415161718191a1b1c1d1e1f"
    "202122232425262728292a2b2c2d2e2f303132333435363738393a3b3c3d3e3f";

static struct descriptor sample(void)
{
    struct descriptor descriptor = {
        .head = {.key = {0x0807060504030201, 0x8877665544332211},
                 .offset = 4096,
                 .size = 3,
                 .backend = IPCCACHE_BACKEND_CUDA,
                 .kind = IPCCACHE_KIND_DEVICE,
                 .flags = DESCRIPTOR_TRACKED | DESCRIPTOR_SELF_CONTAINED,
                 .handle_size = IPCCACHE_HANDLE_SIZE},
        .slot = 7,
        .owner = 0x0123456789abcdef,
        .allocation_size = 2 << 20,
        .dir_mark = 0x0a0b0c0d,
        .stamp = 42};
    for (unsigned char i = 0; i < IPCCACHE_HANDLE_SIZE; i++)
        descriptor.handle[i] = i;
    for (int i = 0; i < BACKEND_UUID_SIZE; i++)
        descriptor.uuid[i] = (unsigned char)(0xa0 + i);
    descriptor.head.range_check = descriptor_range_check(descriptor.head.key, 4096, 3);
    descriptor_seal(&descriptor);
    return descriptor;
}

static ipccache_status_t decode(const struct descriptor *descriptor)
{
    ipccache_desc_t bytes;
    struct descriptor decoded;
    memcpy(&bytes, descriptor, sizeof(bytes));
    return descriptor_decode(&bytes, &decoded);
}

static void test_a_descriptor_is_written_and_read_as_released(void **state)
{
    (void)state;
    struct descriptor written = sample();
    expect_bytes(&written, 160, descriptor_1_0);

    ipccache_desc_t desc;
    memset(&desc, 0xee, sizeof(desc));
    assert_int_equal(from_hex(descriptor_1_0, &desc), 160);
    assert_int_equal(ipccache_desc_size(&desc), 160);
    struct descriptor read;
    assert_int_equal(descriptor_decode(&desc, &read), IPCCACHE_SUCCESS);
    assert_memory_equal(&read, &written, sizeof(read));
    assert_int_equal(descriptor_tag(read.head.key), 0x8070605040302010);
}

static void test_an_xpmem_part_is_written_as_released(void **state)
{
    (void)state;
    struct xpmem_part part = {.segment = 0x200001234, .offset = 123};
    expect_bytes(&part, sizeof(part), "3412000002000000 7b00000000000000");
}

static void test_every_flipped_bit_of_a_descriptor_is_caught(void **state)
{
    (void)state;
    for (size_t bit = 0; bit < (size_t)160 * 8; bit++) {
        struct descriptor descriptor = sample();
        ((unsigned char *)&descriptor)[bit / 8] ^= (unsigned char)(1U << bit % 8);
        assert_int_equal(decode(&descriptor), bit / 8 == offsetof(struct descriptor_head, major)
                                                  ? IPCCACHE_ERR_VERSION
                                                  : IPCCACHE_ERR_INVALID);
    }
}

/* A receiver that keeps only that many bytes must not have more of them read. */
static void test_a_length_short_of_the_fixed_part_is_no_size(void **state)
{
    (void)state;
    struct descriptor descriptor = sample();
    for (size_t length = 0; length < offsetof(struct descriptor, handle); length++) {
        descriptor.head.length = (uint16_t)length;
        assert_int_equal(ipccache_desc_size((void *)&descriptor), 0);
    }
}

/* Release 1.0's longest has two fabric chunks: 144 bytes of handle. */
static void test_the_longest_descriptor_is_read_and_a_longer_one_is_no_size(void **state)
{
    (void)state;
    struct descriptor descriptor = sample();
    descriptor.head.kind = IPCCACHE_KIND_VMM;
    descriptor.head.handle_size = 144;
    descriptor_seal(&descriptor);
    assert_int_equal(ipccache_desc_size((void *)&descriptor), IPCCACHE_DESC_MAX_SIZE);
    assert_int_equal(decode(&descriptor), IPCCACHE_SUCCESS);
    descriptor.head.length++;
    descriptor_seal(&descriptor);
    assert_int_equal(ipccache_desc_size((void *)&descriptor), 0);
    assert_int_equal(decode(&descriptor), IPCCACHE_ERR_INVALID);
}

/* Seals it as an export of a range inside the allocation would, and reads the golden bytes back. */
static struct descriptor expect_descriptor(struct descriptor written, size_t extra_size,
                                           const char *hex)
{
    size_t length = offsetof(struct descriptor, handle) + written.head.handle_size + extra_size;
    written.head.length = (uint16_t)length;
    descriptor_seal(&written);
    struct descriptor sent = written;
    struct descriptor_inside inside = descriptor_inside(&written);
    sent.head.kind = inside.kind;
    sent.checksum = written.checksum = inside.checksum;
    expect_bytes(&sent, length, hex);

    ipccache_desc_t desc;
    struct descriptor read;
    memset(&desc, 0xee, sizeof(desc));
    (void)from_hex(hex, &desc);
    assert_int_equal(descriptor_decode(&desc, &read), IPCCACHE_SUCCESS);
    assert_memory_equal(&read, &written, length);
    assert_int_equal(descriptor_extra_size(&read), extra_size);
    return read;
}

static struct descriptor sample_of(ipccache_backend_t backend, ipccache_kind_t kind, uint8_t flags,
                                   uint8_t handle_size)
{
    struct descriptor descriptor = sample();
    descriptor.head.backend = (uint8_t)backend;
    descriptor.head.kind = (uint8_t)kind;
    descriptor.head.flags = DESCRIPTOR_TRACKED | flags;
    descriptor.head.handle_size = handle_size;
    for (size_t i = 0; i < sizeof(descriptor.handle); i++)
        descriptor.handle[i] = (unsigned char)i;
    return descriptor;
}

static void test_a_range_inside_a_plain_region_is_as_released(void **state)
{
    (void)state;
    (void)expect_descriptor(
        sample_of(IPCCACHE_BACKEND_HOST, IPCCACHE_KIND_PLAIN, DESCRIPTOR_MAY_IDLE, 24), 0,
        "49504364 01 00 7800 0102030405060708 1122334455667788 0010000000000000 0300000000000000 "
        "77fdd91d 00 80 05 18 cde8dfbe 07000000 efcdab8967452301 0000200000000000 0d0c0b0a "
        "2a000000 a0a1a2a3a4a5a6a7a8a9aaabacadaeaf 0001020304050607 08090a0b0c0d0e0f "
        "1011121314151617");
}

static void test_a_registered_pool_with_a_fabric_handle_is_as_released(void **state)
{
    (void)state;
    (void)expect_descriptor(
        sample_of(IPCCACHE_BACKEND_CUDA, IPCCACHE_KIND_POOL,
                  DESCRIPTOR_SELF_CONTAINED | DESCRIPTOR_MAY_IDLE, 72),
        64,
        "49504364 01 00 e800 0102030405060708 1122334455667788 0010000000000000 0300000000000000 "
        "77fdd91d 01 04 07 48 60115faa 07000000 efcdab8967452301 0000200000000000 0d0c0b0a "
        "2a000000 a0a1a2a3a4a5a6a7a8a9aaabacadaeaf 0001020304050607 08090a0b0c0d0e0f "
        "1011121314151617 18191a1b1c1d1e1f 2021222324252627 28292a2b2c2d2e2f 3031323334353637 "
        "38393a3b3c3d3e3f 4041424344454647 48494a4b4c4d4e4f 5051525354555657 58595a5b5c5d5e5f "
        "6061626364656667 68696a6b6c6d6e6f 7071727374757677 78797a7b7c7d7e7f 8081828384858687");
}

/* tests/rocm/hsa.c has the fields of the handle. */
static void test_a_descriptor_of_hsa_memory_is_as_released(void **state)
{
    (void)state;
    (void)expect_descriptor(
        sample_of(IPCCACHE_BACKEND_HSA, IPCCACHE_KIND_DEVICE, DESCRIPTOR_SELF_CONTAINED, 64), 0,
        "49504364 01 00 a000 0102030405060708 1122334455667788 0010000000000000 0300000000000000 "
        "77fdd91d 04 02 03 40 fc9d2515 07000000 efcdab8967452301 0000200000000000 0d0c0b0a "
        "2a000000 a0a1a2a3a4a5a6a7a8a9aaabacadaeaf 0001020304050607 08090a0b0c0d0e0f "
        "1011121314151617 18191a1b1c1d1e1f 2021222324252627 28292a2b2c2d2e2f 3031323334353637 "
        "38393a3b3c3d3e3f");
}

static void test_a_later_minor_version_is_read_and_a_later_kind_is_refused(void **state)
{
    (void)state;
    struct descriptor later = sample();
    later.head = (struct descriptor_head){.magic = DESCRIPTOR_MAGIC,
                                          .major = 1,
                                          .minor = 9,
                                          .length = 200,
                                          .key = {1, 2},
                                          .backend = IPCCACHE_BACKEND_CUDA,
                                          .kind = IPCCACHE_KIND_DEVICE,
                                          .flags = 0xff,
                                          .handle_size = IPCCACHE_HANDLE_SIZE};
    memset(later.handle + IPCCACHE_HANDLE_SIZE, 0x55, 40);
    later.checksum = 0;
    later.checksum = (uint32_t)hash64(&later, 200, 0);
    later.head.size = 1;
    later.head.range_check = descriptor_range_check(later.head.key, 0, 1);
    assert_int_equal(decode(&later), IPCCACHE_SUCCESS);

    later = sample();
    later.head.kind = 9;
    descriptor_seal(&later);
    assert_int_equal(decode(&later), IPCCACHE_ERR_VERSION);
    later = sample();
    later.head.kind = IPCCACHE_KIND_HOST;
    descriptor_seal(&later);
    assert_int_equal(decode(&later), IPCCACHE_ERR_INVALID);
}

static void test_the_layout_of_vmm_chunks_is_as_released(void **state)
{
    (void)state;
    const struct backend_memory chunks[] = {{(char *)0x600000, 0x200000, .id = 7},
                                            {(char *)0x800000, 0x400000, .id = 9}};
    struct backend_share share = {0};
    layout_write(&share, chunks, 1, 1, 2);
    struct descriptor written = sample_of(IPCCACHE_BACKEND_CUDA, IPCCACHE_KIND_VMM, 0, 0);
    memcpy(written.handle, share.handle, share.extra_size);
    struct descriptor read = expect_descriptor(
        written, share.extra_size,
        "49504364 01 00 8800 0102030405060708 1122334455667788 0010000000000000 0300000000000000 "
        "77fdd91d 01 03 01 00 c9967973 07000000 efcdab8967452301 0000200000000000 0d0c0b0a "
        "2a000000 a0a1a2a3a4a5a6a7a8a9aaabacadaeaf 0000600000000000 0100000000000000 "
        "0200000000000000 0100000000000000 0700000000000000");
    struct layout layout;
    struct layout wanted = {.address = 0x600000, .before = 1, .after = 2, .count = 1, .digest = 7};
    struct backend_request request = {.handle = read.handle, .extra_size = share.extra_size};
    assert_int_equal(layout_read(&request, &layout), IPCCACHE_SUCCESS);
    assert_memory_equal(&layout, &wanted, sizeof(layout));

    layout_write(&share, chunks, 2, 1, 2);
    expect_bytes(share.handle + 24, share.extra_size - 24, "0200000000000000 f8389a648810c8b1");
    assert_int_equal(WIRE_IDS_ONLY, 1);
}

static void test_messages_are_as_released(void **state)
{
    (void)state;
    struct wire_message message = {
        wire_header(WIRE_ATTACH), .slot = 2,  .serial = 3, .sender = 4, .tag = 5,
        .proof = {6, 7},          .first = 8, .count = 9};
    expect_bytes(&message, sizeof(message),
                 "0100 0100 02000000 0300000000000000 0400000000000000 0500000000000000 "
                 "0600000000000000 0700000000000000 08000000 09000000");
    const uint8_t types[] = {WIRE_ATTACH, WIRE_DETACH, WIRE_ENDED, WIRE_IN_USE, WIRE_FETCH,
                             WIRE_PARTS,  WIRE_STATUS, WIRE_TRIM,  WIRE_REPORT, WIRE_LATER};
    expect_bytes(types, sizeof(types), "0102030405060708090a");
    assert_int_equal(WIRE_BACKLOG, 11);
    const uint8_t pins[] = {BACKEND_CLOSE_FAILED, BACKEND_CLOSE_DEFERRED, BACKEND_CLOSE_LEAKED};
    expect_bytes(pins, sizeof(pins), "020304");
    expect_bytes((const uint8_t[]){WIRE_UNHURRIED, WIRE_SHORTAGE}, 2, "0101");

    static const struct wire_parts parts = {{WIRE_MAJOR, WIRE_PARTS},
                                            .status = 1,
                                            .code = 2,
                                            .count = 3,
                                            .text = "x",
                                            .parts = {{.size = 4, .has_fd = 1, .data = {5}}}};
    expect_bytes(&parts, 17, "0100 0600 01000000 02000000 03000000 78");
    expect_bytes((const char *)&parts + 272, 17, "0400000000000000 01000000 00000000 05");
    assert_int_equal(sizeof(parts), 272 + 32 * 80);
}

static void test_a_report_is_as_released(void **state)
{
    (void)state;
    static const struct wire_report report = {{WIRE_MAJOR, WIRE_REPORT},
                                              .row_count = 1,
                                              .name = "a",
                                              .exports = 1,
                                              .exported_bytes = 2,
                                              .ended_exports = 3,
                                              .ended_bytes = 4,
                                              .hits = 5,
                                              .misses = 6,
                                              .evictions = 7,
                                              .mappings = 8,
                                              .mappings_in_use = 9,
                                              .mapped_bytes = 10,
                                              .idle_bytes = 11,
                                              .closes_pending = 12,
                                              .manual_close = 1,
                                              .pinned_bytes = 14,
                                              .pinned_by = BACKEND_CLOSE_LEAKED,
                                              .returning_bytes = 13,
                                              .rows = {{.owner = 1,
                                                        .mappings = 2,
                                                        .mappings_in_use = 3,
                                                        .bytes = 4,
                                                        .idle_bytes = 5,
                                                        .pid = 6,
                                                        .gone = 1}}};
    expect_bytes(&report, 160 + sizeof(struct wire_row),
                 "0100 0900 01000000 61000000000000000000000000000000 0100000000000000 "
                 "0200000000000000 0300000000000000 0400000000000000 0500000000000000 "
                 "0600000000000000 0700000000000000 0800000000000000 0900000000000000 "
                 "0a00000000000000 0b00000000000000 0c00000000000000 0100000000000000 "
                 "0e00000000000000 0400000000000000 0d00000000000000 0000000000000000 "
                 "0100000000000000 0200000000000000 0300000000000000 0400000000000000 "
                 "0500000000000000 06000000 01000000");
}

static void test_a_command_line_is_sent_as_released(void **state)
{
    (void)state;
    static const struct wire_command command = {{{WIRE_MAJOR, WIRE_COMMAND}, .sender = 4}, "ab"};
    expect_bytes(&command, 58,
                 "0100 0c00 00000000 0000000000000000 0400000000000000 0000000000000000 "
                 "0000000000000000 0000000000000000 00000000 00000000 6162");
    expect_bytes((const uint8_t[]){WIRE_INTRODUCE, WIRE_LISTING}, 2, "0102");
}

static void test_a_ring_is_as_released(void **state)
{
    (void)state;
    static struct ring_cell cells[RING_CELLS];
    struct ring ring = {cells, 1};
    assert_int_equal(sizeof(cells), 4096);
    assert_true(ring_put(
        &ring,
        &(struct wire_message){wire_header(WIRE_ATTACH), 2, 3, 4, 5, {6, 7}, WIRE_WANTS_RING, 0}));
    expect_bytes((const char *)cells + 64, 64,
                 "0100000000000000 0100 0100 02000000 0300000000000000 0400000000000000 "
                 "0500000000000000 0600000000000000 0700000000000000 02000000 00000000");
    assert_int_equal(WIRE_RING, 13);
}

static void test_the_end_of_a_segment_is_as_released(void **state)
{
    (void)state;
    static struct page page;
    const char *end = (const char *)&page + 64 + (8 << 20);
    assert_ptr_equal(&page.life, end);
    assert_ptr_equal(&page + 1, end + 64 + (16 << 12));
    page_set_hint(&(struct page_writer){.master = &page}, 4097,
                  &(struct locator){0xa, 0xb, 0xc, 0xd});
    expect_bytes(end + 64 + 16, 16, "0c000000 0d000000 fe1f687dbc2d3b47");
}

static void read_back(struct listing *listing)
{
    int fd = listing_to_fd(listing);
    assert_true(fd >= 0);
    listing_from_fd(listing, fd);
    fd_close(fd);
}

static void test_a_listing_is_as_released(void **state)
{
    (void)state;
    struct listing listing = {0};
    listing_add_process(&listing, 1, 2, true, "python3 a");
    listing_add_piece(&listing, (struct listing_piece){.role = PIECE_MAPPED,
                                                       .backend = 3,
                                                       .flags = 4,
                                                       .owner = 5,
                                                       .id = 6,
                                                       .bytes = 7,
                                                       .uuid = {8}});
    read_back(&listing);
    expect_bytes(listing.bytes, listing.size,
                 "0200 2800 02000000 0100000000000000 01000000 00000000 "
                 "707974686f6e3320 6100000000000000 "
                 "0100 3000 02 03 0400 0500000000000000 0600000000000000 0700000000000000 "
                 "0800000000000000 0000000000000000");
    const uint8_t numbers[] = {PIECE_EXPORTED, PIECE_MAPPED,  PIECE_HELPER, PIECE_CHUNK,
                               PIECE_ENDED,    PIECE_HELD,    PIECE_FIRST,  PIECE_IN_USE,
                               PIECE_PINNED,   PIECE_BORROWED};
    expect_bytes(numbers, sizeof(numbers), "010203 01020408102040");

    listing.bytes[0] = 99; /* a later release's record */
    read_back(&listing);
    assert_null(listing_next(&listing, LISTING_PROCESS, NULL));
    assert_ptr_equal(listing_next(&listing, LISTING_PIECE, NULL), listing.bytes + 40);
    listing.size -= 8;
    read_back(&listing);
    assert_null(listing.bytes);
}

static void test_a_listing_past_the_limit_is_not_sent(void **state)
{
    (void)state;
    struct listing listing = {0};
    for (size_t i = 0; i < LISTING_MAX_BYTES / sizeof(struct listing_piece); i++)
        listing_add_piece(&listing, (struct listing_piece){0});
    assert_false(listing.failed);
    listing_add_piece(&listing, (struct listing_piece){0});
    assert_int_equal(listing_to_fd(&listing), -1);
}

static void find_file(const char *pattern, char path[PATH_MAX])
{
    glob_t found;
    (void)snprintf(path, PATH_MAX, "%s/*-%s", scratch_dir, pattern);
    assert_int_equal(glob(path, GLOB_NOCHECK, NULL, &found), 0);
    assert_int_equal(found.gl_pathc, 1);
    (void)snprintf(path, PATH_MAX, "%s", found.gl_pathv[0]);
    globfree(&found);
}

static void test_a_handles_link_is_as_released(void **state)
{
    (void)state;
    struct hash128 key = descriptor_handle_key(&backend_host, sample().handle);
    expect_bytes(&key, sizeof(key), "74ce04db1d97c190 e54555460a146e9c");
    struct hash128 hip =
        descriptor_handle_key(backend_listed(IPCCACHE_BACKEND_HIP), sample().handle);
    struct hash128 hsa =
        descriptor_handle_key(backend_listed(IPCCACHE_BACKEND_HSA), sample().handle);
    assert_memory_equal(&hsa, &hip, sizeof(hip));
    assert_int_equal(dir_open(), IPCCACHE_SUCCESS);
    assert_int_equal(dir_link_write(dir_link_id(key), &(struct locator){0xa, 0xb, 0xc, 0xd}), 0);

    char path[PATH_MAX];
    char text[80] = "";
    find_file("3184de6aefbf78de.link", path);
    assert_true(readlink(path, text, sizeof(text) - 1) > 0);
    assert_string_equal(text, "1-000000000000000a-000000000000000b-0000000c-0000000d");
}

static void test_an_announcements_key_is_as_released(void **state)
{
    (void)state;
    ipccache_foreign_t given = {.backend = IPCCACHE_BACKEND_CUDA,
                                .type = IPCCACHE_FOREIGN_VMM_FD,
                                .size = 2 << 20,
                                .owner = 0x1234,
                                .id = 42};
    struct hash128 key = foreign_key(&given, NULL, 0);
    expect_bytes(&key, sizeof(key), "f6c658779aa36522f74887d08e455312");
    given.type = IPCCACHE_FOREIGN_VMM_FABRIC;
    struct descriptor bytes = sample();
    key = foreign_key(&given, bytes.handle, IPCCACHE_HANDLE_SIZE);
    expect_bytes(&key, sizeof(key), "17a2fe5f8b2e3af05b15021098d8bb42");
}

/* Where the system gives no segment, that word is 0. */
static void expect_segment(const uint64_t *words)
{
    if (!words[5])
        return;
    const uint64_t *segment = shmat((int)(words[5] - 1), NULL, SHM_RDONLY);
    assert_int_not_equal((intptr_t)segment, -1);
    assert_int_equal(segment[0], words[0]);
    assert_int_equal(segment[4], words[4]);
    assert_int_equal(shmdt(segment), 0);
}

static void test_an_owners_files_and_host_handle_are_as_released(void **state)
{
    (void)state;
    void *memory;
    ipccache_desc_t desc;
    struct descriptor descriptor;
    uint64_t handle[BACKEND_HANDLE_WORDS];
    assert_int_equal(ipccache_host_alloc(&memory, 5000), IPCCACHE_SUCCESS);
    assert_int_equal(ipc_handle_export(&desc, memory, 1), IPCCACHE_SUCCESS);
    assert_int_equal(ipc_handle_get(handle, memory), IPCCACHE_SUCCESS);
    assert_int_equal(descriptor_decode(&desc, &descriptor), IPCCACHE_SUCCESS);
    assert_memory_equal(handle, "ipcchost", 8);
    assert_int_equal(handle[3], 5000);
    assert_int_equal(handle[4], descriptor.owner);

    char name[32];
    char path[PATH_MAX];
    (void)snprintf(name, sizeof(name), "%016llx.sock", (unsigned long long)descriptor.owner);
    find_file(name, path);
    assert_int_equal(access(path, F_OK), 0);
    (void)snprintf(name, sizeof(name), "%016llx.live", (unsigned long long)descriptor.owner);
    find_file(name, path);
    FILE *page = fopen(path, "rb");
    uint64_t words[512];
    assert_non_null(page);
    assert_int_equal(fread(words, sizeof(words), 1, page), 1);
    assert_int_equal(fclose(page), 0);
    assert_memory_equal(words, "IPClive1", 8);
    assert_int_equal(words[1], 504);
    assert_int_equal(words[3] & 3, 3);
    expect_bytes((const uint8_t[]){OWNER_SENDS_DEVICE_PARTS, OWNER_READS_BACKLOG}, 2, "0102");
    assert_int_equal(words[4], descriptor.owner);
    expect_segment(words);
    assert_int_equal(words[8 + descriptor.slot], descriptor_tag(descriptor.head.key));
    assert_int_equal(ipccache_host_free(memory), IPCCACHE_SUCCESS);
}

static void test_a_fences_page_is_as_released(void **state)
{
    (void)state;
    ipccache_fence_t *fence;
    ipccache_desc_t desc;
    ipccache_ref_t ref;
    assert_int_equal(ipccache_fence_create(&fence, &desc), IPCCACHE_SUCCESS);
    assert_int_equal(ipccache_fence_signal(fence, 7, 0, IPCCACHE_SYNC), IPCCACHE_SUCCESS);
    assert_int_equal(ipc_handle_acquire(&ref, &desc, 0), IPCCACHE_SUCCESS);
    assert_int_equal(ref.size, 4096);
    uint64_t golden[512] = {[8] = 7, [16] = 7};
    memcpy(golden, "IPCfence", 8);
    assert_memory_equal(ref.ptr, golden, sizeof(golden));
    assert_int_equal(ipc_handle_release(&ref), IPCCACHE_SUCCESS);
    assert_int_equal(ipccache_fence_close(fence), IPCCACHE_SUCCESS);

    for (uint64_t closed = 0; closed < 2; closed++) {
        uint64_t page[512] = {[2] = closed, [8] = 7, [16] = 7};
        (void)fence_page_break((struct fence_page *)page);
        assert_int_equal(page[1], closed ? 0x4000000000000007 : 0x8000000000000007);
        assert_int_equal(page[8], 0x4000000000000007);
    }
}

static int find_note(struct dl_phdr_info *object, size_t size, void *found)
{
    (void)size;
    unsigned char note[24];
    (void)from_hex("0c000000 04000000 01000000 6c6962697063636163686500", note);
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        const char *at = (const char *)(object->dlpi_addr + segment->p_vaddr);
        if (segment->p_type == PT_NOTE && (at = memmem(at, segment->p_memsz, note, sizeof(note))))
            *(const char **)found = at + sizeof(note);
    }
    return 1; /* The first object is this program, which has the library linked in. */
}

static unsigned char request_served[32];

static ipccache_status_t serve_as_another_copy(const struct instance_request *request, int *code,
                                               const char **text)
{
    memcpy(request_served, request, sizeof(request_served));
    *code = 5;
    *text = "the other copy's cause";
    return IPCCACHE_ERR_BUSY;
}

/* It joins the list as a copy of another release would, knowing only the bytes. */
static void test_the_note_and_the_list_of_copies_are_as_released(void **state)
{
    (void)state;
    const char *content = NULL;
    int32_t distance;
    (void)dl_iterate_phdr(find_note, (void *)&content);
    assert_non_null(content);
    memcpy(&distance, content, sizeof(distance));
    void **first = *(void ***)((uintptr_t)content + (uintptr_t)(intptr_t)distance);
    void *copy[] = {*first, (void *)serve_as_another_copy};
    *first = (void *)copy;
    ipccache_status_t status = ipccache_revoke((void *)0x1000, 0x20, 0);
    *first = copy[0];
    assert_int_equal(status, IPCCACHE_ERR_BUSY);
    assert_int_equal(ipccache_last_driver_error(), 5);
    assert_contains(ipccache_last_error(), "the other copy's cause");
    expect_bytes(request_served + 8, 16, "0010000000000000 2000000000000000");

    struct instance_request request = {
        .operation = INSTANCE_RECLAIM, .may_wait = 1, .ptr = (void *)2, .size = 3, .deadline = 5};
    expect_bytes(&request, sizeof(request),
                 "04000000 01000000 0200000000000000 0300000000000000 0500000000000000");
    const uint8_t operations[] = {INSTANCE_REVOKE, INSTANCE_FREED, INSTANCE_BEFORE_FREE,
                                  INSTANCE_WAIT, INSTANCE_JOINED};
    expect_bytes(operations, sizeof(operations), "0001020305");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_descriptor_is_written_and_read_as_released),
        cmocka_unit_test(test_an_xpmem_part_is_written_as_released),
        cmocka_unit_test(test_every_flipped_bit_of_a_descriptor_is_caught),
        cmocka_unit_test(test_a_length_short_of_the_fixed_part_is_no_size),
        cmocka_unit_test(test_the_longest_descriptor_is_read_and_a_longer_one_is_no_size),
        cmocka_unit_test(test_a_range_inside_a_plain_region_is_as_released),
        cmocka_unit_test(test_a_registered_pool_with_a_fabric_handle_is_as_released),
        cmocka_unit_test(test_a_descriptor_of_hsa_memory_is_as_released),
        cmocka_unit_test(test_a_later_minor_version_is_read_and_a_later_kind_is_refused),
        cmocka_unit_test(test_the_layout_of_vmm_chunks_is_as_released),
        cmocka_unit_test(test_messages_are_as_released),
        cmocka_unit_test(test_a_report_is_as_released),
        cmocka_unit_test(test_a_command_line_is_sent_as_released),
        cmocka_unit_test(test_a_ring_is_as_released),
        cmocka_unit_test(test_the_end_of_a_segment_is_as_released),
        cmocka_unit_test(test_a_listing_is_as_released),
        cmocka_unit_test(test_a_listing_past_the_limit_is_not_sent),
        cmocka_unit_test(test_a_handles_link_is_as_released),
        cmocka_unit_test(test_an_announcements_key_is_as_released),
        cmocka_unit_test(test_an_owners_files_and_host_handle_are_as_released),
        cmocka_unit_test(test_a_fences_page_is_as_released),
        cmocka_unit_test(test_the_note_and_the_list_of_copies_are_as_released),
    };
    return cmocka_run_group_tests(tests, scratch_make, scratch_remove);
}
