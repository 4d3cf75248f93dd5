/* A lasting connection whose sends never block. Its user's lock guards it. */
#ifndef IPCCACHE_IPC_CHANNEL_H
#define IPCCACHE_IPC_CHANNEL_H

#include "ipc/poller.h"
#include "ipc/wire.h"

#include <sys/types.h>

/* More packets than a socket can hold: to read this many is to read all that had been sent, while
 * a peer that never stops sending cannot keep the reader for ever. */
enum {
    CHANNEL_BURST = 1 << 16,
    /* Past this length a queue takes only ENDED and DETACH. Those are bounded: an attachment has at
     * most two of the first and one of the second. */
    CHANNEL_QUEUE_LIMIT = 1 << 13
};

struct channel {
    int fd, pid;
    enum poller_side side;
    bool polled;
    bool waiting;         /* the poller also reports room in the socket */
    bool backlogged;      /* the peer has been told that ATTACHes are queued here */
    struct queued *queue; /* what the socket had no room for */
    size_t queue_length;
};

enum channel_event {
    CHANNEL_MESSAGE,
    CHANNEL_EMPTY,
    CHANNEL_FAILED,
    CHANNEL_GONE
};

/* Gives 0 or an errno; EACCES if the peer is another user. The poller's object for it is the
 * channel. The second also allows `user`, which this process may have been earlier. */
int channel_open(struct channel *channel, int fd, enum poller_side side);
int channel_open_as(struct channel *channel, int fd, enum poller_side side, uid_t user);
/* Ends its events and its sends, but keeps the fd for those who still use the number. */
void channel_silence(struct channel *channel);
void channel_close(struct channel *channel);
/* Sends now or queues. */
void channel_post(struct channel *channel, const struct wire_message *message);
/* For an ATTACH that met a full socket, to an owner with OWNER_READS_BACKLOG. Once this is true the
 * owner finishes no revoke without having read it, just as if it were in the kernel. */
bool channel_queue_attach(struct channel *channel, const struct wire_message *attach);
void channel_flush(struct channel *channel);
/* What is not a message of our format is given with type 0. */
enum channel_event channel_read(struct channel *channel, struct wire_message *message);
/* The same, with the text that follows the message and the fds that come with it, if any. The
 * caller closes those. A message whose fds find no room is given with type 0. */
enum channel_event channel_read_whole(struct channel *channel, struct wire_command *packet,
                                      struct packet_fds *fds);

#endif
