/* The calls that add and remove the program's callbacks. */
#include "api/api.h"
#include "base/log.h"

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
                     callback ? log_add_callback(callback, arg) : api_null("callback"));
}

ipccache_status_t ipccache_remove_log(ipccache_log_fn callback, void *arg)
{
    struct process_call frame = process_begin_call();
    return api_leave(frame, __func__,
                     callback ? log_remove_callback(callback, arg) : api_null("callback"));
}

ipccache_status_t ipccache_add_owner_exit(ipccache_owner_exit_fn callback, void *arg)
{
    API_CALL(callback ? import_add_owner_exit(callback, arg) : api_null("callback"));
}

ipccache_status_t ipccache_remove_owner_exit(ipccache_owner_exit_fn callback, void *arg)
{
    API_CALL(callback ? import_remove_owner_exit(callback, arg) : api_null("callback"));
}
