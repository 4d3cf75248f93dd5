/* Making a link, and saying why there is none. */
#include "ipc/link.h"

#include "base/error.h"
#include "base/packet.h"
#include "base/settings.h"
#include "ipc/dir.h"
#include "ipc/sweep.h"

#include <errno.h>
#include <poll.h>

int link_open(struct link *link, uint64_t owner)
{
    link->ring = (struct ring){0};
    int fd = dir_connect(owner);
    if (fd < 0) {
        int failure = errno;
        if (failure == ECONNREFUSED)
            sweep_soon(owner);
        return failure;
    }
    int failure = channel_open(&link->channel, fd, POLLER_HOLDER);
    if (!failure)
        failure = page_open(&link->view, owner);
    if (failure)
        channel_close(&link->channel);
    return failure;
}

void link_close(struct link *link)
{
    channel_close(&link->channel);
    page_close(&link->view);
    ring_close(&link->ring);
}

ipccache_status_t link_await_room(const struct link *link, struct wait_limit *limit)
{
    limit->for_owner = true;
    bool again = limit->may_wait && (link ? packet_wait(link->channel.fd, POLLOUT, limit->deadline)
                                          : clock_pause(limit->deadline));
    return again ? IPCCACHE_SUCCESS : wait_gave_up(limit, "the owner, whose socket is full");
}

ipccache_status_t link_error(int failure)
{
    return failure == EPROTO
               ? error_set(IPCCACHE_ERR_VERSION, "the owner runs an incompatible release")
               : error_system(failure, "cannot link to the owner");
}

ipccache_status_t link_stale_error(void)
{
    return error_set(IPCCACHE_ERR_STALE,
                     "the owner has freed or revoked this memory; it has to export it again");
}

ipccache_status_t link_gone_error(void)
{
    return error_set(IPCCACHE_ERR_UNREACHABLE,
                     "the owner is gone, and it must outlive the acquires of what it exports; or "
                     "its files have just been deleted from IPCCACHE_DIR");
}

ipccache_status_t link_missing_error(bool may_have_ended)
{
    if (!settings_get(SETTING_TRACK))
        return error_set(IPCCACHE_ERR_UNSUPPORTED, "this memory needs a link to its owner, which "
                                                   "IPCCACHE_TRACK=n rules out");
    return error_set(IPCCACHE_ERR_UNREACHABLE,
                     "this memory needs a link to its owner, which %sis gone, on another node, or "
                     "in a container or job that does not share this process's IPCCACHE_DIR",
                     may_have_ended ? "has freed or revoked it, or " : "");
}
