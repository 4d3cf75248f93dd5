/* The queue behind a socket that is full. */
#include "ipc/channel.h"

#include "base/fd.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/packet.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

struct queued {
    struct queued *prev, *next;
    struct wire_message message;
};

int channel_open_as(struct channel *channel, int fd, enum poller_side side, uid_t user)
{
    *channel = (struct channel){.fd = fd, .side = side};
    int failure = packet_peer_of(fd, user, &channel->pid);
    if (!failure)
        failure = poller_add(side, fd, channel);
    channel->polled = !failure;
    return failure;
}

int channel_open(struct channel *channel, int fd, enum poller_side side)
{
    return channel_open_as(channel, fd, side, geteuid());
}

static void channel_dequeue(struct channel *channel)
{
    struct queued *first = channel->queue;
    DL_DELETE(channel->queue, first);
    channel->queue_length--;
    free(first);
}

static bool channel_enqueue(struct channel *channel, const struct wire_message *message)
{
    struct queued *queued = malloc(sizeof(*queued));
    if (!queued)
        return false;
    queued->message = *message;
    DL_APPEND(channel->queue, queued);
    channel->queue_length++;
    return true;
}

/* Has the poller report room in the socket for as long as something waits for it. */
static void channel_watch_for_room(struct channel *channel)
{
    bool waiting = channel->queue || channel->backlogged;
    if (waiting != channel->waiting)
        poller_change(channel->side, channel->fd, channel, waiting ? EPOLLIN | EPOLLOUT : EPOLLIN);
    channel->waiting = waiting;
}

void channel_silence(struct channel *channel)
{
    if (channel->polled)
        poller_remove(channel->side, channel->fd);
    channel->polled = channel->backlogged = channel->waiting = false;
    while (channel->queue)
        channel_dequeue(channel);
}

void channel_close(struct channel *channel)
{
    channel_silence(channel);
    fd_close(channel->fd);
}

/* False if it should be tried again. A peer that has gone is noticed by reading. */
static bool channel_try_send(const struct channel *channel, const struct wire_message *message)
{
    int failure = packet_send(channel->fd, message, sizeof(*message), NULL);
    return failure != EAGAIN && failure != ENOMEM && failure != ENOBUFS;
}

void channel_post(struct channel *channel, const struct wire_message *message)
{
    if (!channel->polled || (!channel->queue && channel_try_send(channel, message)))
        return;
    /* These two can be repeated without end, and only explain a wait. */
    if (channel->queue_length >= CHANNEL_QUEUE_LIMIT &&
        (message->header.type == WIRE_IN_USE || message->header.type == WIRE_LATER))
        return;
    if (!channel_enqueue(channel, message))
        log_error("no memory to queue a message for process %d; a revoke may time out",
                  channel->pid);
    channel_watch_for_room(channel);
}

/* The socket is full, so its buffer is enlarged for this one message. The kernel doubles the size
 * that it is given. */
static bool channel_announce_backlog(const struct channel *channel)
{
    int size;
    socklen_t length = sizeof(size);
    if (getsockopt(channel->fd, SOL_SOCKET, SO_SNDBUF, &size, &length) != 0 ||
        setsockopt(channel->fd, SOL_SOCKET, SO_SNDBUF, &size, length) != 0)
        return false;
    struct wire_message message = {.header = wire_header(WIRE_BACKLOG), .first = 1};
    bool sent = packet_send(channel->fd, &message, sizeof(message), NULL) == 0;
    size /= 2;
    (void)setsockopt(channel->fd, SOL_SOCKET, SO_SNDBUF, &size, length);
    return sent;
}

bool channel_queue_attach(struct channel *channel, const struct wire_message *attach)
{
    if (!channel->polled || channel->queue_length >= CHANNEL_QUEUE_LIMIT)
        return false;
    channel->backlogged = channel->backlogged || channel_announce_backlog(channel);
    bool queued = channel->backlogged && channel_enqueue(channel, attach);
    channel_watch_for_room(channel);
    return queued;
}

void channel_flush(struct channel *channel)
{
    while (channel->queue && channel_try_send(channel, &channel->queue->message))
        channel_dequeue(channel);
    if (!channel->queue && channel->backlogged)
        channel->backlogged =
            !channel_try_send(channel, &(struct wire_message){.header = wire_header(WIRE_BACKLOG)});
    channel_watch_for_room(channel);
}

/* `size` is what packet_receive() has just given for the message. */
static enum channel_event channel_event_of(ssize_t size, struct wire_message *message)
{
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

enum channel_event channel_read(struct channel *channel, struct wire_message *message)
{
    return channel_event_of(packet_receive(channel->fd, message, sizeof(*message), NULL), message);
}

enum channel_event channel_read_whole(struct channel *channel, struct wire_command *packet,
                                      struct packet_fds *fds)
{
    const ssize_t text_at = offsetof(struct wire_command, text);
    ssize_t size = packet_receive(channel->fd, packet, sizeof(*packet) - 1, fds);
    if (size < 0 && errno == EMFILE)
        size = 1; /* too short to be a message */
    packet->text[size > text_at ? size - text_at : 0] = '\0';
    return channel_event_of(size, &packet->message);
}
