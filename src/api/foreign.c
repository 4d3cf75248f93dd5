/* The calls on foreign handles: the hit inline, and all else out of its way. */
#include "api/api.h"

static __attribute__((noinline)) ipccache_status_t foreign_slowly(ipccache_ref_t *ref,
                                                                  const ipccache_foreign_t *foreign,
                                                                  size_t size, int device,
                                                                  struct lease *owed)
{
    hit_undo(owed);
    API_CALL_AS("ipc_handle_acquire_foreign",
                ref && foreign ? runtime_acquire_foreign(ref, foreign, size, device)
                               : api_null(ref ? "foreign" : "ref"));
}

ipccache_status_t ipc_handle_acquire_foreign(ipccache_ref_t *ref, const ipccache_foreign_t *foreign,
                                             size_t foreign_size, int device)
{
    struct lease *owed = NULL;
    if (LIKELY(ref && foreign && foreign_size == sizeof(*foreign) &&
               hit_foreign(ref, foreign, device, &owed)))
        return IPCCACHE_SUCCESS;
    return foreign_slowly(ref, foreign, foreign_size, device, owed);
}

static ipccache_status_t api_announce(const void *ptr, const ipccache_foreign_t *foreign,
                                      size_t size)
{
    ipccache_status_t status = foreign ? api_check_range("ptr", ptr, 1) : api_null("foreign");
    return status == IPCCACHE_SUCCESS ? runtime_announce(ptr, foreign, size) : status;
}

ipccache_status_t ipccache_announce(const void *ptr, const ipccache_foreign_t *foreign,
                                    size_t foreign_size)
{
    API_CALL(api_announce(ptr, foreign, foreign_size));
}
