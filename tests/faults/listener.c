/* The scenario in which the failing process adds callbacks, and outlives an owner. */
#include "round.h"

static void note_exit(uint64_t owner, void *heard)
{
    expect_zero(atomic_exchange((_Atomic uint64_t *)heard, owner));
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
    _Atomic uint64_t heard = 0;
    atomic_uint lines = 0;
    attempt(ipccache_add_log(count_line, &lines));
    attempt(ipccache_add_owner_exit(note_exit, &heard));
    attempt(buffer_read(&buffer));
    peer_exit(owner);
    eventually(heard != 0);
    attempt(ipccache_remove_owner_exit(note_exit, &heard));

    fault_disarm();
    expect(heard == share_owner(&buffer));
    expect_ok(ipccache_configure("LOG", "info"));
    expect_status(ipccache_trim_owner(0, 0), IPCCACHE_ERR_INVALID);
    expect_ok(ipccache_remove_log(count_line, &lines));
    expect(lines > 0);
}
