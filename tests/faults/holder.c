/* The scenario in which the failing process holds what its partner owns. */
#include "harness/gate.h"
#include "round.h"

#include <stdlib.h>

static void alloc_and_export(void *arg)
{
    buffer_alloc(arg);
    share_again(NULL, arg);
}

static ipccache_status_t acquire_by_tries(ipccache_ref_t *ref, const struct shared *buffer)
{
    ipccache_status_t status;
    eventually((status = ipc_handle_try_acquire(ref, &buffer->desc, 0)) != IPCCACHE_ERR_AGAIN);
    return status;
}

static ipccache_status_t try_and_cancel(const struct shared *buffer)
{
    ipccache_ref_t ref;
    ipccache_status_t status = ipc_handle_try_acquire(&ref, &buffer->desc, 0);
    if (status == IPCCACHE_ERR_AGAIN)
        return ipc_handle_cancel_acquire(&buffer->desc, 0);
    return status == IPCCACHE_SUCCESS ? ipc_handle_release(&ref) : status;
}

static void map(const struct shared *first, const struct shared *second, void *stream)
{
    bool peers = kit_has(CAP_TWO_DEVICES);
    ipccache_ref_t held;
    ipccache_ref_t tried;
    attempt(ipc_handle_acquire(&held, &first->desc, IPCCACHE_CURRENT_DEVICE));
    if (peers)
        attempt(ipccache_peer_enable(0, 1));
    attempt(try_and_cancel(second));
    attempt(acquire_by_tries(&tried, second));
    expect_contents(held.ptr, first);
    expect_contents(tried.ptr, second);
    if (peers && kit_has(CAP_DOUBLE))
        expect(DRIVER(can_access)(1, held.ptr) && DRIVER(can_access)(1, tried.ptr));
    if (peers)
        attempt(ipccache_peer_disable(0, 1));
    attempt(ipc_handle_release_async(&tried, stream));
    attempt(ipc_handle_release(&held));
}

static void export_last_chunk(void *arg)
{
    struct shared *buffer = arg;
    expect_ok(ipc_handle_export(&buffer->desc, (char *)buffer->ptr + BUFFER_SIZE - SAMPLE, SAMPLE));
}

/* The whole buffer then finds one of its chunks mapped, and has to keep it through a close. */
static void map_overlapping(struct peer *owner, const struct shared *buffer)
{
    struct shared end = *buffer;
    ipccache_ref_t part;
    ipccache_ref_t whole;
    peer_call(owner, export_last_chunk, &end);
    attempt(ipc_handle_acquire(&part, &end.desc, IPCCACHE_CURRENT_DEVICE));
    attempt(ipc_handle_acquire(&whole, &buffer->desc, IPCCACHE_CURRENT_DEVICE));
    attempt(ipc_handle_release(&part));
    attempt(ipccache_trim());
    expect_contents(whole.ptr, buffer);
    attempt(ipc_handle_release(&whole));
}

/* What a failed open or close has left is closed later, and counts as neither in use nor idle. */
static bool has_nothing_to_close(void)
{
    attempt(ipccache_progress());
    ipccache_stats_t now = stats();
    return (now.mappings - now.mappings_in_use) * BUFFER_SIZE <= now.idle_bytes;
}

/* No fault makes a release come before its stream's work. The second one joins the first. */
static void release_behind_work(const struct shared *buffer)
{
    ipccache_ref_t refs[2];
    eventually(stats().releases_pending == 0);
    for (size_t i = 0; i < COUNT_OF(refs); i++)
        attempt(ipc_handle_acquire(&refs[i], &buffer->desc, IPCCACHE_CURRENT_DEVICE));
    eventually(has_nothing_to_close()); /* or ipccache_progress would wait for the gate */
    struct gate gate = gate_shut();
    for (size_t i = 0; i < COUNT_OF(refs); i++) {
        attempt(ipc_handle_release_async(&refs[i], gate.stream));
        attempt(ipccache_progress());
        expect_eq(stats().releases_pending, i + 1);
    }
    gate_open(&gate);
    gate_end(&gate);
    memory_free(gate.flag);
}

static void map_elsewhere(const struct shared *buffer)
{
    ipccache_ref_t ref;
    uintptr_t current = kit->current ? kit->current() : 0;
    attempt(ipc_handle_acquire(&ref, &buffer->desc, 1));
    expect(!kit_has(CAP_DOUBLE) || DRIVER(can_access)(1, ref.ptr));
    expect(!kit->current || kit->current() == current);
    attempt(ipc_handle_release(&ref));
}

static void open_natively(const struct shared *buffer)
{
    void *ptr;
    attempt(ipc_handle_open(&ptr, buffer->handle));
    expect_contents(ptr, buffer);
    attempt(ipc_handle_close(ptr));
}

static void copy(const struct shared *buffer, void *local, void *stream)
{
    ipccache_desc_info_t info;
    attempt(ipccache_desc_info(&info, sizeof(info), &buffer->desc));
    attempt(buffer_read(buffer));
    attempt(ipccache_read(local, &buffer->desc, 0, SAMPLE, stream));
    attempt(ipccache_write(&buffer->desc, 0, local, SAMPLE, stream));
    if (kit_has(CAP_STREAMS))
        expect_zero(kit->stream_sync(stream));
    expect_pattern(local, SAMPLE, buffer->seed, 0);
    eventually(stats().releases_pending == 0);
}

/* The library's threads do these closes. */
static void lose(struct peer *owner, const struct shared *buffer)
{
    attempt(ipccache_configure("MAX_MAPPINGS", "1"));
    attempt(buffer_read(buffer));
    eventually(stats().mappings <= 1);
    bool tracked = !round_is_untracked();
    expect_ok(share_revoke(owner, buffer, PATIENCE_MS, NULL));
    if (tracked)
        expect(buffer_read(buffer) != IPCCACHE_SUCCESS);
}

void play_holder(struct peer *partner, enum memory_kind kind)
{
    struct shared buffers[] = {buffer_plan(kind), buffer_plan(kind), buffer_plan(kind)};
    struct shared local = buffer_plan(MEMORY_DEVICE);
    void *stream = IPCCACHE_SYNC;
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        peer_call(partner, alloc_and_export, &buffers[i]);
    ipccache_desc_info_t info;
    attempt(ipccache_desc_info(&info, sizeof(info), &buffers[0].desc));
    if (kit_has(CAP_STREAMS))
        expect_zero(kit->stream_create(&stream));
    buffer_alloc(&local);

    if (buffer_maps(&buffers[0]))
        map(&buffers[0], &buffers[1], stream);
    else
        expect(!getenv("FAULTS_XPMEM") || fault_struck());
    if (kind != MEMORY_PLAIN && kit_has(CAP_GATE))
        release_behind_work(&buffers[0]);
    if (kind != MEMORY_PLAIN && kit_has(CAP_TWO_DEVICES))
        map_elsewhere(&buffers[1]);
    if (buffer_has_handle(&buffers[2]))
        open_natively(&buffers[2]);
    copy(&buffers[0], local.ptr, stream);
    lose(partner, &buffers[0]);
    attempt(buffer_read(&buffers[1]));
    if (kind >= MEMORY_VMM)
        map_overlapping(partner, &buffers[2]);
    attempt(ipccache_progress());
    attempt(ipccache_trim_owner(info.owner, PATIENCE_MS));
    attempt(ipccache_trim());

    fault_disarm();
    for (size_t i = 0; i < COUNT_OF(buffers); i++)
        peer_call(partner, buffer_free, &buffers[i]);
    buffer_free(&local);
    if (kit_has(CAP_STREAMS))
        expect_zero(kit->stream_destroy(stream));
}
