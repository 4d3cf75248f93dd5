/* Bad input gets a status and a text that names the cause, and changes nothing. */
#include "harness/test.h"

#include <string.h>

#define expect_invalid(function, ...)                                                              \
    (expect_status(function(__VA_ARGS__), IPCCACHE_ERR_INVALID), expect_error(#function))

TEST(each_status_has_a_text_of_its_own, .needs = CAP_HOST)
{
    for (int a = IPCCACHE_SUCCESS; a <= IPCCACHE_ERR_DRIVER + 1; a++) {
        const char *text = ipccache_status_string((ipccache_status_t)a);
        expect(text && *text);
        for (int b = IPCCACHE_SUCCESS; b < a; b++)
            expect(strcmp(text, ipccache_status_string((ipccache_status_t)b)) != 0);
    }
}

TEST(the_library_has_the_headers_version, .needs = CAP_HOST)
{
    struct path wanted =
        path_of("%d.%d.%d", IPCCACHE_VERSION_MAJOR, IPCCACHE_VERSION_MINOR, IPCCACHE_VERSION_PATCH);
    expect_zero(strcmp(ipccache_version(), wanted.text));
}

TEST(a_null_argument_is_invalid_and_the_text_names_the_call, .needs = CAP_HOST)
{
    struct shared buffer = share(NULL, BLOCK);
    ipccache_ref_t ref;
    void *ptr;
    expect_invalid(ipc_handle_get, NULL, buffer.ptr);
    expect_invalid(ipc_handle_get, buffer.handle, NULL);
    expect_invalid(ipc_handle_open, NULL, buffer.handle);
    expect_invalid(ipc_handle_open, &ptr, NULL);
    expect_invalid(ipc_handle_close, NULL);
    expect_invalid(ipc_handle_export, NULL, buffer.ptr, 1);
    expect_invalid(ipc_handle_export, &buffer.desc, NULL, 1);
    expect_invalid(ipc_handle_acquire, NULL, &buffer.desc, 0);
    expect_invalid(ipc_handle_acquire, &ref, NULL, 0);
    expect_invalid(ipc_handle_try_acquire, NULL, &buffer.desc, 0);
    expect_invalid(ipc_handle_try_acquire, &ref, NULL, 0);
    expect_invalid(ipc_handle_release, NULL);
    expect_invalid(ipc_handle_release_async, NULL, NULL);
    expect_invalid(ipccache_host_alloc, NULL, 1);
    expect_invalid(ipccache_stats, NULL, sizeof(ipccache_stats_t));
    expect_invalid(ipccache_configure, NULL, "1");
    expect_zero(ipccache_desc_size(NULL));
}

static void fail_differently(void *unused)
{
    (void)unused;
    expect_zero(strlen(ipccache_last_error()));
    expect_zero(ipccache_last_driver_error());
    expect_invalid(ipc_handle_release, NULL);
}

TEST(each_thread_has_its_own_last_error, .needs = CAP_HOST)
{
    expect_invalid(ipc_handle_close, NULL);
    thread_join(thread_start(fail_differently, NULL));
    expect_error("ipc_handle_close");
    expect_zero(ipccache_last_driver_error());
}

TEST(a_failed_call_leaves_its_outputs_alone)
{
    struct {
        ipccache_desc_t desc;
        ipccache_ref_t ref;
        unsigned char handle[IPCCACHE_HANDLE_SIZE];
        void *ptr;
    } out;
    memset(&out, 0x5a, sizeof(out));
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, BLOCK);
    touch(NULL, &buffer);
    expect_ok(share_revoke(owner, &buffer, PATIENCE_MS, NULL));
    memset(buffer.handle, 0, sizeof(buffer.handle));

    expect_status(ipc_handle_acquire(&out.ref, &buffer.desc, 0), IPCCACHE_ERR_STALE);
    expect(ipc_handle_open(&out.ptr, buffer.handle) != IPCCACHE_SUCCESS);
    expect_invalid(ipc_handle_export, &out.desc, memory_alloc(KIB, MEMORY_DEVICE), BLOCK);
    expect_status(ipc_handle_get(out.handle, &buffer), IPCCACHE_ERR_UNSUPPORTED);
    expect_status(ipccache_host_alloc(&out.ptr, SIZE_MAX), IPCCACHE_ERR_NO_RESOURCES);
    for (size_t i = 0; i < sizeof(out); i++)
        expect_eq(((unsigned char *)&out)[i], 0x5a);
}

TEST(bytes_that_are_no_descriptor_are_invalid)
{
    static const int fillers[] = {0, 0x41, 0xff};
    for (size_t i = 0; i < COUNT_OF(fillers); i++) {
        ipccache_desc_t desc;
        ipccache_ref_t ref;
        memset(&desc, fillers[i], sizeof(desc));
        expect_zero(ipccache_desc_size(&desc));
        expect_invalid(ipc_handle_acquire, &ref, &desc, IPCCACHE_CURRENT_DEVICE);
        expect_error("descriptor");
        expect_invalid(ipc_handle_try_acquire, &ref, &desc, 0);
    }
}

static ipccache_desc_t flip(ipccache_desc_t desc, size_t bit)
{
    desc.bytes[bit / 8] ^= (unsigned char)(1U << bit % 8);
    return desc;
}

TEST(a_damaged_descriptor_or_one_of_another_version_never_reaches_the_driver)
{
    struct shared buffer = share(peer_start(), BLOCK);
    unsigned other_versions = 0;
    for (size_t bit = 0; bit < 8 * ipccache_desc_size(&buffer.desc); bit++) {
        ipccache_desc_t damaged = flip(buffer.desc, bit);
        ipccache_ref_t ref;
        ipccache_status_t status = ipc_handle_acquire(&ref, &damaged, 0);
        if (status == IPCCACHE_ERR_VERSION)
            other_versions++;
        else
            expect_status(status, IPCCACHE_ERR_INVALID);
    }
    expect_range(other_versions, 8, 16);
    expect_zero(stats().driver_opens);
    touch(NULL, &buffer);
}

TEST(a_damaged_descriptor_never_hits_other_memory)
{
    struct peer *owner = peer_start();
    struct shared *buffers = share_many(owner, 2, BLOCK);
    touch(NULL, &buffers[1]);
    ipccache_ref_t good = hold(NULL, &buffers[0]);
    for (size_t bit = 0; bit < 8 * ipccache_desc_size(&buffers[0].desc); bit++) {
        ipccache_desc_t damaged = flip(buffers[0].desc, bit);
        ipccache_ref_t ref;
        ipccache_status_t status = ipc_handle_acquire(&ref, &damaged, IPCCACHE_CURRENT_DEVICE);
        if (status == IPCCACHE_SUCCESS) {
            expect(ref.ptr == good.ptr && ref.size == good.size);
            let_go(NULL, ref);
        } else if (status != IPCCACHE_ERR_VERSION) {
            expect_status(status, IPCCACHE_ERR_INVALID);
        }
    }
    let_go(NULL, good);
    expect_eq(stats().mappings, 2);
    expect_eq(stats().driver_opens, 2);
}

TEST(a_damaged_host_handle_never_opens_other_memory, .needs = CAP_HOST)
{
    struct shared *buffers = share_many(peer_start(), 2, BLOCK);
    unsigned refused = 0;
    for (size_t i = 0; i < IPCCACHE_HANDLE_SIZE; i++) {
        struct shared damaged = buffers[0];
        damaged.handle[i] ^= 1;
        void *ptr = NULL;
        if (ipc_handle_open(&ptr, damaged.handle) != IPCCACHE_SUCCESS) {
            refused++;
            continue;
        }
        expect_contents(ptr, &damaged);
        expect_ok(ipc_handle_close(ptr));
    }
    expect_range(refused, 16, IPCCACHE_HANDLE_SIZE); /* its secret has 128 bits */
}

TEST(a_ref_or_pointer_that_is_not_held_is_invalid)
{
    struct shared buffer = share(peer_start(), BLOCK);
    ipccache_ref_t ref = hold(NULL, &buffer);
    ipccache_ref_t copy = ref;
    expect_ok(ipc_handle_release(&ref));
    expect_invalid(ipc_handle_release, &ref);
    expect_invalid(ipc_handle_release, &copy);

    void *mine = memory_alloc(BLOCK, MEMORY_DEVICE);
    memory_fill_ends(mine, BLOCK, 1);
    expect_invalid(ipc_handle_close, mine);
    expect_invalid(ipc_handle_close, &ref);
    expect(memory_ends_match(mine, BLOCK, 1));
    expect_zero(stats().mappings_in_use);
    touch(NULL, &buffer);
}

TEST(a_second_release_takes_nothing_from_a_later_acquire)
{
    struct shared *buffers = share_many(peer_start(), 2, BLOCK);
    ipccache_ref_t ref = hold(NULL, &buffers[0]);
    ipccache_ref_t copy = ref;
    let_go(NULL, ref);
    expect_ok(ipccache_trim());
    ref = hold(NULL, &buffers[1]);
    expect_invalid(ipc_handle_release, &copy);
    expect_ok(ipccache_trim());
    expect_contents(ref.ptr, &buffers[1]);
    let_go(NULL, ref);
}

TEST(host_memory_is_freed_once_and_by_its_base, .needs = CAP_HOST)
{
    void *ptr = NULL;
    expect_invalid(ipccache_host_alloc, &ptr, 0);
    expect_ok(ipccache_host_alloc(&ptr, SAMPLE));
    expect_invalid(ipccache_host_free, (char *)ptr + 1);
    expect_invalid(ipccache_host_free, &ptr);
    expect_ok(ipccache_host_free(ptr));
    expect_invalid(ipccache_host_free, ptr);
}

/* A freed host address may be given to anything else, and is then plain memory. */
TEST(freed_device_memory_cannot_be_exported, .needs = CAP_GPU)
{
    struct shared buffer = share(NULL, BLOCK);
    share_free(NULL, &buffer);
    expect_invalid(ipc_handle_export, &buffer.desc, buffer.ptr, buffer.size);
    expect(ipc_handle_get(buffer.handle, buffer.ptr) != IPCCACHE_SUCCESS);
}

TEST(plain_memory_is_exported_but_not_acquired, .in.env = {"IPCCACHE_XPMEM=n"})
{
    struct shared buffer = share_kind(peer_start(), SAMPLE, MEMORY_PLAIN);
    expect_status(acquire_status(NULL, &buffer), IPCCACHE_ERR_UNSUPPORTED);
    expect_error("ipccache_read");
}

TEST(a_device_that_does_not_exist_is_refused, .needs = CAP_GPU)
{
    static const int devices[] = {-2, 63, 1 << 30};
    struct shared buffer = share(peer_start(), BLOCK);
    touch(NULL, &buffer);
    for (size_t i = 0; i < COUNT_OF(devices); i++) {
        ipccache_ref_t ref;
        ipccache_status_t status = ipc_handle_acquire(&ref, &buffer.desc, devices[i]);
        if (status != IPCCACHE_ERR_NO_BACKEND)
            expect_status(status, IPCCACHE_ERR_INVALID);
        expect_error(path_of("%d", devices[i]).text);
    }
}

TEST(a_drivers_failure_comes_with_its_code_and_is_not_cached, .needs = CAP_DOUBLE)
{
    struct shared buffer = share(peer_start(), BLOCK);
    DRIVER(fail)(kit->open_call, 0, -1, kit->open_failure);
    expect_status(acquire_status(NULL, &buffer), IPCCACHE_ERR_DRIVER);
    expect_eq(ipccache_last_driver_error(), kit->open_failure);
    expect_error("ipc_handle_acquire");
    expect_error(kit->open_call);
    expect_zero(stats().mappings);
    DRIVER(fail)(kit->open_call, 0, 0, 0);
    touch(NULL, &buffer);
}

TEST(stats_fill_exactly_the_size_that_the_caller_has, .needs = CAP_HOST)
{
    struct shared buffer = share(peer_start(), BLOCK);
    touch(NULL, &buffer);
    struct {
        ipccache_stats_t known;
        uint64_t newer;
    } out;
    memset(&out, 0xff, sizeof(out));
    expect_ok(ipccache_stats(&out.known, offsetof(ipccache_stats_t, idle_bytes)));
    expect_eq(out.known.mapped_bytes, BLOCK);
    expect(out.known.idle_bytes == UINT64_MAX);
    expect_ok(ipccache_stats(&out.known, sizeof(out)));
    expect_eq(out.known.idle_bytes, BLOCK);
    expect_zero(out.newer);
}
