/* The scenario in which the failing process adds callbacks, and outlives an owner. */
#include "harness/parcel.h"
#include "round.h"

enum {
    NAME = 41
};

static void note_exit(uint64_t owner, void *heard)
{
    expect_zero(atomic_exchange((_Atomic uint64_t *)heard + (owner == NAME), owner));
}

static void count_line(ipccache_log_level_t level, const char *message, void *lines)
{
    (void)level, (void)message;
    ++*(atomic_uint *)lines;
}

/* The partner has to last the round, so the owner is a third process. */
void play_listener(struct peer *partner, enum memory_kind kind)
{
    (void)partner;
    struct peer *owner = peer_start();
    struct shared buffer = share_kind(owner, BUFFER_SIZE, kind);
    struct parcel parcel = parcel_of(&buffer, NAME);
    ipccache_ref_t ref;
    _Atomic uint64_t heard[2] = {0}; /* its identity, and its name */
    atomic_uint lines = 0;
    attempt(ipccache_add_log(count_line, &lines));
    attempt(ipccache_add_owner_exit(note_exit, heard));
    attempt(parcel_acquire(&ref, &parcel, 0));
    attempt(ipc_handle_release(&ref));
    peer_exit(owner);
    eventually(heard[1] != 0);
    attempt(ipccache_remove_owner_exit(note_exit, heard));

    fault_disarm();
    expect(heard[0] == share_owner(&buffer));
    expect_ok(ipccache_configure("LOG", "info"));
    expect_status(ipccache_trim_owner(0, 0), IPCCACHE_ERR_INVALID);
    expect_ok(ipccache_remove_log(count_line, &lines));
    expect(lines > 0);
}
