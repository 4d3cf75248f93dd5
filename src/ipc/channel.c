/* The queue behind a socket that is full. */
#include "ipc/channel.h"

#include "base/fd.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/packet.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>

struct queued {
    struct queued *prev, *next;
    struct wire_message message;
};

int channel_open_again(struct channel *channel)
{
    int failure = packet_peer(channel->fd, &channel->pid);
    if (!failure)
        failure = poller_add(channel->side, channel->fd, channel);
    channel->polled = !failure;
    return failure;
}

int channel_open(struct channel *channel, int fd, enum poller_side side)
{
    *channel = (struct channel){.fd = fd, .side = side};
    return channel_open_again(channel);
}

static void dequeue(struct channel *channel)
{
    struct queued *first = channel->queue;
    DL_DELETE(channel->queue, first);
    free(first);
}

void channel_silence(struct channel *channel)
{
    if (channel->polled)
        poller_remove(channel->side, channel->fd);
    channel->polled = false;
    while (channel->queue)
        dequeue(channel);
}

void channel_close(struct channel *channel)
{
    channel_silence(channel);
    fd_close(channel->fd);
}

/* False if it should be tried again. A peer that has gone is noticed by reading. */
static bool try_send(const struct channel *channel, const struct wire_message *message)
{
    int failure = packet_send(channel->fd, message, sizeof(*message), NULL);
    return failure != EAGAIN && failure != ENOMEM && failure != ENOBUFS;
}

void channel_post(struct channel *channel, const struct wire_message *message)
{
    if (!channel->polled || (!channel->queue && try_send(channel, message)))
        return;
    struct queued *queued = malloc(sizeof(*queued));
    if (!queued) {
        log_error("no memory to queue a message for process %d; a revoke may time out",
                  channel->pid);
        return;
    }
    queued->message = *message;
    if (!channel->queue)
        poller_change(channel->side, channel->fd, channel, EPOLLIN | EPOLLOUT);
    DL_APPEND(channel->queue, queued);
}

void channel_flush(struct channel *channel)
{
    if (!channel->queue)
        return;
    while (channel->queue && try_send(channel, &channel->queue->message))
        dequeue(channel);
    if (!channel->queue)
        poller_change(channel->side, channel->fd, channel, EPOLLIN);
}

enum channel_event channel_read(struct channel *channel, struct wire_message *message)
{
    ssize_t size = packet_receive(channel->fd, message, sizeof(*message), NULL);
    if (size < 0 && errno == EAGAIN)
        return CHANNEL_EMPTY;
    if (size < 0 && (errno == ENOMEM || errno == ENOBUFS || errno == EINTR))
        return CHANNEL_FAILED;
    if (size <= 0)
        return CHANNEL_GONE;
    if ((size_t)size < sizeof(*message) || message->header.major != WIRE_MAJOR)
        *message = (struct wire_message){0};
    return CHANNEL_MESSAGE;
}
