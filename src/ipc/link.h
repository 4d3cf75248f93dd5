/* A holder's link to an owner: a lasting connection, its ring, and a view of the liveness page. */
#ifndef IPCCACHE_IPC_LINK_H
#define IPCCACHE_IPC_LINK_H

#include "base/wait.h"
#include "ipc/channel.h"
#include "ipc/page.h"
#include "ipc/ring.h"

struct link {
    struct channel channel;
    struct page_view view;
    struct ring ring;
};

/* Gives 0 or an errno: one for which dir_absent() holds if nobody of that identity is in our
 * directory, and EAGAIN if its socket has no room for another connection. */
int link_open(struct link *link, uint64_t owner);
void link_close(struct link *link);

/* Waits for room in the link's socket or, with NULL, in the owner's listening one. */
ipccache_status_t link_await_room(const struct link *link, struct wait_limit *limit);

/* Each sets the thread's error. For an errno of link_open() or of the page: */
ipccache_status_t link_error(int failure);
ipccache_status_t link_stale_error(void);
ipccache_status_t link_gone_error(void);
/* For memory that cannot be opened without its owner. `may_have_ended`: the handle does not name
 * its owner, and so looks the same once its export has ended. */
ipccache_status_t link_missing_error(bool may_have_ended);

#endif
