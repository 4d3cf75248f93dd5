/* Turns a foreign handle that missed into a request for the cache. */
#include "base/error.h"
#include "export/export.h"
#include "runtime/runtime.h"

static ipccache_status_t foreign_check_fd(const ipccache_foreign_t *given)
{
    if (!foreign_has_fd(given->type))
        return IPCCACHE_SUCCESS;
    if (given->fd_pid < 0)
        return error_set(IPCCACHE_ERR_INVALID, "`fd_pid` is %d, which is no pid", given->fd_pid);
    if (given->fd < 0 && !given->id)
        return error_set(IPCCACHE_ERR_INVALID,
                         "`fd` is %d, and with no `id` it cannot come from an announcement",
                         given->fd);
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t foreign_inspect(struct import_request *request)
{
    const ipccache_foreign_t *given = &request->foreign->given;
    if (given->type == IPCCACHE_FOREIGN_LEGACY)
        return GATED(request->backend->inspect(request->handle, &request->traits));
    /* A key that the caller has chosen may come back by mistake, so an old mapping is not trusted
     * for it once the owner has ended that. */
    request->traits = (struct backend_traits){
        .self_contained = !foreign_has_fd(given->type) || given->fd >= 0,
        .may_repeat = true,
        .maps_anew = true,
    };
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t foreign_import(ipccache_ref_t *ref, const struct foreign *foreign,
                                        int device)
{
    struct import_request request = {
        .kind = foreign->kind,
        .foreign = foreign,
        .key = foreign->key,
        .handle_size = foreign->handle_size,
        .owner_name = foreign->given.owner,
        .size = foreign->given.size,
    };
    memcpy(request.handle, foreign->handle, foreign->handle_size);
    ipccache_status_t status = request_set_context(&request, foreign->kind->backend, device);
    if (status == IPCCACHE_SUCCESS)
        status = foreign_inspect(&request);
    if (status == IPCCACHE_SUCCESS)
        status = runtime_start();
    if (status != IPCCACHE_SUCCESS)
        return status;
    return import_acquire(&request, &(struct import_attempt){.limit.may_wait = true}, ref);
}

ipccache_status_t runtime_acquire_foreign(ipccache_ref_t *ref, const ipccache_foreign_t *given,
                                          size_t size, int device)
{
    struct foreign foreign;
    ipccache_status_t status = runtime_check_device(device);
    if (status == IPCCACHE_SUCCESS)
        status = foreign_read(given, size, &foreign);
    if (status == IPCCACHE_SUCCESS)
        status = foreign_check_fd(&foreign.given);
    if (status != IPCCACHE_SUCCESS)
        return status;

    ipccache_ref_t whole = {.opaque = {HIT_OWN_REF, hit_ref_seal(HIT_OWN_REF)}};
    whole.ptr = export_own_handle(foreign.link_key, &whole.size);
    if (!whole.ptr)
        status = foreign_import(&whole, &foreign, device);
    else if (foreign.given.size > whole.size)
        status = error_set(IPCCACHE_ERR_INVALID, "`size` is %zu, and the allocation has %zu bytes",
                           foreign.given.size, whole.size);
    if (status != IPCCACHE_SUCCESS)
        return status;
    *ref = whole;
    ref->size = foreign.given.size ? foreign.given.size : whole.size;
    return IPCCACHE_SUCCESS;
}

ipccache_status_t runtime_announce(const void *ptr, const ipccache_foreign_t *given, size_t size)
{
    struct foreign foreign;
    ipccache_status_t status = foreign_read(given, size, &foreign);
    if (status != IPCCACHE_SUCCESS)
        return status;
    if (!foreign_is_named(&foreign.given))
        return error_set(IPCCACHE_ERR_INVALID, "holders find this type of handle by its `id`, "
                                               "which is 0");
    if (export_is_announced(ptr, &foreign))
        return IPCCACHE_SUCCESS;
    status = runtime_start();
    if (status != IPCCACHE_SUCCESS)
        return status;
    (void)backend_start_all();
    return GATED(export_announce(ptr, &foreign));
}
