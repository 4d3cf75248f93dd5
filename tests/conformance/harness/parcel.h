/* What a runtime with a wire format of its own sends about an allocation: the vendor's handle, and
 * its own names for the owner and the memory. It is plain bytes, so it can go to a peer. */
#ifndef CONFORMANCE_PARCEL_H
#define CONFORMANCE_PARCEL_H

#include "harness/share.h"

struct parcel {
    ipccache_foreign_t fields; /* but for its pointers */
    unsigned char handle[IPCCACHE_HANDLE_SIZE], pointer_data[IPCCACHE_HANDLE_SIZE];
};

/* In the owner, round the library. VMM memory is one chunk. `owner` and `fd_pid` are this process's
 * pid, and an fd stays open until parcel_close(). */
struct parcel parcel_make(void *ptr, size_t size, enum memory_kind kind, uint64_t id);
void parcel_close(struct parcel *parcel);
/* Points into the parcel. */
ipccache_foreign_t parcel_foreign(const struct parcel *parcel);
ipccache_status_t parcel_announce(const struct parcel *parcel, const void *ptr);
ipccache_status_t parcel_acquire(ipccache_ref_t *ref, const struct parcel *parcel, int device);
/* A legacy handle of memory that the peer has shared, with `name` for its owner. */
struct parcel parcel_of(const struct shared *shared, uint64_t name);
/* Leaves an idle mapping. */
void parcel_touch(struct parcel parcel);

#endif
