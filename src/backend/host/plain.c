/* Plain host memory: exporting a range of it, and copying a peer's by cross-memory attach. */
#include "backend/host/host.h"

#include "backend/host/xpmem.h"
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

/* A released format. */
struct handle {
    uint64_t base, identity_at; /* addresses in the owner */
    uint64_t flags;             /* left out if 0, as by release 1.0 */
};

enum {
    SHORT_HANDLE = offsetof(struct handle, flags),
    HANDLE_XPMEM = 1 << 0 /* the export has a part, which is an XPMEM segment */
};

struct remote {
    struct handle handle;
    uint64_t owner;
    pid_t pid;
    _Atomic uint64_t proved_until;
};

static struct handle handle_read(const unsigned char *bytes, size_t size)
{
    struct handle handle = {0};
    memcpy(&handle, bytes, size < sizeof(handle) ? size : sizeof(handle));
    return handle;
}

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
    struct handle handle = {(uintptr_t)memory->base, (uintptr_t)&process_identity, 0};
    if (!xpmem_lack()) { /* whether it is writable costs too much to ask before a holder does */
        share->state = calloc(1, sizeof(struct xpmem_segment));
        if (!share->state)
            return error_no_memory();
        handle.flags = HANDLE_XPMEM;
    }
    memcpy(share->handle, &handle, sizeof(handle));
    share->handle_size = handle.flags ? sizeof(handle) : SHORT_HANDLE;
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t plain_share_part(const struct backend_memory *memory,
                                          const struct backend_share *share,
                                          struct backend_part *part)
{
    return share->state ? xpmem_expose(share->state, memory, part)
                        : error_set(IPCCACHE_ERR_INVALID, "this plain memory can only be copied");
}

static void plain_unshare(const struct backend_memory *memory, struct backend_share *share)
{
    (void)memory;
    if (share->state)
        xpmem_withdraw(share->state);
    free(share->state);
}

ipccache_status_t plain_check_mappable(const unsigned char *handle, size_t handle_size)
{
    const char *where = "in its owner";
    const char *lack = "there is no XPMEM";
    if (handle_read(handle, handle_size).flags & HANDLE_XPMEM) {
        xpmem_load();
        where = "here";
        lack = xpmem_lack();
    }
    if (!lack)
        return IPCCACHE_SUCCESS;
    return error_set(IPCCACHE_ERR_UNSUPPORTED,
                     "plain host memory cannot be mapped, since %s %s; use ipccache_read and "
                     "ipccache_write, or have the owner allocate it with ipccache_host_alloc",
                     where, lack);
}

static ipccache_status_t remote_is_hidden(void)
{
    return error_set(IPCCACHE_ERR_UNREACHABLE,
                     "the owner of this plain memory is in another pid namespace; share the "
                     "namespace, or use ipccache_host_alloc");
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
    if (remote->pid <= 0)
        return remote_is_hidden();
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
    if (request->handle_size < SHORT_HANDLE)
        return error_set(IPCCACHE_ERR_INVALID, "the descriptor of plain memory is damaged");
    struct handle handle = handle_read(request->handle, request->handle_size);
    if (request->owner_pid <= 0 && !(handle.flags & HANDLE_XPMEM))
        return remote_is_hidden();
    struct remote *remote = calloc(1, sizeof(*remote));
    if (!remote)
        return error_no_memory();
    remote->handle = handle;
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

/* An attachment whose owner has gone raises SIGBUS in a memcpy, so the kernel copies, from this
 * process to itself. It reaches an attachment only as the local side. */
static ssize_t plain_move_attached(struct iovec attached, struct iovec buffer, bool write)
{
    return write ? process_vm_readv(getpid(), &attached, 1, &buffer, 1, 0)
                 : process_vm_writev(getpid(), &attached, 1, &buffer, 1, 0);
}

bool plain_needs_xpmem(const struct backend_mapping *mapping, ipccache_status_t status, bool write)
{
    const struct remote *remote = remote_of(mapping);
    bool barred =
        status == IPCCACHE_ERR_ACCESS || (status == IPCCACHE_ERR_UNREACHABLE && remote->pid <= 0);
    if (!barred || !(remote->handle.flags & HANDLE_XPMEM))
        return false;
    /* A seccomp filter would refuse that copy too, and the range would be exposed for nothing. */
    char bytes[2] = {0};
    if (plain_move_attached((struct iovec){bytes, 1}, (struct iovec){bytes + 1, 1}, write) != 1)
        return false;
    xpmem_load();
    return !xpmem_lack();
}

static ssize_t plain_move(const struct plain_source *source, size_t offset, struct iovec here,
                          bool write)
{
    if (source->attached)
        return plain_move_attached((struct iovec){source->attached + offset, here.iov_len}, here,
                                   write);
    const struct remote *remote = remote_of(source->mapping);
    struct iovec there = remote_bytes(remote->handle.base + offset, here.iov_len);
    return write ? process_vm_writev(remote->pid, &here, 1, &there, 1, 0)
                 : process_vm_readv(remote->pid, &here, 1, &there, 1, 0);
}

ipccache_status_t plain_transfer(const struct plain_source *source, size_t offset, void *local,
                                 size_t size, bool write)
{
    struct remote *remote = remote_of(source->mapping);
    /* The kernel stops short at 2 GiB, and at a page that it cannot reach. */
    for (size_t done = 0; done < size;) {
        if (!source->attached &&
            (write ||
             clock_now() >= atomic_load_explicit(&remote->proved_until, memory_order_relaxed))) {
            ipccache_status_t status = remote_prove(remote);
            if (status != IPCCACHE_SUCCESS)
                return status;
        }
        struct iovec here = {(char *)local + done, size - done};
        ssize_t moved = plain_move(source, offset + done, here, write);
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
    .no_native_handle = PLAIN_NO_NATIVE_HANDLE,
    .monitor = MONITOR_NONE,
    .closing = CLOSE_SHARED_THREAD,
    .share = plain_share,
    .unshare = plain_unshare,
    .share_part = plain_share_part,
    .open = plain_open,
    .close = plain_close,
};
