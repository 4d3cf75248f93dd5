/* The owner's side: what this process has exported, and who has it mapped. */
#ifndef IPCCACHE_EXPORT_H
#define IPCCACHE_EXPORT_H

#include "ipc/foreign.h"
#include "ipc/listing.h"
#include "ipc/wire.h"

void export_init(void);
/* False if the lock is stuck, so that no other call here may be made. */
bool export_begin_exit(void);

/* With `native`, size is 1, and the caller takes the handle from the descriptor. */
typedef ipccache_status_t export_fn(ipccache_desc_t *desc, const void *ptr, size_t size,
                                    bool native);
export_fn export_range; /* inside the gate */
/* A repeated export takes no lock, and one driver query at most. Any other goes to `otherwise`,
 * which spares the public call a frame of its own; or gives false. */
ipccache_status_t export_repeat(ipccache_desc_t *desc, const void *ptr, size_t size,
                                export_fn *otherwise);
bool export_repeat_native(ipccache_desc_t *desc, const void *ptr);
/* Fills in all but `share` from a live export that covers the range; false if it finds none. Takes
 * no lock, and one driver query at most: none if the memory is registered. */
bool export_locate(const void *ptr, size_t size, ipccache_memory_info_t *info);

/* The address of one of this process's own descriptors; STALE if its export has ended. No lock. */
ipccache_status_t export_own_descriptor(const struct descriptor *descriptor, void **ptr);
/* The same, and the size, for a native handle that it has given or a foreign one that it has
 * announced; NULL for any other. */
void *export_own_handle(struct hash128 handle_key, size_t *size);

/* Makes no system call. False is no proof that it has not been. */
bool export_is_announced(const void *ptr, const struct foreign *foreign);
/* Inside the gate. Exports the allocation at ptr, and lets holders of the handle find it. */
ipccache_status_t export_announce(const void *ptr, const struct foreign *foreign);

/* Ends the exports that overlap the range. Unless it is `freed`, export_wait() follows. */
void export_end_range(const void *ptr, size_t size, bool freed);
void export_end_device(const struct backend *backend, int device);
/* Looks at once for what has been freed. False if the driver could not say of every export. */
bool export_find_freed(void);

/* Waits until no holder maps the ended exports in the range or, with ptr NULL, the freed ones.
 * `progress`, unless NULL, is called every millisecond meanwhile, with no lock. */
ipccache_status_t export_wait(const void *ptr, size_t size, uint64_t deadline,
                              void (*progress)(void));
/* The program is about to free or unmap that range: ends its exports, and waits, no longer than
 * the deadline, for the holders that can close at once. */
void export_before_free(const void *ptr, size_t size, uint64_t deadline);
/* A hook has seen this allocation made, and will see it freed. */
void export_hook(const void *base);
/* That no longer holds of it; or of any so far, and `for_good` of any to come. */
void export_unhook(const void *base);
void export_unhook_all(bool for_good);
/* The device memory that this process has freed, and that only idle mappings still pin. With
 * `hurry`, their holders are told that we are waiting. */
uint64_t export_returning_bytes(bool hurry);

/* For the service thread: when a socket has an event, and each time round for the next deadline.
 * `answer` is called, with no lock, for each request that is not about an export. */
void export_read_holders(void);
uint64_t export_serve(uint64_t now, void (*answer)(int fd, const struct wire_message *request));

struct export_totals {
    struct {
        uint64_t count, bytes;
    } live, ended;
} export_totals(void);
/* Adds the live exports, and the ended ones that a holder still maps. */
void export_list(struct listing *listing);

#endif
