/* Misses that the owner does not hear of at once, since their ATTACHes lie in the link's ring. */
#include "harness/filter.h"
#include "held_service.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum {
    CUDA_DOUBLE = CAP_CUDA | CAP_DOUBLE,
    RING_ROOM = 64
};

static void come_to_rest(void *unused)
{
    (void)unused;
    eventually(library_is_at_rest());
}

/* In this thread the calls that would reach the owner, or read a link, fail. */
static void forbid_messages_and_links(void)
{
    static const unsigned calls[] = {SYS_sendmsg, SYS_sendto, SYS_connect, SYS_readlinkat};
    filter_calls(calls, sizeof(calls) / sizeof(*calls), SECCOMP_RET_ERRNO | EPERM,
                 SECCOMP_RET_ALLOW);
}

static void touch_quietly(void *buffer)
{
    forbid_messages_and_links();
    touch(NULL, buffer);
}

static void touch_handle_quietly(void *buffer)
{
    forbid_messages_and_links();
    touch_handle(NULL, buffer);
}

static ipccache_region_t *regions[2 * RING_ROOM];
static size_t region_count;

static void deregister_all(void *unused)
{
    (void)unused;
    while (region_count > 0)
        expect_ok(ipccache_deregister(regions[--region_count]));
}

static void enrol(void *arg)
{
    const struct shared *buffer = arg;
    expect_ok(ipccache_register(&regions[region_count++], buffer->ptr, buffer->size));
}

/* Gives an owner whose ring this process has. Its buffers are registered, so that no round of
 * polling reads the ring. */
static struct peer *linked_owner(struct shared *buffers, size_t count)
{
    struct peer *owner = peer_start();
    struct shared first = share(owner, BLOCK);
    peer_call(owner, enrol, &first);
    for (size_t i = 0; i < count; i++) {
        buffers[i] = share(owner, BLOCK);
        peer_call(owner, enrol, &buffers[i]);
    }
    touch(NULL, &first);
    eventually(count_maps("attach-ring") == 1);
    peer_run(owner, come_to_rest);
    return owner;
}

TEST(a_miss_sends_nothing_and_reads_no_link_yet_its_memory_comes_back, .needs = CUDA_DOUBLE)
{
    struct peer *owner = linked_owner(NULL, 0);
    thread_fn *const ways[] = {touch_quietly, touch_handle_quietly};
    for (size_t i = 0; i < 2; i++) {
        struct shared buffer = share(owner, BLOCK);
        thread_join(thread_start(ways[i], &buffer));
        expect_eq(stats().mappings, 2);
        share_free(owner, &buffer);
        eventually(stats().mappings == 1);
    }
    peer_run(owner, deregister_all);
}

/* Whether the first cell of this process's one ring holds a message. */
static bool ring_is_unread(void)
{
    const char *maps = scratch_read("/proc/self/maps");
    const char *line = strstr(maps, "attach-ring");
    expect(line);
    while (line > maps && line[-1] != '\n')
        line--;
    return *(const _Atomic uint64_t *)(uintptr_t)strtoull(line, NULL, 16) != 0;
}

TEST(an_owner_reads_the_ring_only_once_it_polls, .needs = CUDA_DOUBLE)
{
    struct shared buffer;
    struct peer *owner = linked_owner(&buffer, 1);
    touch(NULL, &buffer);
    peer_run(owner, come_to_rest);
    expect(ring_is_unread());
    peer_run(owner, deregister_all);
    eventually(!ring_is_unread());
}

/* The descriptor leads to the handle's mapping, so no open by the driver shows the death. */
TEST(a_miss_through_the_ring_sees_a_death_before_its_end_of_file, .needs = CUDA_DOUBLE)
{
    struct shared buffer;
    struct peer *owner = linked_owner(&buffer, 1);
    touch_handle(NULL, &buffer);
    struct peer *asker = service_hold();
    peer_kill(owner);
    expect_status(acquire_status(NULL, &buffer), IPCCACHE_ERR_UNREACHABLE);
    service_resume(asker);
}

TEST(a_revoke_finds_an_attach_in_the_ring, .needs = CAP_CUDA)
{
    struct shared buffer;
    struct peer *owner = linked_owner(&buffer, 1);
    ipccache_ref_t ref = hold(NULL, &buffer);
    expect(share_revoke(owner, &buffer, 0, NULL) != IPCCACHE_SUCCESS);
    let_go(NULL, ref);
    expect_ok(share_revoke(owner, &buffer, PATIENCE_MS, NULL));
    expect_eq(stats().mappings, 1);
    peer_run(owner, deregister_all);
}

TEST(a_stopped_owner_learns_of_more_misses_than_its_ring_holds, .needs = CAP_CUDA)
{
    static struct shared buffers[RING_ROOM + 2];
    const size_t count = sizeof(buffers) / sizeof(*buffers);
    struct peer *owner = linked_owner(buffers, count);
    peer_stop(owner);
    for (size_t i = 0; i < count; i++)
        touch(NULL, &buffers[i]);
    peer_continue(owner);
    for (size_t i = 0; i < count; i++) {
        expect_ok(share_revoke(owner, &buffers[i], PATIENCE_MS, NULL));
        expect_eq(stats().mappings, count - i);
    }
    peer_run(owner, deregister_all);
}

TEST(a_ring_goes_with_its_owner, .needs = CAP_CUDA)
{
    peer_kill(linked_owner(NULL, 0));
    eventually(count_maps("attach-ring") == 0);
}
