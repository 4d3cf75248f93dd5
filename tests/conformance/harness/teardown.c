/* Has every process give up what it holds and owns, and checks that all of it is gone. */
#include "harness/teardown.h"

#include "harness/driver.h"
#include "harness/inspect.h"
#include "harness/memory.h"
#include "harness/peer.h"

enum {
    /* What an owner keeps for life: its socket, liveness page, directory and witness. */
    LIBRARY_FDS = 4,
    DOUBLE_FDS = 2 /* what a double keeps once it is started */
};

static unsigned fds_at_start;

/* A real driver opens device files, pipes and sockets as it likes. Eventfds stay with the
 * threads that wait on them. */
unsigned count_lasting_fds(void)
{
    if (kit_has(CAP_GPU) && !kit_has(CAP_DOUBLE))
        return count_library_fds() + count_fds("/dmabuf:");
    return count_fds("") - count_fds("anon_inode:") - count_fds("/dev/xpmem");
}

unsigned count_double_sockets(void)
{
    return kit_has(CAP_HIP | CAP_DOUBLE) && !kit_has(CAP_UNIQUE_HANDLES);
}

void teardown_note_start(bool vendor_started)
{
    fds_at_start = count_lasting_fds() + (vendor_started ? 0 : DOUBLE_FDS);
}

static void drop_mappings(void *unused)
{
    (void)unused;
    eventually(ipccache_trim() == IPCCACHE_SUCCESS && stats().mappings == 0);
    ipccache_stats_t now = stats();
    expect_zero(now.mappings_in_use);
    expect_zero(now.mappings_untracked);
    expect_zero(now.mapped_bytes);
    expect_zero(now.idle_bytes);
    expect_zero(now.pinned_bytes);
    expect_zero(now.releases_pending);
    if (kit_has(CAP_DOUBLE))
        expect_zero(DRIVER(count)(DOUBLE_MAPPINGS));
}

static void drop_memory(void *unused)
{
    (void)unused;
    memory_free_all();
    expect_ok(ipccache_reclaim(PATIENCE_MS));
    eventually(stats().exports == 0);
    eventually(count_maps("memfd:ipccache") == 0);
    eventually(count_fds("memfd:ipccache") == 0);
}

static void become_owner(void *unused)
{
    (void)unused;
    ipccache_desc_t desc;
    expect_ok(ipc_handle_export(&desc, memory_alloc(1, MEMORY_HOST), 1));
}

void teardown(void)
{
    peers_run(drop_mappings);
    drop_mappings(NULL);
    peers_run(drop_memory);
    drop_memory(NULL);
    peers_exit();
    if (peers_were_killed()) {
        /* A new owner removes the files of killed processes; the runner then looks for files. */
        struct peer *sweeper = peer_start(.no_vendor = true);
        peer_run(sweeper, become_owner);
        peers_exit();
    }
    eventually(count_lasting_fds() <= fds_at_start + LIBRARY_FDS + count_double_sockets());
    if (kit_has(CAP_DOUBLE))
        expect_zero(DRIVER(violations_everywhere)());
}
