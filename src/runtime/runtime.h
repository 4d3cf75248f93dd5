/* What joins the holder's side, the owner's side and the service thread. */
#ifndef IPCCACHE_RUNTIME_H
#define IPCCACHE_RUNTIME_H

#include "backend/host/host.h"
#include "import/hit.h"
#include "import/import.h"
#include "ipc/instances.h"

/* lifecycle.c. Every call but a hit begins with this. It starts no thread and makes no file. */
void runtime_init(void);
/* Before an export or a miss: starts the service thread and listens. Quick after the first time. */
ipccache_status_t runtime_start(void);
ipccache_status_t runtime_settings_changed(void);
void runtime_stats(ipccache_stats_t *stats);

/* service.c. Starts the thread unless it runs or the settings rule it out. One caller at a time. */
ipccache_status_t service_start(void);
bool service_is_running(void);
/* An error if the thread has had to stop. */
ipccache_status_t service_health(void);
/* Has the back end's short_copies->sweep() called until it has nothing left. */
void service_sweep_short_copies(const struct backend *gpu);

/* acquire.c: what follows a failed hit. */
enum acquire_mode {
    ACQUIRE_WAIT,
    ACQUIRE_TRY,
    ACQUIRE_TO_COPY, /* plain memory too: its ref->ptr is NULL, unless it is the process's own */
};
ipccache_status_t runtime_acquire(ipccache_ref_t *ref, const ipccache_desc_t *desc, int device,
                                  enum acquire_mode mode);
/* After runtime_start(), for another process's host memory: a ref to an entry of host_file_kind. */
ipccache_status_t runtime_acquire_file(ipccache_ref_t *ref, const struct descriptor *descriptor,
                                       bool may_wait);
ipccache_status_t runtime_cancel_acquire(const ipccache_desc_t *desc, int device);
/* With `backend` NULL, a handle that is not host memory's is taken for backend_gpu()'s. */
ipccache_status_t runtime_open(void **ptr, const void *handle, const struct backend *backend,
                               enum import_caller caller);
ipccache_status_t runtime_close(const void *ptr);
ipccache_status_t runtime_check_device(int device);
/* Fills in the request's back end, context and selector. Its kind must be set. */
ipccache_status_t request_set_context(struct import_request *request, const struct backend *backend,
                                      int device);
/* The ordinal of the descriptor's device in this process; -1 if there is none. */
int runtime_find_device(const struct descriptor *descriptor);

/* fences.c. Only close takes NULL. */
ipccache_status_t runtime_fence_create(ipccache_fence_t **fence, ipccache_desc_t *desc);
ipccache_status_t runtime_fence_open(ipccache_fence_t **fence, const ipccache_desc_t *desc,
                                     bool may_wait);
ipccache_status_t runtime_fence_close(ipccache_fence_t *fence);

/* foreign.c. No pointer is NULL. */
ipccache_status_t runtime_acquire_foreign(ipccache_ref_t *ref, const ipccache_foreign_t *given,
                                          size_t size, int device);
ipccache_status_t runtime_announce(const void *ptr, const ipccache_foreign_t *given, size_t size);

/* pending.c. Releases the ref after the stream's work so far. On failure the ref stays held. The
 * stream is of the memory's vendor; for host memory of `gpu`, or with NULL of backend_gpu(). */
ipccache_status_t pending_release(const ipccache_ref_t *ref, const struct backend *gpu,
                                  void *stream);
/* Releases those whose work is done. */
void pending_collect(void);
uint64_t pending_serve(uint64_t now);
uint64_t pending_count(void);

/* request.c. An acquire that gives AGAIN instead of waiting, and has a thread wait for the owner.
 */
ipccache_status_t request_try(const struct import_request *wanted, ipccache_ref_t *ref);
/* Each drops the requests that have not begun, and lets go of the others' results: as idle
 * mappings, or for a trim as ones to close. */
void request_cancel(const struct import_request *wanted);
void requests_trim_owner(uint64_t owner);
/* Drops the results that nobody has come back for. Gives when the next one expires. */
uint64_t requests_expire(uint64_t now);

/* keep.c. For a preloaded program's open: its allowance, which is 0 unless keep_close() has closed
 * that handle lately. */
uint64_t keep_allowance(const struct import_request *request);
/* Its close, once the thread has waited for the device. */
void keep_close(const void *ptr);
void keep_forget(void);

/* ref.c. hit_release() and import_target(), with the error for a ref that is not held. */
ipccache_status_t runtime_release(const ipccache_ref_t *ref, bool may_close);
ipccache_status_t runtime_target(const ipccache_ref_t *ref, struct import_target *target);
ipccache_status_t runtime_not_held(const ipccache_ref_t *ref);

/* own.c */
ipccache_status_t own_open(void *base);
bool own_close(const void *base);

/* peers.c */
ipccache_status_t runtime_set_peer(const struct backend *backend, int device, int peer,
                                   bool enable);

/* reclaim.c */
ipccache_status_t runtime_revoke(const void *ptr, size_t size, int timeout_ms);
ipccache_status_t runtime_reclaim(int timeout_ms);
/* export_before_free(). Like the two above, it also reaches the process's other copies of the
 * library, which find this one as runtime_instance. */
void runtime_before_free(const void *ptr, size_t size, uint64_t deadline);
extern HIDDEN struct instance runtime_instance;
void runtime_trim(void);
ipccache_status_t runtime_trim_owner(uint64_t owner, int timeout_ms);
void runtime_close_due(void);
/* Drops what the back ends cache beside mappings. */
void runtime_forget_unused(bool may_wait);
ipccache_status_t runtime_remove_context(const struct backend *backend, void *context);
ipccache_status_t runtime_host_alloc(void **ptr, size_t size);
ipccache_status_t runtime_host_free(void *ptr);

/* Copies so far, counted by the copy layer. */
enum copy_route {
    COPY_VENDOR,
    COPY_MEMCPY,
    COPY_CMA,
    COPY_GDR,
    COPY_ROUTES
};
extern _Atomic uint64_t runtime_copies[COPY_ROUTES];

#endif
