/* Calls on a ref, with the error for one that is not held. */
#include "base/error.h"
#include "runtime/runtime.h"

ipccache_status_t runtime_not_held(const ipccache_ref_t *ref)
{
    bool ours = hit_ref_is_sealed(ref) || (ref->opaque[0] == 0 && ref->opaque[1] == 0);
    return error_set(IPCCACHE_ERR_INVALID, "the ref is not held: %s",
                     ours ? "it has been released already, or was never acquired"
                          : "it is damaged, or was acquired before a fork");
}

ipccache_status_t runtime_release(const ipccache_ref_t *ref, bool may_close)
{
    return hit_release(ref, may_close) ? IPCCACHE_SUCCESS : runtime_not_held(ref);
}

ipccache_status_t runtime_target(const ipccache_ref_t *ref, struct import_target *target)
{
    return import_target(ref, target) ? IPCCACHE_SUCCESS : runtime_not_held(ref);
}
