/* The calls that copy. */
#include "copy/copy.h"

#include "api/api.h"

static ipccache_status_t api_transfer(const struct copy_request *request)
{
    if (!request->desc)
        return api_null(request->write ? "dst" : "src");
    ipccache_status_t status =
        api_check_range(request->write ? "src" : "dst", request->local, request->size);
    return status == IPCCACHE_SUCCESS ? copy_remote(request) : status;
}

ipccache_status_t ipccache_read(void *dst, const ipccache_desc_t *src, size_t offset, size_t size,
                                void *stream)
{
    struct copy_request request = {src, offset, size, dst, stream, false};
    API_CALL(api_transfer(&request));
}

ipccache_status_t ipccache_write(const ipccache_desc_t *dst, size_t offset, const void *src,
                                 size_t size, void *stream)
{
    struct copy_request request = {dst, offset, size, (void *)src, stream, true};
    API_CALL(api_transfer(&request));
}

static ipccache_status_t api_copy(void *dst, const void *src, size_t size, void *stream)
{
    ipccache_status_t status = api_check_range("dst", dst, size);
    if (status == IPCCACHE_SUCCESS)
        status = api_check_range("src", src, size);
    if (status != IPCCACHE_SUCCESS)
        return status;
    if ((uintptr_t)dst < (uintptr_t)src + size && (uintptr_t)src < (uintptr_t)dst + size)
        return error_set(IPCCACHE_ERR_INVALID, "the %zu bytes at %p and at %p overlap", size, dst,
                         src);
    return copy_local(dst, src, size, stream);
}

ipccache_status_t ipccache_copy(void *dst, const void *src, size_t size, void *stream)
{
    API_CALL(api_copy(dst, src, size, stream));
}
