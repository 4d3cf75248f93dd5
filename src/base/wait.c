/* The deadline of a wait, and its errors. */
#include "base/wait.h"

#include "base/error.h"
#include "base/gate.h"
#include "base/process.h"
#include "base/settings.h"

void wait_restart(struct wait_limit *limit)
{
    limit->deadline = clock_after(settings_get(SETTING_TIMEOUT));
}

ipccache_status_t wait_gave_up(const struct wait_limit *limit, const char *what)
{
    if (process_exiting)
        return gate_closed_error();
    if (!limit->may_wait)
        return error_set(IPCCACHE_ERR_AGAIN, "waiting for %s; call again", what);
    return error_set(IPCCACHE_ERR_TIMEOUT, "IPCCACHE_TIMEOUT ran out while waiting for %s", what);
}
