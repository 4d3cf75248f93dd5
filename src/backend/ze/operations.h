/* The operations of struct backend on memory and streams. */
#ifndef IPCCACHE_BACKEND_ZE_OPERATIONS_H
#define IPCCACHE_BACKEND_ZE_OPERATIONS_H

#include "backend/backend.h"

/* owner.c. A part's data begins with the UUID of the owner's device. */
ipccache_status_t ze_query(const void *ptr, struct backend_memory *memory);
uint64_t ze_identify(const void *ptr);
ipccache_status_t ze_share(const struct backend_memory *memory, size_t count,
                           struct backend_share *share);
ipccache_status_t ze_watch(const struct backend_memory *memory, struct backend_share *share,
                           backend_free_fn *freed);
void ze_unshare(const struct backend_memory *memory, struct backend_share *share);
ipccache_status_t ze_share_part(const struct backend_memory *memory,
                                const struct backend_share *share, struct backend_part *part);

/* holder.c */
ipccache_status_t ze_inspect(const unsigned char *handle, struct backend_traits *traits);
ipccache_status_t ze_open(const struct backend_request *request, struct backend_mapping *mapping,
                          enum backend_refusal *refusal);
enum backend_closure ze_close(const struct backend_context *ctx, struct backend_mapping *mapping,
                              bool background);
ipccache_status_t ze_peer_devices(int ordinal, int peer_ordinal, bool enable);
ipccache_status_t ze_set_peer(const struct backend_context *ctx, struct backend_mapping *mapping,
                              int peer_ordinal, bool enable);

/* stream.c */
ipccache_status_t ze_copy(const struct backend_context *ctx, void *dst, const void *src,
                          size_t size, void *stream);
ipccache_status_t ze_stream_wait(const struct backend_context *ctx, void *stream);
ipccache_status_t ze_event_record(const struct backend_context *ctx, void *stream, void **event);
bool ze_event_done(void *event);

#endif
