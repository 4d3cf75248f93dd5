/* The calls that add and remove the program's callbacks. */
#include "api/api.h"
#include "base/log.h"

static ipccache_status_t api_explain(ipccache_status_t status)
{
    switch (status) {
    case IPCCACHE_ERR_ALREADY:
        return error_set(status, "that callback has been added already, with the same argument");
    case IPCCACHE_ERR_INVALID:
        return error_set(status, "that callback has not been added with that argument, or has been "
                                 "removed already");
    case IPCCACHE_ERR_NO_RESOURCES:
        return error_no_memory();
    default:
        return status;
    }
}

/* The log's calls read no setting first, so that a warning about the environment reaches the
 * callback too. */
ipccache_status_t ipccache_set_log(ipccache_log_fn callback, void *arg)
{
    struct process_call frame = process_begin_call();
    log_set_callback(callback, arg);
    process_end_call(frame);
    return IPCCACHE_SUCCESS;
}

ipccache_status_t ipccache_add_log(ipccache_log_fn callback, void *arg)
{
    struct process_call frame = process_begin_call();
    return api_leave(frame, __func__,
                     callback ? api_explain(log_add_callback(callback, arg))
                              : api_null("callback"));
}

ipccache_status_t ipccache_remove_log(ipccache_log_fn callback, void *arg)
{
    struct process_call frame = process_begin_call();
    return api_leave(frame, __func__,
                     callback ? api_explain(log_remove_callback(callback, arg))
                              : api_null("callback"));
}

ipccache_status_t ipccache_add_owner_exit(ipccache_owner_exit_fn callback, void *arg)
{
    API_CALL(callback ? api_explain(import_add_owner_exit(callback, arg)) : api_null("callback"));
}

ipccache_status_t ipccache_remove_owner_exit(ipccache_owner_exit_fn callback, void *arg)
{
    API_CALL(callback ? api_explain(import_remove_owner_exit(callback, arg))
                      : api_null("callback"));
}
