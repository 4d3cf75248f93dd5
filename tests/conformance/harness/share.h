/* The steps that most tests are made of. Each runs in `peer`, or with NULL in this process. */
#ifndef CONFORMANCE_SHARE_H
#define CONFORMANCE_SHARE_H

#include "harness/memory.h"
#include "harness/peer.h"

/* An exported allocation whose two ends hold a pattern. */
struct shared {
    void *ptr; /* in the owner */
    size_t size;
    unsigned seed;
    enum memory_kind kind;
    ipccache_desc_t desc;
    unsigned char handle[IPCCACHE_HANDLE_SIZE]; /* for MEMORY_DEVICE and MEMORY_HOST */
};

/* ---- The owner ---- */

struct shared share(struct peer *peer, size_t size); /* MEMORY_DEVICE, with a new seed */
struct shared share_kind(struct peer *peer, size_t size, enum memory_kind kind);
/* The array lasts as long as the process. */
struct shared *share_many(struct peer *peer, size_t count, size_t size);
void share_again(struct peer *peer, struct shared *shared); /* a new descriptor and handle */
void share_free(struct peer *peer, const struct shared *shared);
/* A failure's text goes to `error`, which may be NULL. */
enum {
    ERROR_SIZE = 512
};
ipccache_status_t share_revoke(struct peer *peer, const struct shared *shared, int timeout_ms,
                               char error[ERROR_SIZE]);

/* ---- The holder. Each checks the contents ---- */

ipccache_ref_t hold(struct peer *peer, const struct shared *shared);
void let_go(struct peer *peer, ipccache_ref_t ref);
/* Each leaves an idle mapping: by descriptor, or by native handle. */
void touch(struct peer *peer, const struct shared *shared);
void touch_handle(struct peer *peer, const struct shared *shared);
/* touch(NULL, shared), as a function for a thread or a peer to run. */
void touch_here(void *shared);
#define expect_contents(ptr, shared) expect(memory_ends_match(ptr, (shared)->size, (shared)->seed))
/* What an acquire for the current device gives; a ref is released. */
ipccache_status_t acquire_status(struct peer *peer, const struct shared *shared);

/* The identity of the process that exported it. */
uint64_t share_owner(const struct shared *shared);
ipccache_stats_t stats_of(struct peer *peer);

#endif
