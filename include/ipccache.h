/* libipccache: one cache of GPU IPC mappings per process, for CUDA, ROCm and Level Zero.
 *
 * The owner allocated the memory; a holder has it mapped. There is no init and no finalize, and
 * every call is thread-safe. A call writes its outputs only on success.
 *
 * SPDX-License-Identifier: MIT */
#ifndef IPCCACHE_H
#define IPCCACHE_H

#include <stddef.h>
#include <stdint.h>

#define IPCCACHE_VERSION_MAJOR 1
#define IPCCACHE_VERSION_MINOR 1
#define IPCCACHE_VERSION_PATCH 0

/* noplt spares each call a jump, which shows in the time of a hit. */
#if defined(__GNUC__) && __GNUC__ >= 6 && !defined(__clang__) && !defined(__EDG__)
#define IPCCACHE_API __attribute__((visibility("default"), noplt))
#elif defined(__GNUC__)
#define IPCCACHE_API __attribute__((visibility("default")))
#else
#define IPCCACHE_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Errors ---- */

typedef enum {
    IPCCACHE_SUCCESS = 0,
    IPCCACHE_ERR_INVALID = 1,      /* bad argument, damaged descriptor, pointer or ref not held */
    IPCCACHE_ERR_NO_BACKEND = 2,   /* no driver, no device or no current context */
    IPCCACHE_ERR_UNSUPPORTED = 3,  /* cannot be shared this way; the detail says what would work */
    IPCCACHE_ERR_STALE = 4,        /* the owner freed or revoked it */
    IPCCACHE_ERR_UNREACHABLE = 5,  /* the owner is gone, or on another node or in a container */
    IPCCACHE_ERR_BUSY = 6,         /* a mapping that has to go is still in use */
    IPCCACHE_ERR_NO_RESOURCES = 7, /* still none after closing every idle mapping */
    IPCCACHE_ERR_ACCESS = 8,       /* another user's memory, or no path between the devices */
    IPCCACHE_ERR_TIMEOUT = 9,      /* another process, or a close, did not finish in time */
    IPCCACHE_ERR_AGAIN = 10,       /* started; call again */
    IPCCACHE_ERR_VERSION = 11,     /* written by an incompatible release */
    IPCCACHE_ERR_ALREADY = 12,     /* peer access is already in that state */
    IPCCACHE_ERR_DRIVER = 13       /* any other vendor error */
} ipccache_status_t;

IPCCACHE_API const char *ipccache_status_string(ipccache_status_t status);
/* This thread's last failure: call, cause, remedy. Valid until the thread's next call. */
IPCCACHE_API const char *ipccache_last_error(void);
/* That failure's CUresult, hipError_t, ze_result_t or errno; else 0. */
IPCCACHE_API int ipccache_last_driver_error(void);
/* The loaded library's version, as "MAJOR.MINOR.PATCH". */
IPCCACHE_API const char *ipccache_version(void);

typedef enum {
    IPCCACHE_BACKEND_HOST = 0,
    IPCCACHE_BACKEND_CUDA = 1,
    IPCCACHE_BACKEND_HIP = 2,
    IPCCACHE_BACKEND_ZE = 3,
    IPCCACHE_BACKEND_HSA = 4 /* ROCr, with or without HIP. Since 1.1. */
} ipccache_backend_t;

/* ---- Native handles: the vendor's 64 bytes, so the other side need not use this library ---- */

#define IPCCACHE_HANDLE_SIZE 64

IPCCACHE_API ipccache_status_t ipc_handle_get(void *handle, void *ptr);
/* Maps for the thread's current device, and gives the address the vendor's call would give. */
IPCCACHE_API ipccache_status_t ipc_handle_open(void **ptr, const void *handle);
/* From any thread. Does not wait for the GPU: work on ptr must have finished. */
IPCCACHE_API ipccache_status_t ipc_handle_close(void *ptr);

/* ---- Descriptors: any range of any shareable memory, as plain bytes at any alignment ---- */

typedef struct {
    unsigned char bytes[256];
} ipccache_desc_t;

/* ipccache_desc_size() gives no more than this, in any 1.x release. Since 1.1. */
#define IPCCACHE_DESC_MAX_SIZE 240

/* ptr and size are the descriptor's range. A copy of a ref is the same ref: release it once. */
typedef struct {
    void *ptr;
    size_t size;
    uint64_t opaque[2];
} ipccache_ref_t;

/* Any other device is an ordinal: its primary context, whatever is current. */
#define IPCCACHE_CURRENT_DEVICE (-1)

/* How many leading bytes need to travel; 0 if desc is no descriptor. */
IPCCACHE_API size_t ipccache_desc_size(const ipccache_desc_t *desc);
IPCCACHE_API ipccache_status_t ipc_handle_export(ipccache_desc_t *desc, const void *ptr,
                                                 size_t size);
IPCCACHE_API ipccache_status_t ipc_handle_acquire(ipccache_ref_t *ref, const ipccache_desc_t *desc,
                                                  int device);
/* Gives IPCCACHE_ERR_AGAIN where acquire would wait for another process or for a close. */
IPCCACHE_API ipccache_status_t ipc_handle_try_acquire(ipccache_ref_t *ref,
                                                      const ipccache_desc_t *desc, int device);
/* Gives up a try_acquire that gave IPCCACHE_ERR_AGAIN. Never waits. Since 1.1. */
IPCCACHE_API ipccache_status_t ipc_handle_cancel_acquire(const ipccache_desc_t *desc, int device);
/* From any thread; zeroes *ref. Does not wait for the GPU: work on ref->ptr must have finished. */
IPCCACHE_API ipccache_status_t ipc_handle_release(ipccache_ref_t *ref);
/* Releases once the stream's work so far is done. Blocks neither the caller nor the stream. */
IPCCACHE_API ipccache_status_t ipc_handle_release_async(ipccache_ref_t *ref, void *stream);

/* ---- Regions: for runtimes that register memory. Since 1.1 ---- */

typedef struct ipccache_region ipccache_region_t;

/* The caller vouches that it will deregister or revoke the range before the memory is freed. */
IPCCACHE_API ipccache_status_t ipccache_register(ipccache_region_t **region, const void *ptr,
                                                 size_t size);
/* Never waits, and leaves the descriptors of other registrations valid. */
IPCCACHE_API ipccache_status_t ipccache_deregister(ipccache_region_t *region);
/* Any range inside the region. Asks no driver and takes no lock. STALE after a revoke. */
IPCCACHE_API ipccache_status_t ipc_handle_export_region(ipccache_desc_t *desc,
                                                        const ipccache_region_t *region,
                                                        const void *ptr, size_t size);

/* ---- Foreign handles: made by other code, so a runtime keeps its wire format. Since 1.1 ---- */

typedef enum {
    IPCCACHE_FOREIGN_LEGACY = 1,     /* handle: the vendor's IPC handle */
    IPCCACHE_FOREIGN_VMM_FD = 2,     /* fd: one chunk */
    IPCCACHE_FOREIGN_VMM_FABRIC = 3, /* handle: one chunk's fabric handle */
    IPCCACHE_FOREIGN_POOL_FD = 4,    /* fd: the pool; and pointer_data */
    IPCCACHE_FOREIGN_POOL_FABRIC = 5 /* handle: the pool's fabric handle; and pointer_data */
} ipccache_foreign_type_t;

/* Start from zeros, since it may grow. Nothing that it points to is used after the call. */
typedef struct {
    ipccache_backend_t backend;
    ipccache_foreign_type_t type;
    const void *handle;       /* 64 bytes; for HSA 32 */
    const void *pointer_data; /* the 64 bytes from cuMemPoolExportPointer */
    size_t size; /* of the allocation or chunk; may be 0 for a legacy CUDA or HIP one */
    int fd;      /* stays the caller's; read only on a miss; -1 if it is announced */
    int fd_pid;  /* the process in which fd is valid; 0 for this one */
    /* The caller's own names, or 0: for the owner's process, such as its pid, and for the
     * allocation, such as its buffer id. The cache's key is these, the size and `handle`. An fd has
     * no bytes to add, so with one the two must name no other memory on the node. */
    uint64_t owner, id;
    /* The allocation's base in the owner, or 0. Other memory there later shows its free. */
    uint64_t address;
} ipccache_foreign_t;

/* The ref is of the whole allocation, and is released like any other. */
IPCCACHE_API ipccache_status_t ipc_handle_acquire_foreign(ipccache_ref_t *ref,
                                                          const ipccache_foreign_t *foreign,
                                                          size_t foreign_size, int device);
/* For the owner, before it sends the handle of the allocation at ptr: holders of it are then
 * tracked, until the memory is freed or revoked. Pass what they will, but for fd, fd_pid, address,
 * and a legacy handle's owner and id. Pool memory must be revoked before it is freed. */
IPCCACHE_API ipccache_status_t ipccache_announce(const void *ptr, const ipccache_foreign_t *foreign,
                                                 size_t foreign_size);

/* ---- Giving memory back. timeout_ms: 0 waits for no holder, negative waits for ever ---- */

/* Makes the descriptors of every allocation in the range stale (size 0: the allocation at ptr),
 * and waits until no tracked holder has them mapped. */
IPCCACHE_API ipccache_status_t ipccache_revoke(const void *ptr, size_t size, int timeout_ms);
/* Waits until all that this process has freed is unmapped. */
IPCCACHE_API ipccache_status_t ipccache_reclaim(int timeout_ms);
/* Closes every idle mapping, and returns when done. Those in use go at their last release. */
IPCCACHE_API ipccache_status_t ipccache_trim(void);
/* The same for one owner's mappings, but they are closed in the background. `owner` is that of an
 * ipccache_desc_info_t or of an ipccache_foreign_t. Since 1.1. */
IPCCACHE_API ipccache_status_t ipccache_trim_owner(uint64_t owner, int timeout_ms);
/* Closes what is due (IPCCACHE_CLOSE=manual). */
IPCCACHE_API ipccache_status_t ipccache_progress(void);

/* Called from a library thread when a tracked owner has exited: once with its identity, and once
 * with each name that foreign handles gave it. It may call this library. Since 1.1. */
typedef void (*ipccache_owner_exit_fn)(uint64_t owner, void *arg);
IPCCACHE_API ipccache_status_t ipccache_add_owner_exit(ipccache_owner_exit_fn callback, void *arg);
/* Once this returns the callback is no longer running, unless it is the caller. */
IPCCACHE_API ipccache_status_t ipccache_remove_owner_exit(ipccache_owner_exit_fn callback,
                                                          void *arg);

/* ---- Shareable host memory: the built-in back end. Works with both kinds of handle ---- */

IPCCACHE_API ipccache_status_t ipccache_host_alloc(void **ptr, size_t size);
IPCCACHE_API ipccache_status_t ipccache_host_free(void *ptr);

/* ---- Asking. A struct that may grow is passed with its size ---- */

typedef enum {
    IPCCACHE_KIND_PLAIN = 0,  /* ordinary host memory, pinned or not */
    IPCCACHE_KIND_HOST = 1,   /* ipccache_host_alloc */
    IPCCACHE_KIND_DEVICE = 2, /* cudaMalloc, hipMalloc, zeMemAllocDevice */
    IPCCACHE_KIND_VMM = 3,    /* cuMemCreate, hipMemCreate */
    IPCCACHE_KIND_POOL = 4,   /* stream-ordered: cudaMallocAsync, hipMallocAsync */
    IPCCACHE_KIND_MANAGED = 5
} ipccache_kind_t;

typedef enum {
    IPCCACHE_SHARE_NONE = 0, /* export would give UNSUPPORTED */
    IPCCACHE_SHARE_MAP = 1,  /* a holder can acquire, read and write it */
    IPCCACHE_SHARE_COPY = 2, /* a holder can only read and write it */
    IPCCACHE_SHARE_SMALL = 3 /* shareable, but below IPCCACHE_MIN_SIZE: not worth it */
} ipccache_share_t;

typedef struct {
    ipccache_backend_t backend;
    ipccache_kind_t kind;
    ipccache_share_t share;
    int device; /* an ordinal; -1 for host memory */
    void *base; /* the allocation; for VMM the chunks under the range, for plain the range */
    size_t size;
    const char *remedy; /* with SHARE_NONE, how to allocate it instead; else NULL. Never freed. */
} ipccache_memory_info_t;

/* What a range is and how it would be shared, without exporting it. size 0: the allocation. */
IPCCACHE_API ipccache_status_t ipccache_query(ipccache_memory_info_t *info, size_t info_size,
                                              const void *ptr, size_t size);

typedef struct {
    ipccache_backend_t backend;
    ipccache_kind_t kind;
    ipccache_share_t share; /* MAP or COPY */
    int device; /* the owner's device as this process numbers it; -1 if unseen or host memory */
    size_t offset, size; /* the range, within the allocation */
    size_t allocation_size;
    uint64_t owner; /* the owner's random identity */
    unsigned char device_uuid[16];
    int own;   /* 1 if this process exported it */
    int local; /* 1 if the owner shares this process's IPCCACHE_DIR */
} ipccache_desc_info_t;

/* What a descriptor says, without mapping it or asking its owner. */
IPCCACHE_API ipccache_status_t ipccache_desc_info(ipccache_desc_info_t *info, size_t info_size,
                                                  const ipccache_desc_t *desc);

typedef struct {
    uint64_t hits, misses, driver_opens, driver_closes, evictions; /* so far */
    uint64_t mappings, mappings_in_use, mapped_bytes, exports;     /* now */
    uint64_t idle_bytes, mappings_untracked, releases_pending;     /* now */
    /* Copies so far, by route: the vendor's copy, memcpy, cross-memory attach, GDRCopy. */
    uint64_t copies_vendor, copies_memcpy, copies_cma, copies_gdr;
    /* The part of mapped_bytes that a close could not give back. Since 1.1. */
    uint64_t pinned_bytes;
} ipccache_stats_t;

IPCCACHE_API ipccache_status_t ipccache_stats(ipccache_stats_t *stats, size_t size);

/* ---- Copies. NULL is the vendor's default stream ---- */

#define IPCCACHE_SYNC ((void *)-1) /* no stream: complete on return */

IPCCACHE_API ipccache_status_t ipccache_read(void *dst, const ipccache_desc_t *src, size_t offset,
                                             size_t size, void *stream);
IPCCACHE_API ipccache_status_t ipccache_write(const ipccache_desc_t *dst, size_t offset,
                                              const void *src, size_t size, void *stream);
/* Between two local ranges that do not overlap. */
IPCCACHE_API ipccache_status_t ipccache_copy(void *dst, const void *src, size_t size, void *stream);

/* ---- Fences: a counter that one process signals and any may wait for. Since 1.1 ---- */

typedef struct ipccache_fence ipccache_fence_t;

#define IPCCACHE_FENCE_MAX ((UINT64_C(1) << 62) - 1)

/* It starts at 0, and only this process signals it. Send desc to the waiters as any other. It
 * breaks when this process closes it or dies: it then keeps its value, and every wait ends. */
IPCCACHE_API ipccache_status_t ipccache_fence_create(ipccache_fence_t **fence,
                                                     ipccache_desc_t *desc);
IPCCACHE_API ipccache_status_t ipccache_fence_open(ipccache_fence_t **fence,
                                                   const ipccache_desc_t *desc);
/* Gives IPCCACHE_ERR_AGAIN where open would wait for the signaller. */
IPCCACHE_API ipccache_status_t ipccache_fence_try_open(ipccache_fence_t **fence,
                                                       const ipccache_desc_t *desc);
/* Never waits. Signals and waits that are queued in streams still take place. */
IPCCACHE_API ipccache_status_t ipccache_fence_close(ipccache_fence_t *fence);
/* Sets the value after the work queued on that device's stream, or with IPCCACHE_SYNC at once.
 * Values must rise, and the caller orders the signals of different streams. */
IPCCACHE_API ipccache_status_t ipccache_fence_signal(ipccache_fence_t *fence, uint64_t value,
                                                     int device, void *stream);
/* Waits until it has at least that value. UNREACHABLE or STALE if it broke short of it. */
IPCCACHE_API ipccache_status_t ipccache_fence_wait(ipccache_fence_t *fence, uint64_t value,
                                                   int timeout_ms);
/* Has the stream wait instead. A break releases it too, so ask before trusting what it has read. */
IPCCACHE_API ipccache_status_t ipccache_fence_wait_async(ipccache_fence_t *fence, uint64_t value,
                                                         int device, void *stream);
/* Takes no lock. Once *broken is 1, *value is final. Either may be NULL. */
IPCCACHE_API ipccache_status_t ipccache_fence_query(const ipccache_fence_t *fence, uint64_t *value,
                                                    int *broken);

/* ---- Devices ---- */

/* Whether `peer` can use the mappings acquired on `device`, present and future. */
IPCCACHE_API ipccache_status_t ipccache_peer_enable(int device, int peer);
IPCCACHE_API ipccache_status_t ipccache_peer_disable(int device, int peer);

/* Level Zero has no current device, so the program hands over a ze_context_handle_t and its
 * ze_device_handle_t values. They get the ordinals from *first_device (which may be NULL) on. */
IPCCACHE_API ipccache_status_t ipccache_ze_add_context(void *context, void *const *devices,
                                                       unsigned count, int *first_device);
/* Before zeContextDestroy: closes the context's idle mappings and forgets it. */
IPCCACHE_API ipccache_status_t ipccache_ze_remove_context(void *context);

/* ---- Settings and the log ---- */

/* For example ("MAX_BYTES", "4G"). The environment's IPCCACHE_MAX_BYTES wins over it. */
IPCCACHE_API ipccache_status_t ipccache_configure(const char *name, const char *value);

typedef enum {
    IPCCACHE_LOG_ERROR = 1,
    IPCCACHE_LOG_WARN = 2,
    IPCCACHE_LOG_INFO = 3,
    IPCCACHE_LOG_DEBUG = 4
} ipccache_log_level_t;

/* Called with one line at a time, from any thread. It must not call this library. */
typedef void (*ipccache_log_fn)(ipccache_log_level_t level, const char *message, void *arg);
/* Replaces the callback that it set before, which is then no longer running. NULL sets none. */
IPCCACHE_API ipccache_status_t ipccache_set_log(ipccache_log_fn callback, void *arg);
/* For libraries, which each keep their own: every callback gets every line, and stderr gets it only
 * if there is none. Once removed, a callback is no longer running. Since 1.1. */
IPCCACHE_API ipccache_status_t ipccache_add_log(ipccache_log_fn callback, void *arg);
IPCCACHE_API ipccache_status_t ipccache_remove_log(ipccache_log_fn callback, void *arg);

#ifdef __cplusplus
}
#endif

#endif
