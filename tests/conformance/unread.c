/* What must hold while messages lie unread. The service thread is held up in the driver, so
 * a window that is usually microseconds wide stays open. */
#include "held_service.h"

enum {
    SMALL = 256 * KIB,
    SHORT_MS = 200
};

TEST(a_hit_is_stale_before_its_holder_has_heard, .needs = CAP_CUDA | CAP_DOUBLE)
{
    struct peer *owner = peer_start();
    struct shared buffer = share(owner, BLOCK);
    touch(NULL, &buffer);
    struct peer *asker = service_hold();
    expect_status(share_revoke(owner, &buffer, 0, NULL), IPCCACHE_ERR_TIMEOUT);
    expect_status(acquire_status(NULL, &buffer), IPCCACHE_ERR_STALE);
    service_resume(asker);
}

/* The first comes by a connection that is not yet accepted, the second by one that is. */
TEST(a_revoke_finds_a_holder_whose_attach_is_unread, .needs = CAP_CUDA | CAP_DOUBLE)
{
    struct peer *holder = peer_start();
    struct shared *buffers = share_many(NULL, 2, BLOCK);
    struct peer *asker = service_hold();
    for (size_t i = 0; i < 2; i++) {
        ipccache_ref_t ref = hold(holder, &buffers[i]);
        expect(ipccache_revoke(buffers[i].ptr, 0, 0) != IPCCACHE_SUCCESS);
        let_go(holder, ref);
    }
    service_resume(asker);
}

TEST(a_revoke_waits_for_a_mapping_that_a_freed_namesake_keeps, .needs = CAP_CUDA | CAP_DOUBLE)
{
    struct peer *owner = peer_start();
    (void)share(owner, SMALL); /* keeps the block alive */
    struct shared old = share(owner, SMALL);
    touch(NULL, &old);
    struct peer *asker = service_hold();
    share_free(owner, &old);
    struct shared new = share(owner, SMALL);
    touch(NULL, &new);
    expect_eq(stats().driver_opens, 1);

    expect_status(share_revoke(owner, &new, 0, NULL), IPCCACHE_ERR_TIMEOUT);
    expect_status(acquire_status(NULL, &new), IPCCACHE_ERR_STALE);
    expect_status(share_revoke(owner, &new, SHORT_MS, NULL), IPCCACHE_ERR_TIMEOUT);
    service_resume(asker);
    expect_ok(share_revoke(owner, &new, PATIENCE_MS, NULL));
    expect_zero(stats().mappings);
}

/* A free follows, and the real driver's query is not safe beside one. */
TEST(a_revoke_waits_for_a_query_that_polling_has_begun, .needs = CAP_CUDA | CAP_DOUBLE)
{
    struct shared buffer = share(NULL, BLOCK);
    DRIVER(hold)("cuPointerGetAttribute", true);
    eventually(DRIVER(count)(DOUBLE_WAITING_CALLS) > 0);
    uint64_t start = now_ms();
    expect_ok(ipccache_revoke(buffer.ptr, 0, 0));
    expect_range(now_ms() - start, 900, PATIENCE_MS); /* it gives up on us after a second */
    DRIVER(hold)("cuPointerGetAttribute", false);
}
