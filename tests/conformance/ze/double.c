/* The double has the real driver's traps, so the tests of the library beside this can fail. */
#include "ze/raw.h"

#include <string.h>
#include <unistd.h>

static ze_ipc_mem_handle_t with_fd(ze_ipc_mem_handle_t handle, int fd)
{
    memcpy(handle.data, &fd, sizeof(fd));
    return handle;
}

static ze_result_t open_result(ze_ipc_mem_handle_t handle)
{
    void *ptr;
    return ze.zeMemOpenIpcHandle(CONTEXT, DEVICE(0), handle, 0, &ptr);
}

TEST(the_validation_layer_stands_before_the_double, ON_DOUBLE(RELEASE(2422)))
{
    expect_eq(ze.zeMemCloseIpcHandle(NULL, NULL), 0x78000005);
    expect_zero(DRIVER(calls)("zeMemCloseIpcHandle"));
}

TEST(raw_plain_bytes_recur_for_other_memory, ON_DOUBLE(RELEASE(2422)))
{
    struct raw first = raw_share(NULL, BLOCK);
    expect_eq((unsigned char)first.handle.data[17], 0xee);
    raw_free(NULL, &first);
    expect(!fd_is_open(handle_fd(&first.handle)));
    expect_eq(open_result(first.handle), ZE_RESULT_ERROR_INVALID_ARGUMENT);
    struct raw second = raw_share(NULL, BLOCK);
    expect_zero(memcmp(&first.handle, &second.handle, sizeof(first.handle)));
}

TEST(a_raw_plain_open_takes_any_local_fd_and_leaves_it_open, ON_DOUBLE(RELEASE(2422)))
{
    struct raw theirs = raw_share(peer_start(), BLOCK);
    struct raw ours = raw_share(NULL, BLOCK);
    int fd = handle_fd(&ours.handle);
    expect(raw_leads_to(with_fd(theirs.handle, fd), &ours));
    expect(fd_is_open(fd));
    void *ptrs[] = {raw_open(ours.handle), raw_open(ours.handle)};
    expect(ptrs[0] != ptrs[1]);
    for (size_t i = 0; i < COUNT_OF(ptrs); i++)
        expect_zero(ze.zeMemCloseIpcHandle(CONTEXT, ptrs[i]));
}

TEST(raw_gets_are_counted_and_only_own_exports_are_known, ON_DOUBLE(RELEASE(2422)))
{
    need_new_loader();
    struct raw raw = raw_share(NULL, BLOCK);
    int fd = handle_fd(&raw.handle);
    uint64_t found = 0;
    expect_zero(ze.zeMemGetFileDescriptorFromIpcHandleExp(CONTEXT, raw.handle, &found));
    expect_eq(found, fd);
    int copy = dup(fd);
    expect_eq(ze.zeMemGetIpcHandleFromFileDescriptorExp(CONTEXT, (uint64_t)copy, &raw.handle),
              ZE_RESULT_ERROR_INVALID_ARGUMENT);
    close(copy);
    expect_zero(ze.zeMemGetIpcHandle(CONTEXT, raw.ptr, &raw.handle));
    for (int gets = 2; gets > 0; gets--) {
        expect(fd_is_open(fd));
        expect_zero(ze.zeMemPutIpcHandle(CONTEXT, raw.handle));
    }
    expect(!fd_is_open(fd));
}

TEST(a_raw_opaque_open_keeps_showing_freed_memory, ON_DOUBLE(RELEASE(2609), STALE_FDS))
{
    struct peer *owner = peer_start();
    struct raw first = raw_share(owner, BLOCK);
    expect(raw_leads_to(first.handle, &first));
    raw_free(owner, &first);
    struct raw second = raw_share(owner, BLOCK);
    expect(raw_leads_to(second.handle, &first));
}

/* The owner's handle, aimed at one of our own fds whose number the owner does not use. */
static ze_ipc_mem_handle_t patched_handle(const struct raw *ours)
{
    enum {
        UNUSED_FD = 100
    };
    expect_eq(dup2(handle_fd(&ours->handle), UNUSED_FD), UNUSED_FD);
    return with_fd(raw_share(peer_start(), BLOCK).handle, UNUSED_FD);
}

TEST(a_raw_patched_fd_is_sought_in_the_exporter_by_26_09, ON_DOUBLE(RELEASE(2609)))
{
    struct raw ours = raw_share(NULL, BLOCK);
    ze_ipc_mem_handle_t handle = patched_handle(&ours);
    expect_eq(open_result(handle), ZE_RESULT_ERROR_INVALID_ARGUMENT);
    close(handle_fd(&handle));
}

TEST(a_raw_patched_fd_is_local_from_26_18, ON_DOUBLE(RELEASE(2618)))
{
    struct raw ours = raw_share(NULL, BLOCK);
    ze_ipc_mem_handle_t handle = patched_handle(&ours);
    expect(raw_leads_to(handle, &ours));
    close(handle_fd(&handle));
}

TEST(a_raw_open_of_a_dead_exporters_handle_maps_a_local_fd, ON_DOUBLE(RELEASE(2609)))
{
    struct peer *owner = peer_start();
    struct raw theirs = raw_share(owner, BLOCK);
    struct raw ours = raw_share(NULL, BLOCK);
    peer_kill(owner);
    expect(raw_leads_to(with_fd(theirs.handle, handle_fd(&ours.handle)), &ours));
}

static uint64_t id_of(const void *ptr)
{
    ze_memory_allocation_properties_t properties = {
        .stype = ZE_STRUCTURE_TYPE_MEMORY_ALLOCATION_PROPERTIES};
    expect_zero(ze.zeMemGetAllocProperties(CONTEXT, ptr, &properties, NULL));
    return properties.id;
}

TEST(raw_pooled_neighbours_share_an_fd_and_an_id, ON_DOUBLE(RELEASE(2618), POOLS))
{
    struct raw first = raw_share(NULL, SAMPLE);
    struct raw second = raw_share(NULL, SAMPLE);
    expect_eq(handle_fd(&first.handle), handle_fd(&second.handle));
    expect_eq(id_of(first.ptr), id_of(second.ptr));
    char *ptr = raw_open(second.handle);
    expect_contents(ptr, &second);
    void *base;
    size_t size;
    expect_zero(ze.zeMemGetAddressRange(CONTEXT, ptr, &base, &size));
    expect(base == ptr - SAMPLE && size == BLOCK);
    expect_zero(ze.zeMemCloseIpcHandle(CONTEXT, ptr));
}
