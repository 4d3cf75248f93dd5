/* A peer's plain host memory, which cannot be mapped: it is copied by cross-memory attach. */
#include "backend/host/host.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/process.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

/* A pid is no identity, so the owner's random one is read from its memory: before every write, and
 * before a read once the last proof is this old. No pid is freed and used again that quickly. */
#define PROOF_LIFE (10 * CLOCK_MS)

/* A released format: two addresses in the owner. */
struct handle {
    uint64_t base, identity_at;
};

struct remote {
    struct handle handle;
    uint64_t owner;
    pid_t pid;
    _Atomic uint64_t proved_until;
};

static struct iovec remote_bytes(uint64_t address, size_t size)
{
    return (struct iovec){(void *)(uintptr_t)address, size};
}

/* A freed device pointer looks like host memory to the vendor, so try its two ends. */
static bool plain_is_readable(const char *ptr, size_t size)
{
    char bytes[2];
    struct iovec local = {bytes, sizeof(bytes)};
    struct iovec ends[2] = {{(void *)ptr, 1}, {(void *)(ptr + size - 1), 1}};
    ssize_t done = process_vm_readv(getpid(), &local, 1, ends, 2, 0);
    if (done >= 0 || errno == EFAULT)
        return done == sizeof(bytes);
    size_t into_page = (uintptr_t)ptr % (size_t)sysconf(_SC_PAGESIZE);
    return msync((void *)(ptr - into_page), size + into_page, MS_ASYNC) == 0 || errno != ENOMEM;
}

ipccache_status_t plain_describe(const void *ptr, size_t size, struct backend_memory *memory)
{
    if (!plain_is_readable(ptr, size))
        return error_set(IPCCACHE_ERR_INVALID,
                         "%zu bytes at %p are neither a live allocation nor readable host memory",
                         size, ptr);
    *memory = (struct backend_memory){
        .base = (char *)ptr, .size = size, .id = 1, .device = -1, .kind = IPCCACHE_KIND_PLAIN};
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t plain_share(const struct backend_memory *memory, size_t count,
                                     struct backend_share *share)
{
    (void)count;
    struct handle handle = {(uintptr_t)memory->base, (uintptr_t)&process_identity};
    memcpy(share->handle, &handle, sizeof(handle));
    share->handle_size = sizeof(handle);
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t remote_explain(const struct remote *remote, int failure)
{
    switch (failure) {
    case EPERM:
    case EACCES:
        return error_driver(
            IPCCACHE_ERR_ACCESS, failure,
            "copying the plain memory of process %d needs the right to ptrace it, "
            "which kernel.yama.ptrace_scope, a seccomp filter or its dumpable flag "
            "denies; have the owner call prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY), "
            "give the container CAP_SYS_PTRACE, or use ipccache_host_alloc",
            remote->pid);
    case ENOSYS:
        return error_driver(
            IPCCACHE_ERR_ACCESS, failure,
            "copying plain memory needs process_vm_readv, which this kernel lacks "
            "or a seccomp filter hides with the ptrace calls; use ipccache_host_alloc");
    case ESRCH:
        return error_driver(IPCCACHE_ERR_UNREACHABLE, failure, "the owner, process %d, is gone",
                            remote->pid);
    case EFAULT:
        return error_driver(IPCCACHE_ERR_INVALID, failure,
                            "the local range, or that of process %d, is not accessible memory; "
                            "plain memory must be revoked before it is freed",
                            remote->pid);
    default:
        return error_system(failure, "cannot copy the memory of process %d", remote->pid);
    }
}

static ipccache_status_t remote_prove(struct remote *remote)
{
    uint64_t identity = 0;
    struct iovec local = {&identity, sizeof(identity)};
    struct iovec there = remote_bytes(remote->handle.identity_at, sizeof(identity));
    uint64_t until = clock_after(PROOF_LIFE);
    if (process_vm_readv(remote->pid, &local, 1, &there, 1, 0) < 0 && errno != EFAULT)
        return remote_explain(remote, errno);
    if (identity != remote->owner)
        return error_set(IPCCACHE_ERR_UNREACHABLE,
                         "the owner is gone; process %d is now another program", remote->pid);
    atomic_store_explicit(&remote->proved_until, until, memory_order_relaxed);
    return IPCCACHE_SUCCESS;
}

static struct remote *remote_of(const struct backend_mapping *mapping)
{
    void *remote;
    memcpy(&remote, mapping->state, sizeof(remote));
    return remote;
}

static ipccache_status_t plain_open(const struct backend_request *request,
                                    struct backend_mapping *mapping, enum backend_refusal *refusal)
{
    (void)refusal;
    if (request->handle_size < sizeof(struct handle))
        return error_set(IPCCACHE_ERR_INVALID, "the descriptor of plain memory is damaged");
    if (request->owner_pid <= 0)
        return error_set(IPCCACHE_ERR_UNREACHABLE,
                         "the owner of this plain memory is in another pid namespace; share the "
                         "namespace, or use ipccache_host_alloc");
    struct remote *remote = calloc(1, sizeof(*remote));
    if (!remote)
        return error_no_memory();
    memcpy(&remote->handle, request->handle, sizeof(remote->handle));
    remote->owner = request->owner;
    remote->pid = request->owner_pid;
    mapping->size = request->size;
    memcpy(mapping->state, &(void *){remote}, sizeof(void *));
    return IPCCACHE_SUCCESS;
}

static enum backend_closure plain_close(const struct backend_context *ctx,
                                        struct backend_mapping *mapping, bool background)
{
    (void)ctx;
    (void)background;
    free(remote_of(mapping));
    return BACKEND_CLOSED;
}

ipccache_status_t plain_transfer(const struct backend_mapping *mapping, size_t offset, void *local,
                                 size_t size, bool write)
{
    struct remote *remote = remote_of(mapping);
    /* The kernel stops short at 2 GiB, and at a page that it cannot reach. */
    for (size_t done = 0; done < size;) {
        if (write ||
            clock_now() >= atomic_load_explicit(&remote->proved_until, memory_order_relaxed)) {
            ipccache_status_t status = remote_prove(remote);
            if (status != IPCCACHE_SUCCESS)
                return status;
        }
        struct iovec here = {(char *)local + done, size - done};
        struct iovec there = remote_bytes(remote->handle.base + offset + done, size - done);
        ssize_t moved = write ? process_vm_writev(remote->pid, &here, 1, &there, 1, 0)
                              : process_vm_readv(remote->pid, &here, 1, &there, 1, 0);
        if (moved <= 0 && !(moved < 0 && errno == EINTR))
            return remote_explain(remote, moved < 0 ? errno : EFAULT);
        done += moved > 0 ? (size_t)moved : 0;
    }
    return IPCCACHE_SUCCESS;
}

const struct backend_kind host_cma_kind = {
    .name = "cma",
    .backend = &backend_host,
    .id = IPCCACHE_KIND_PLAIN,
    .stays_idle = true,
    .no_native_handle = "plain host memory has no native handle; use ipc_handle_export, or "
                        "allocate it with ipccache_host_alloc",
    .monitor = MONITOR_NONE,
    .closing = CLOSE_SHARED_THREAD,
    .share = plain_share,
    .open = plain_open,
    .close = plain_close,
};
