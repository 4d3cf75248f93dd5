/* What the files of the CUDA back end offer each other. A function that is named after an operation
 * of struct backend or struct backend_kind keeps that operation's contract. */
#ifndef IPCCACHE_BACKEND_CUDA_INTERNAL_H
#define IPCCACHE_BACKEND_CUDA_INTERNAL_H

#include "backend/cuda/driver.h"

extern const struct backend backend_cuda;
extern const struct backend_kind cuda_ipc_kind, cuda_vmm_kind, cuda_pool_kind;

/* counters.c */
extern const struct backend_counters cuda_counters;

/* context.c */
uint64_t cuda_current(void);
ipccache_status_t cuda_get_context(int device, struct backend_context *ctx);
/* What current() gives while `context` is current. It fails, and gives 0, for one that is
 * destroyed, or reset and unused. A context with the token 0 would pass for lost. */
CUresult cuda_ask_token(CUcontext context, uint64_t *token);
bool cuda_context_lost(const struct backend_context *ctx);
/* Finds the device's primary context, if the program has started it. */
void cuda_primary_learn(int device);
/* NULL unless it has been found, and is running. */
CUcontext cuda_primary_if_running(int device);
bool cuda_is_primary(const struct backend_context *ctx);
bool cuda_free_bytes(const struct backend_context *ctx, size_t *bytes);

/* memory.c */
struct cuda_memory {
    struct backend_memory memory;
    CUcontext context; /* NULL for VMM and pool memory, which belong to none */
    CUmemoryPool pool;
    char *range_start, *range_end; /* for a VMM chunk, its reservation */
    uint64_t handle_types;         /* CU_MEM_HANDLE_TYPE_* bits */
};
/* As query(). *found is all zeros on failure, and for memory that is not the device's. */
ipccache_status_t cuda_describe(const void *ptr, struct cuda_memory *found);
/* STALE if the address no longer holds that allocation. */
ipccache_status_t cuda_describe_again(const struct backend_memory *memory,
                                      struct cuda_memory *found);
ipccache_status_t cuda_query(const void *ptr, struct backend_memory *memory);
uint64_t cuda_identify(const void *ptr);
/* The same, but 0 only if the driver says that nothing is there. */
uint64_t cuda_identify_strictly(const void *ptr);
uint64_t cuda_poll(const void *ptr, int device);
bool cuda_identify_chunks(const struct backend_memory *parts, size_t count);
/* Whether the address is known not to hold that id any more. */
bool cuda_is_gone(const void *ptr, uint64_t id);

/* shareable.c: a VMM chunk or a pool as a part, in an fd or else a fabric handle */
/* Exports *object through `exporter`, which has the driver's signature. */
typedef CUresult cuda_export_fn(void *handle, const void *object, CUmemAllocationHandleType type);
ipccache_status_t cuda_export_part(cuda_export_fn *exporter, const char *call, const void *object,
                                   uint64_t handle_types, struct backend_part *part);
/* The two arguments by which the driver imports a part. */
void *cuda_part_handle(const struct backend_part *part);
CUmemAllocationHandleType cuda_part_type(const struct backend_part *part);
CUmemAccessDesc cuda_access(int device, bool enable);

/* legacy.c */
ipccache_status_t cuda_inspect(const unsigned char *handle, struct backend_traits *traits);

/* pool_list.c */
void cuda_pool_forget(uint64_t owner, bool may_wait);
/* True for good from just before the first import of a pool. */
bool cuda_pool_ever_imported(void);

/* peer.c */
ipccache_status_t cuda_peer_devices(int device, int peer, bool enable);
/* Lets `peer` use the legacy mappings of a context, until the pair is disabled. */
ipccache_status_t cuda_peer_link(const struct backend_context *ctx, int peer);
/* Counts the legacy mappings through which `device` itself reaches memory on `home`. */
void cuda_peer_count(int device, int home, int change);

/* stream.c */
/* Enters a scope in which `stream` can be used; UNSUPPORTED if it is being captured. */
ipccache_status_t cuda_enter_stream(struct cuda_scope *scope, const struct backend_context *ctx,
                                    CUstream stream);
/* The same with `context` current, unless it is NULL, and with the caller's reason for that. */
ipccache_status_t cuda_enter_stream_of(struct cuda_scope *scope, CUcontext context, CUstream stream,
                                       const char *reason);
ipccache_status_t cuda_copy(const struct backend_context *ctx, void *dst, const void *src,
                            size_t size, void *stream);
ipccache_status_t cuda_stream_wait(const struct backend_context *ctx, void *stream);

/* events.c */
ipccache_status_t cuda_event_record(const struct backend_context *ctx, void *stream, void **event);
bool cuda_event_move(const struct backend_context *ctx, void *stream, void *event);
bool cuda_event_done(void *event);
/* Inside the stream's scope: waits for its work by an event. False, having set no error, if there
 * is no event to be had; else *result is that of the wait. */
bool cuda_event_wait(CUstream stream, CUresult *result);

/* gdr.c */
bool cuda_short_copy(void *dst, const void *src, size_t size);
bool cuda_short_copy_sweep(void);
/* Before a mapping is closed, since a pin would keep its memory. */
void cuda_gdr_unpin(const struct backend_mapping *mapping);

#endif
