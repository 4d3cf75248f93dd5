/* ROCr's dma-buf mode, in which a miss needs the owner. */
#include "harness/test.h"
#include "ipc/page.h"
#include "kits/hip.h"

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static void need_dmabuf_mode(void)
{
    if (kit_has(CAP_UNIQUE_HANDLES))
        skip_test("it is about dma-buf mode");
    if (hip_from(7, 3))
        skip_test("later releases are left to ROCr");
}

/* Without the library, so that only the owner's ROCr can hand it out. */
static void offer_untracked(void *arg)
{
    struct shared *buffer = arg;
    buffer->ptr = memory_alloc(buffer->size, MEMORY_DEVICE);
    memory_fill_ends(buffer->ptr, buffer->size, buffer->seed);
    expect_zero(tools->get(buffer->handle, buffer->ptr));
}

static struct shared untracked(struct peer *owner)
{
    struct shared buffer = {.size = 32 * BLOCK, .seed = 1};
    peer_call(owner, offer_untracked, &buffer);
    return buffer;
}

TEST(an_untracked_handle_of_freed_memory_is_stale_and_does_not_hang, .needs = CAP_HIP)
{
    need_dmabuf_mode();
    struct peer *owner = peer_start();
    struct shared buffer = untracked(owner);
    share_free(owner, &buffer);
    void *ptr;
    expect_status(ipc_handle_open(&ptr, buffer.handle), IPCCACHE_ERR_STALE);
    expect_error("has been freed");
}

TEST(an_untracked_owner_survives_a_miss_that_has_given_up_on_it, .needs = CAP_HIP)
{
    need_dmabuf_mode();
    struct peer *owner = peer_start();
    struct shared buffer = untracked(owner);
    peer_stop(owner);
    expect_ok(ipccache_configure("TIMEOUT", "50ms"));
    void *ptr;
    for (int i = 0; i < 4; i++) { /* more than ROCr's socket queues */
        expect_status(ipc_handle_open(&ptr, buffer.handle), IPCCACHE_ERR_TIMEOUT);
        expect_error("may be stopped");
    }
    expect_ok(ipccache_configure("TIMEOUT", "inf"));
    peer_continue(owner);
    touch_handle(NULL, &buffer);
}

/* ROCr answers in turn, so the second open comes after the answer that nobody hears. */
TEST(an_owner_survives_a_holder_that_leaves_before_rocr_answers, .needs = CAP_HIP)
{
    if (kit_has(CAP_UNIQUE_HANDLES))
        skip_test("it is about dma-buf mode");
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, BLOCK);
    peer_stop(owner);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "hsa%d", peer_pid(owner));
    char messages[128] = {0};
    uint64_t exported;
    memcpy(&exported, buffer.handle, sizeof(exported));
    snprintf(messages, sizeof(messages), "%llu", (unsigned long long)exported);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    expect_zero(connect(fd, (struct sockaddr *)&address, sizeof(address)));
    expect_eq(write(fd, messages, sizeof(messages)), sizeof(messages));
    close(fd);
    peer_continue(owner);
    void *ptr;
    expect_zero(tools->open(&ptr, buffer.handle));
    expect_zero(tools->close(ptr));
}

/* 7.2 checks a token that the block has for all of its allocations. */
TEST(a_handle_opens_on_bare_hip_after_its_neighbour_is_freed, .needs = CAP_HIP)
{
    struct peer *owner = peer_start();
    struct shared *buffers = share_many(owner, 2, 2 * SAMPLE);
    share_free(owner, &buffers[0]);
    share_again(owner, &buffers[1]);
    touch(NULL, &buffers[1]);
    void *ptr;
    expect_zero(tools->open(&ptr, buffers[1].handle));
    expect_contents(ptr, &buffers[1]);
    expect_zero(tools->close(ptr));
}

/* Leaves the one page in the directory as 1.0 writes it. */
static void clear_features(void)
{
    glob_t found;
    expect_zero(glob(scratch_path("ipccache/*.live").text, 0, NULL, &found));
    expect_eq(found.gl_pathc, 1);
    int fd = open(found.gl_pathv[0], O_WRONLY | O_CLOEXEC);
    globfree(&found);
    expect_eq(pwrite(fd, &(uint64_t){0}, sizeof(uint64_t), offsetof(struct page, features)),
              sizeof(uint64_t));
    close(fd);
}

static void count_exports(void *count)
{
    *(long *)count = DRIVER(calls)("hsa_amd_portable_export_dmabuf");
}

/* 1.0 would take the memory for a VMM chunk, and crash. */
TEST(an_owner_of_release_1_0_is_not_asked_for_a_dmabuf, .needs = CAP_HIP)
{
    need_dmabuf_mode();
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, BLOCK);
    clear_features();
    touch(NULL, &buffer);
    expect_zero(stats().mappings_untracked);
    long exports = 0;
    if (kit_has(CAP_DOUBLE))
        peer_call(owner, count_exports, &exports);
    expect_zero(exports);
    expect_ok(share_revoke(owner, &buffer, PATIENCE_MS, NULL));
}

TEST(a_try_acquire_does_not_wait_for_a_stopped_owners_dmabuf, .needs = CAP_HIP)
{
    need_dmabuf_mode();
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, BLOCK);
    peer_stop(owner);
    ipccache_ref_t ref;
    expect_status(ipc_handle_try_acquire(&ref, &buffer.desc, 0), IPCCACHE_ERR_AGAIN);
    peer_continue(owner);
    ipccache_status_t status;
    eventually((status = ipc_handle_try_acquire(&ref, &buffer.desc, 0)) != IPCCACHE_ERR_AGAIN);
    expect_ok(status);
    expect_contents(ref.ptr, &buffer);
    let_go(NULL, ref);
}
