/* sendmsg and recvmsg, never blocking. */
#include "base/packet.h"

#include "base/clock.h"
#include "base/fd.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

union control {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(PACKET_MAX_FDS * sizeof(int))];
};

int packet_send(int fd, const void *bytes, size_t size, const struct packet_fds *fds)
{
    if (fd_are_lost())
        return EBADF;
    struct iovec data = {(void *)bytes, size};
    struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1};
    union control control;
    if (fds && fds->count > 0) {
        size_t length = (size_t)fds->count * sizeof(int);
        memset(&control, 0, sizeof(control));
        control.header.cmsg_len = CMSG_LEN(length);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(control.bytes + CMSG_LEN(0), fds->fds, length);
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(length);
    }
    while (sendmsg(fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL) < 0)
        if (errno != EINTR)
            return errno;
    return 0;
}

/* A peer that dies with our packets unread raises ECONNRESET once, ahead of its own last ones. */
static ssize_t receive(int fd, struct msghdr *message)
{
    ssize_t size = recvmsg(fd, message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (size < 0 && (errno == ECONNRESET || errno == EINTR))
        size = recvmsg(fd, message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    return size < 0 && errno == ECONNRESET ? 0 : size;
}

ssize_t packet_receive(int fd, void *bytes, size_t size, struct packet_fds *fds)
{
    struct iovec data = {bytes, size};
    struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1};
    if (!fds)
        return receive(fd, &message);

    union control control = {0};
    message.msg_control = &control;
    message.msg_controllen = sizeof(control);
    fds->count = 0;
    fd_begin(FORK_BRIEF);
    ssize_t received = receive(fd, &message);
    int failure = received < 0 ? errno : 0;
    if (!failure && (message.msg_flags & MSG_CTRUNC))
        failure = EMFILE;
    if (received >= 0 && message.msg_controllen >= CMSG_LEN(0) &&
        control.header.cmsg_type == SCM_RIGHTS) {
        for (size_t at = CMSG_LEN(0); at + sizeof(int) <= control.header.cmsg_len;
             at += sizeof(int)) {
            memcpy(&fds->fds[fds->count], control.bytes + at, sizeof(int));
            if (fd_register(fds->fds[fds->count]))
                fds->count++;
            else
                failure = errno;
        }
    }
    (void)fd_end(-1);
    if (!failure)
        return received;
    packet_close_fds(fds);
    errno = failure;
    return -1;
}

void packet_close_fds(struct packet_fds *fds)
{
    while (fds->count > 0)
        fd_close(fds->fds[--fds->count]);
}

bool packet_wait(int fd, short events, uint64_t deadline)
{
    struct pollfd wanted = {.fd = fd, .events = events};
    for (;;) {
        int ready = poll(&wanted, 1, clock_poll_timeout(deadline));
        if (ready > 0)
            return true;
        if (ready < 0 ? !clock_pause(deadline) : clock_now() >= deadline)
            return false;
    }
}

int packet_peer(int fd, int *pid)
{
    return packet_peer_of(fd, geteuid(), pid);
}

int packet_peer_of(int fd, uid_t user, int *pid)
{
    struct ucred peer;
    socklen_t size = sizeof(peer);
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0)
        return errno;
    *pid = peer.pid;
    return peer.uid == user || peer.uid == geteuid() ? 0 : EACCES;
}
