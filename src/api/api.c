/* The frame round each public call, and the calls about errors, settings and the log. */
#include "api/api.h"

#include "base/settings.h"

struct process_call api_enter(void)
{
    struct process_call frame = process_begin_call();
    runtime_init();
    return frame;
}

ipccache_status_t api_leave(struct process_call frame, const char *call, ipccache_status_t status)
{
    (void)error_finish(call, status);
    process_end_call(frame);
    return status;
}

ipccache_status_t api_null(const char *argument)
{
    return error_set(IPCCACHE_ERR_INVALID, "%s is NULL", argument);
}

ipccache_status_t api_check_range(const char *argument, const void *ptr, size_t size)
{
    if (!ptr)
        return api_null(argument);
    if (size > UINTPTR_MAX - (uintptr_t)ptr || (uintptr_t)ptr == UINTPTR_MAX)
        return error_set(IPCCACHE_ERR_INVALID,
                         "%zu bytes at %p run past the end of the address space", size, ptr);
    return IPCCACHE_SUCCESS;
}

ipccache_status_t api_check_bytes(const void *ptr, size_t size)
{
    if (size == 0)
        return error_set(IPCCACHE_ERR_INVALID, "size is 0; a range has at least one byte");
    return api_check_range("ptr", ptr, size);
}

ipccache_status_t api_begin_export(const void *ptr, size_t size)
{
    ipccache_status_t status = api_check_bytes(ptr, size);
    if (status == IPCCACHE_SUCCESS)
        status = runtime_start();
    if (status == IPCCACHE_SUCCESS)
        (void)backend_start_all();
    return status;
}

ipccache_status_t api_give(void *theirs, size_t their_size, const void *ours, size_t our_size)
{
    if (!theirs)
        return api_null("the struct to fill");
    if (their_size < sizeof(uint64_t))
        return error_set(IPCCACHE_ERR_INVALID, "%zu is not the struct's size; pass its sizeof",
                         their_size);
    memset(theirs, 0, their_size);
    memcpy(theirs, ours, their_size < our_size ? their_size : our_size);
    return IPCCACHE_SUCCESS;
}

const char *ipccache_status_string(ipccache_status_t status)
{
    static const char *const texts[] = {
        [IPCCACHE_SUCCESS] = "success",
        [IPCCACHE_ERR_INVALID] = "invalid argument",
        [IPCCACHE_ERR_NO_BACKEND] = "no driver, device or current context",
        [IPCCACHE_ERR_UNSUPPORTED] = "cannot be shared this way",
        [IPCCACHE_ERR_STALE] = "freed or revoked by its owner",
        [IPCCACHE_ERR_UNREACHABLE] = "the owner is unreachable",
        [IPCCACHE_ERR_BUSY] = "still in use",
        [IPCCACHE_ERR_NO_RESOURCES] = "out of resources",
        [IPCCACHE_ERR_ACCESS] = "no access",
        [IPCCACHE_ERR_TIMEOUT] = "timed out",
        [IPCCACHE_ERR_AGAIN] = "started; call again",
        [IPCCACHE_ERR_VERSION] = "written by an incompatible release",
        [IPCCACHE_ERR_ALREADY] = "already in that state",
        [IPCCACHE_ERR_DRIVER] = "driver error",
    };
    return (unsigned)status < sizeof(texts) / sizeof(*texts) ? texts[status] : "unknown status";
}

const char *ipccache_last_error(void)
{
    return error_last()->text;
}

int ipccache_last_driver_error(void)
{
    return error_last()->code;
}

#define TEXT(number) #number
#define VERSION_TEXT(major, minor, patch) TEXT(major) "." TEXT(minor) "." TEXT(patch)

const char *ipccache_version(void)
{
    return VERSION_TEXT(IPCCACHE_VERSION_MAJOR, IPCCACHE_VERSION_MINOR, IPCCACHE_VERSION_PATCH);
}

static ipccache_status_t api_configure(const char *name, const char *value)
{
    if (!name || !value)
        return api_null(name ? "value" : "name");
    ipccache_status_t status = settings_configure(name, value);
    return status == IPCCACHE_SUCCESS ? runtime_settings_changed() : status;
}

ipccache_status_t ipccache_configure(const char *name, const char *value)
{
    API_CALL(api_configure(name, value));
}
