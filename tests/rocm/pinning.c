/* Whatever the library reports as unmapped, the simulated kernel driver has no import of. */
#include "kfdsim/control.h"
#include "segment.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static size_t foreign_buffers(void)
{
    expect(kfdsim_find());
    return kfdsim_find()->foreign_buffers();
}

static void revoke_and_look(enum memory_kind kind)
{
    struct peer *owner = peer_start();
    for (int device = 0; device < 2; device++) {
        expect_zero(tools->set_device(device));
        struct shared buffer = share_kind(owner, BLOCK, kind);
        touch(NULL, &buffer);
        expect_eq(foreign_buffers(), 1);
        expect_ok(share_revoke(owner, &buffer, PATIENCE_MS, NULL));
        expect_zero(foreign_buffers());
    }
}

TEST(nothing_is_imported_once_a_revoke_has_succeeded, .needs = CAP_TWO_DEVICES)
{
    revoke_and_look(MEMORY_DEVICE);
}

TEST(no_chunk_is_imported_once_a_revoke_has_succeeded, .needs = CAP_TWO_DEVICES | CAP_VMM)
{
    revoke_and_look(MEMORY_VMM);
}

static void do_unmap_and_unreserve(void *arg)
{
    do_unmap(arg);
    do_unreserve(arg);
}

TEST(revoked_chunks_come_back_while_their_neighbour_stays_mapped, .needs = CAP_VMM, .alone = true)
{
    enum {
        CHUNKS = 32
    };
    struct segment segment = reserve(CHUNKS + 1, MEMORY_VMM);
    map(segment, 0, CHUNKS + 1, 1);
    ipccache_ref_t ref = acquire(export_bytes(segment, 0, bytes(1)));
    for (int round = 0; round < 3; round++) {
        let_go(NULL, acquire(export_bytes(segment, 0, bytes(CHUNKS + 1))));
        expect_eq(foreign_buffers(), CHUNKS + 1);
        run(do_revoke, (struct job){.segment = segment, .from = 1, .to = CHUNKS + 1});
        expect_eq(foreign_buffers(), 1);
    }
    uint64_t used = kfdsim_find()->vram_used(0);
    run(do_unmap_and_unreserve, (struct job){.segment = segment, .to = CHUNKS + 1});
    eventually(kfdsim_find()->vram_used(0) + bytes(CHUNKS) <= used);
    expect_chunk(ref, 0, 1);
    let_go(NULL, ref);
}

static void reset_and_revoke(enum memory_kind kind)
{
    struct peer *owner = peer_start();
    struct shared buffer = share_kind(owner, BLOCK, kind);
    touch(NULL, &buffer);
    expect_zero(kit->reset());
    expect_ok(share_revoke(owner, &buffer, PATIENCE_MS, NULL));
    expect_zero(foreign_buffers());
}

TEST(an_import_that_a_reset_has_left_behind_is_given_back, .needs = CAP_RESET)
{
    reset_and_revoke(MEMORY_DEVICE);
}

TEST(a_chunk_that_a_reset_has_left_behind_is_given_back, .needs = CAP_VMM)
{
    reset_and_revoke(MEMORY_VMM);
}

/* The library finds libdrm's device by this file. */
static void hide_gpu_id(bool hidden)
{
    struct path shown =
        path_of("%s/sys/devices/virtual/kfd/kfd/topology/nodes/1/gpu_id", getenv("KFDSIM_DIR"));
    struct path away = path_of("%s.away", shown.text);
    expect_zero(hidden ? rename(shown.text, away.text) : rename(away.text, shown.text));
}

static void touch_without_libdrm(void *buffer)
{
    hide_gpu_id(true);
    ipccache_status_t status = acquire_status(NULL, buffer);
    hide_gpu_id(false);
    expect_ok(status);
    expect_ok(ipccache_trim());
    expect_eq(foreign_buffers(), 1);
    expect_eq(stats().pinned_bytes, BLOCK);
}

static void need_the_leak(void)
{
    const char *release = getenv("KFDSIM_HIP");
    if (!release || strcmp(release, "702") != 0 || kit_has(CAP_UNIQUE_HANDLES))
        skip_test("it is a fault of 7.2's dma-buf mode");
}

TEST(a_leak_that_cannot_be_undone_is_reported, .alone = true)
{
    need_the_leak();
    struct shared buffer = share(NULL, BLOCK);
    struct peer *holder = peer_start();
    peer_call(holder, touch_without_libdrm, &buffer);
    expect_status(ipccache_revoke(buffer.ptr, 0, -1), IPCCACHE_ERR_BUSY);
    expect_error("leaks what it imports");
    expect_text(ps_output(), "leaks what it imports");
    peer_kill(holder);
    eventually(ipccache_revoke(buffer.ptr, 0, 0) == IPCCACHE_SUCCESS);
}

static void count_owner_pages(void *count)
{
    *(unsigned *)count = count_maps("/SYSV") + count_maps(".live");
}

TEST(a_leaked_mapping_keeps_nothing_of_a_dead_owner, .alone = true)
{
    need_the_leak();
    struct peer *owner = peer_start();
    struct peer *holder = peer_start();
    struct shared buffer = share(owner, BLOCK);
    peer_call(holder, touch_without_libdrm, &buffer);
    unsigned before;
    unsigned now;
    peer_call(holder, count_owner_pages, &before);
    peer_kill(owner);
    eventually((peer_call(holder, count_owner_pages, &now), now < before));
    expect_eq(stats_of(holder).pinned_bytes, BLOCK);
    peer_kill(holder);
}
