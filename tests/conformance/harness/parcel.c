/* Making foreign handles with the vendor's own calls. */
#include "harness/parcel.h"

#include <string.h>
#include <unistd.h>

static ipccache_foreign_type_t type_of(enum memory_kind kind)
{
    switch (kind) {
    case MEMORY_VMM:
        return IPCCACHE_FOREIGN_VMM_FD;
    case MEMORY_VMM_FABRIC:
        return IPCCACHE_FOREIGN_VMM_FABRIC;
    case MEMORY_POOL:
        return kit_has(CAP_POOL_KIND) ? IPCCACHE_FOREIGN_POOL_FD : IPCCACHE_FOREIGN_LEGACY;
    case MEMORY_POOL_FABRIC:
        return IPCCACHE_FOREIGN_POOL_FABRIC;
    default:
        return IPCCACHE_FOREIGN_LEGACY;
    }
}

struct parcel parcel_make(void *ptr, size_t size, enum memory_kind kind, uint64_t id)
{
    struct parcel parcel = {
        .fields = {.backend = kind == MEMORY_HOST ? IPCCACHE_BACKEND_HOST : kit->backend,
                   .type = type_of(kind),
                   .size = size,
                   .fd = -1,
                   .fd_pid = getpid(),
                   .owner = (uint64_t)getpid(),
                   .id = id,
                   .address = (uintptr_t)ptr}};
    if (parcel.fields.type != IPCCACHE_FOREIGN_LEGACY)
        expect_zero(kit->export_shareable(ptr, kind, &parcel.fields.fd, parcel.handle,
                                          parcel.pointer_data));
    else if (kind != MEMORY_HOST && kit_has(CAP_GPU | CAP_RAW_IPC))
        expect_zero(tools->get(parcel.handle, ptr));
    else /* only the library makes this back end's handles */
        expect_ok(ipc_handle_get(parcel.handle, ptr));
    return parcel;
}

void parcel_close(struct parcel *parcel)
{
    if (parcel->fields.fd >= 0)
        expect_zero(close(parcel->fields.fd));
    parcel->fields.fd = -1;
}

ipccache_foreign_t parcel_foreign(const struct parcel *parcel)
{
    ipccache_foreign_t foreign = parcel->fields;
    foreign.handle = parcel->handle;
    foreign.pointer_data = parcel->pointer_data;
    return foreign;
}

ipccache_status_t parcel_announce(const struct parcel *parcel, const void *ptr)
{
    ipccache_foreign_t foreign = parcel_foreign(parcel);
    return ipccache_announce(ptr, &foreign, sizeof(foreign));
}

ipccache_status_t parcel_acquire(ipccache_ref_t *ref, const struct parcel *parcel, int device)
{
    ipccache_foreign_t foreign = parcel_foreign(parcel);
    return ipc_handle_acquire_foreign(ref, &foreign, sizeof(foreign), device);
}

struct parcel parcel_of(const struct shared *shared, uint64_t name)
{
    struct parcel parcel = {.fields = {.backend = kit->backend,
                                       .type = IPCCACHE_FOREIGN_LEGACY,
                                       .size = shared->size,
                                       .owner = name,
                                       .id = shared->seed}};
    memcpy(parcel.handle, shared->handle, sizeof(parcel.handle));
    return parcel;
}

void parcel_touch(struct parcel parcel)
{
    ipccache_ref_t ref;
    expect_ok(parcel_acquire(&ref, &parcel, IPCCACHE_CURRENT_DEVICE));
    let_go(NULL, ref);
}
