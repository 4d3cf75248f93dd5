/* A lasting connection whose sends never block. Its user's lock guards it. */
#ifndef IPCCACHE_IPC_CHANNEL_H
#define IPCCACHE_IPC_CHANNEL_H

#include "ipc/poller.h"
#include "ipc/wire.h"

/* More packets than a socket can hold: to read this many is to read all that had been sent, while
 * a peer that never stops sending cannot keep the reader for ever. */
enum {
    CHANNEL_BURST = 1 << 16
};

struct channel {
    int fd, pid;
    enum poller_side side;
    bool polled;
    struct queued *queue; /* what the socket had no room for */
};

enum channel_event {
    CHANNEL_MESSAGE,
    CHANNEL_EMPTY,
    CHANNEL_FAILED,
    CHANNEL_GONE
};

/* Gives 0 or an errno; EACCES if the peer is another user. After a failure, close it or try again.
 * The poller's object for it is the channel. */
int channel_open(struct channel *channel, int fd, enum poller_side side);
int channel_open_again(struct channel *channel);
/* Ends its events and its sends, but keeps the descriptor for those who still use the number. */
void channel_silence(struct channel *channel);
void channel_close(struct channel *channel);
/* Sends now or queues. */
void channel_post(struct channel *channel, const struct wire_message *message);
void channel_flush(struct channel *channel);
/* What is not a message of our format is given with type 0. */
enum channel_event channel_read(struct channel *channel, struct wire_message *message);

#endif
