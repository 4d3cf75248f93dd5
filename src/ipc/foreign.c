/* Checking and naming a foreign handle, and getting at its fd. */
#include "ipc/foreign.h"

#include "base/error.h"
#include "base/fd.h"
#include "base/range_tree.h"

#include <errno.h>
#include <inttypes.h>

static const struct {
    const char *name;
    ipccache_kind_t kind;
} foreign_types[] = {
    [IPCCACHE_FOREIGN_LEGACY] = {"legacy", IPCCACHE_KIND_DEVICE},
    [IPCCACHE_FOREIGN_VMM_FD] = {"VMM fd", IPCCACHE_KIND_VMM},
    [IPCCACHE_FOREIGN_VMM_FABRIC] = {"VMM fabric", IPCCACHE_KIND_VMM},
    [IPCCACHE_FOREIGN_POOL_FD] = {"pool fd", IPCCACHE_KIND_POOL},
    [IPCCACHE_FOREIGN_POOL_FABRIC] = {"pool fabric", IPCCACHE_KIND_POOL},
};

static bool foreign_is_blank(const void *bytes, size_t size)
{
    const unsigned char *at = bytes;
    return size == 0 || (at[0] == 0 && memcmp(at, at + 1, size - 1) == 0);
}

static ipccache_status_t foreign_copy(const ipccache_foreign_t *given, size_t size,
                                      ipccache_foreign_t *copy)
{
    enum {
        LARGEST = 4096
    };
    if (size < sizeof(*given) || size > LARGEST)
        return error_set(IPCCACHE_ERR_INVALID,
                         "%zu is not the size of an ipccache_foreign_t; pass its sizeof", size);
    if (!foreign_is_blank(given + 1, size - sizeof(*given)))
        return error_set(IPCCACHE_ERR_VERSION,
                         "the foreign handle sets fields that this release does not know; upgrade "
                         "libipccache, or start the struct from zeros");
    *copy = *given;
    if (copy->type < IPCCACHE_FOREIGN_LEGACY || copy->type > IPCCACHE_FOREIGN_POOL_FABRIC)
        return error_set(IPCCACHE_ERR_INVALID, "type %u is no ipccache_foreign_type_t",
                         (unsigned)copy->type);
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t foreign_find_kind(struct foreign *foreign)
{
    ipccache_foreign_type_t type = foreign->given.type;
    const struct backend *backend;
    ipccache_status_t status = backend_get(foreign->given.backend, &backend);
    if (status != IPCCACHE_SUCCESS)
        return status;
    if (type == IPCCACHE_FOREIGN_LEGACY) {
        foreign->kind = backend->native_kind;
        return IPCCACHE_SUCCESS;
    }
    foreign->kind = backend_find_kind(backend, foreign_types[type].kind);
    if (foreign->kind && (foreign_has_fd(type) || backend->has_fabric))
        return IPCCACHE_SUCCESS;
    return error_set(IPCCACHE_ERR_UNSUPPORTED, "the %s back end takes no %s handle", backend->name,
                     foreign_types[type].name);
}

static ipccache_status_t foreign_check_fields(const ipccache_foreign_t *given,
                                              const struct backend *backend)
{
    const char *type = foreign_types[given->type].name;
    bool legacy = given->type == IPCCACHE_FOREIGN_LEGACY;
    size_t handle_size =
        legacy && backend->bare_handle_size ? backend->bare_handle_size : IPCCACHE_HANDLE_SIZE;
    if (!foreign_has_fd(given->type) && !given->handle)
        return error_set(IPCCACHE_ERR_INVALID, "a %s handle needs `handle`, which is NULL", type);
    if (!foreign_has_fd(given->type) && foreign_is_blank(given->handle, handle_size))
        return error_set(IPCCACHE_ERR_INVALID, "the handle is all zeros");
    if (foreign_types[given->type].kind == IPCCACHE_KIND_POOL && !given->pointer_data)
        return error_set(IPCCACHE_ERR_INVALID, "a %s handle needs `pointer_data`, which is NULL",
                         type);
    if (given->size == 0 && (!legacy || backend->bare_handle_size))
        return error_set(IPCCACHE_ERR_INVALID, "a %s %s handle needs its allocation's `size`",
                         backend->name, type);
    if (given->size > INT64_MAX)
        return error_set(IPCCACHE_ERR_INVALID, "no allocation has a `size` of %zu bytes",
                         given->size);
    if (given->address > INT64_MAX)
        return error_set(IPCCACHE_ERR_INVALID, "`address` is %#" PRIx64 ", which no process has",
                         given->address);
    return IPCCACHE_SUCCESS;
}

struct hash128 foreign_key(const ipccache_foreign_t *given, const void *handle, size_t size)
{
    struct {
        uint64_t type, size, owner, id;
        unsigned char handle[IPCCACHE_HANDLE_SIZE];
    } name = {given->type, given->size, given->owner, given->id, {0}};
    if (handle)
        memcpy(name.handle, handle, size);
    return hash128(&name, sizeof(name), given->backend);
}

static void foreign_name(struct foreign *foreign)
{
    const ipccache_foreign_t *given = &foreign->given;
    const struct backend *backend = foreign->kind->backend;
    if (given->type == IPCCACHE_FOREIGN_LEGACY) {
        foreign->handle_size = IPCCACHE_HANDLE_SIZE;
        memmove(foreign->handle, foreign_handle(given, backend, foreign->handle),
                IPCCACHE_HANDLE_SIZE);
        foreign->link_key = descriptor_handle_key(backend, foreign->handle);
        foreign->key = foreign_key(given, &foreign->link_key, sizeof(foreign->link_key));
        return;
    }
    if (foreign->kind->foreign_handle)
        foreign->handle_size = foreign->kind->foreign_handle(given, foreign->handle);
    foreign->key = foreign->link_key = foreign_key(
        given, foreign_has_fd(given->type) ? NULL : given->handle, IPCCACHE_HANDLE_SIZE);
    static _Atomic uint64_t unnamed;
    if (!foreign_is_named(given)) /* so that it matches no other */
        foreign->key.word[0] += ++unnamed;
}

ipccache_status_t foreign_read(const ipccache_foreign_t *given, size_t size,
                               struct foreign *foreign)
{
    *foreign = (struct foreign){0};
    ipccache_status_t status = foreign_copy(given, size, &foreign->given);
    if (status == IPCCACHE_SUCCESS)
        status = foreign_find_kind(foreign);
    if (status != IPCCACHE_SUCCESS || !foreign->kind)
        return status;
    status = foreign_check_fields(&foreign->given, foreign->kind->backend);
    if (status == IPCCACHE_SUCCESS)
        foreign_name(foreign);
    return status;
}

static ipccache_status_t foreign_explain_fd(const ipccache_foreign_t *given, int failure)
{
    switch (failure) {
    case ESRCH:
    case EINVAL:
    case ENOENT:
        return error_driver(IPCCACHE_ERR_UNREACHABLE, failure,
                            "`fd_pid`, process %d, is gone or in another container", given->fd_pid);
    case EBADF:
        return error_driver(IPCCACHE_ERR_STALE, failure, "process %d has closed its fd %d",
                            given->fd_pid, given->fd);
    case EPERM:
    case ENOSYS:
        return error_driver(IPCCACHE_ERR_ACCESS, failure,
                            "taking an fd from process %d needs pidfd_getfd and the right to "
                            "ptrace it; have the owner call ipccache_announce, or send the fd",
                            given->fd_pid);
    default:
        return error_system(failure, "cannot take fd %d from process %d", given->fd, given->fd_pid);
    }
}

ipccache_status_t foreign_source_next(struct backend_source *source, struct backend_part *part)
{
    struct foreign_source *carried = CONTAINER_OF(source, struct foreign_source, source);
    const ipccache_foreign_t *given = carried->given;
    *part = (struct backend_part){.size = given->size, .fd = -1};
    if (!foreign_has_fd(given->type)) {
        memcpy(part->data, given->handle, IPCCACHE_HANDLE_SIZE);
        return IPCCACHE_SUCCESS;
    }
    if (given->fd_pid && !carried->taken)
        carried->taken = fd_take(given->fd_pid, given->fd) + 1;
    part->fd = given->fd_pid ? carried->taken - 1 : given->fd;
    if (part->fd < 0)
        return foreign_explain_fd(given, errno);
    if (!given->fd_pid && !fd_examine(part->fd, &(struct stat){0}) && errno == EBADF)
        return error_set(IPCCACHE_ERR_INVALID,
                         "fd %d is not open in this process; if it is the owner's, set `fd_pid`",
                         part->fd);
    return IPCCACHE_SUCCESS;
}

void foreign_source_end(const struct foreign_source *source)
{
    fd_close(source->taken - 1);
}
