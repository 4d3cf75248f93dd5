/* The protocol: the client connects to the abstract address "hsaPID", and writes the memory's
 * address as decimal text in 64 bytes. The server sends one byte with the dma-buf, or closes. The
 * client then writes 64 bytes more, and closes. */
#include "backend/hip/socket.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/process.h"
#include "base/settings.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    MESSAGE_SIZE = 64,
    RELAY_FDS = 4, /* the listener, both ends of the connection, and ROCr's copy of the dma-buf */
    FIRST_RELAY_ID = 1 << 30 /* above any pid */
};

struct envelope {
    struct msghdr message;
    struct iovec data;
    char byte;
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(int))];
    } control;
};

static struct msghdr *envelope_init(struct envelope *envelope)
{
    *envelope = (struct envelope){.data = {&envelope->byte, 1},
                                  .message = {.msg_iov = &envelope->data,
                                              .msg_iovlen = 1,
                                              .msg_control = &envelope->control,
                                              .msg_controllen = sizeof(envelope->control)}};
    return &envelope->message;
}

static struct sockaddr_un address_of(uint32_t id)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "hsa%" PRId32, (int32_t)id);
    return address;
}

static int new_socket(void)
{
    return FD_NEW(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

/* Gives poll's events, or 0 once the deadline has passed. */
static int wait_readable(int fd, uint64_t deadline)
{
    struct pollfd wanted = {.fd = fd, .events = POLLIN};
    while (poll(&wanted, 1, clock_poll_timeout(deadline)) <= 0)
        if (!clock_pause(deadline))
            return 0;
    return wanted.revents;
}

/* ---- The client ---- */

static ipccache_status_t owner_is_silent(uint32_t pid)
{
    return error_set(IPCCACHE_ERR_TIMEOUT,
                     "IPCCACHE_TIMEOUT ran out while waiting for the owner, process %" PRIu32
                     ", which may be stopped",
                     pid);
}

static ipccache_status_t connect_owner(int fd, uint32_t pid, uint64_t deadline)
{
    struct sockaddr_un address = address_of(pid);
    while (connect(fd, (struct sockaddr *)&address, sizeof(address)) != 0) {
        if (errno == ECONNREFUSED)
            return error_driver(IPCCACHE_ERR_UNREACHABLE, errno,
                                "the handle's owner, process %" PRIu32
                                ", is gone or in another network namespace",
                                pid);
        if (errno != EAGAIN)
            return error_system(errno, "cannot connect to the handle's owner");
        if (!clock_pause(deadline))
            return owner_is_silent(pid);
    }
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t receive_dmabuf(int fd, uint32_t pid, int *dmabuf)
{
    struct envelope envelope;
    struct msghdr *message = envelope_init(&envelope);
    fd_begin(FORK_BRIEF);
    ssize_t size = recvmsg(fd, message, MSG_CMSG_CLOEXEC);
    bool refused = size == 0 || (size < 0 && errno == ECONNRESET);
    *dmabuf = -1;
    if (size > 0 && message->msg_controllen >= CMSG_LEN(sizeof(int)))
        memcpy(dmabuf, envelope.control.bytes + CMSG_LEN(0), sizeof(int));
    else if (size > 0)
        errno = EMFILE;
    *dmabuf = fd_end(*dmabuf);
    if (refused)
        return error_set(IPCCACHE_ERR_STALE,
                         "process %" PRIu32 " does not hand that memory out: it has been freed, or "
                         "has 2 GiB or more, which ROCm 6.3 shares only through libipccache 1.1",
                         pid);
    return *dmabuf < 0 ? error_system(errno, "cannot get the memory from its owner")
                       : IPCCACHE_SUCCESS;
}

/* An owner that answered on a closed socket would get SIGPIPE. */
static void *outwait_owner(void *arg)
{
    int fd = (int)(intptr_t)arg;
    (void)wait_readable(fd, CLOCK_NEVER);
    fd_close(fd);
    return NULL;
}

ipccache_status_t hip_socket_ask(uint32_t pid, uint64_t address, int *dmabuf)
{
    uint64_t deadline = clock_after(settings_get(SETTING_TIMEOUT));
    int fd = new_socket();
    if (fd < 0)
        return error_system(errno, "cannot connect to the handle's owner");
    ipccache_status_t status = connect_owner(fd, pid, deadline);
    if (status != IPCCACHE_SUCCESS)
        goto close_socket;

    /* Both messages at once, so that the owner never waits for us. */
    char messages[2 * MESSAGE_SIZE] = {0};
    snprintf(messages, MESSAGE_SIZE, "%" PRIu64, address);
    if (send(fd, messages, sizeof(messages), MSG_NOSIGNAL) < 0) {
        status = error_system(errno, "cannot write to the handle's owner");
    } else if (wait_readable(fd, deadline)) {
        status = receive_dmabuf(fd, pid, dmabuf);
    } else {
        if (process_thread("ipccache-wait", outwait_owner, (void *)(intptr_t)fd) ==
            IPCCACHE_SUCCESS)
            fd = -1;
        status = owner_is_silent(pid);
    }
close_socket:
    fd_close(fd);
    return status;
}

/* ---- The relay ---- */

/* Anybody can connect to an abstract address. */
static bool is_from_this_process(int fd)
{
    struct ucred peer;
    socklen_t size = sizeof(peer);
    while (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
        if (errno != ENOMEM && errno != ENOBUFS)
            return false;
        (void)clock_pause(CLOCK_NEVER);
    }
    return peer.pid == getpid();
}

static int send_dmabuf(int fd, int dmabuf)
{
    struct envelope envelope;
    struct msghdr *message = envelope_init(&envelope);
    envelope.control.header.cmsg_len = CMSG_LEN(sizeof(int));
    envelope.control.header.cmsg_level = SOL_SOCKET;
    envelope.control.header.cmsg_type = SCM_RIGHTS;
    memcpy(envelope.control.bytes + CMSG_LEN(0), &dmabuf, sizeof(int));
    return sendmsg(fd, message, MSG_NOSIGNAL) < 0 ? errno : 0;
}

/* ROCr copes with no failure of ours, so what is short is waited for. A connection stays open
 * until the next one, as ROCr still writes to it. */
static void *run_relay(void *arg)
{
    struct hip_relay *relay = arg;
    int served = -1;
    while (wait_readable(relay->listener, CLOCK_NEVER) == POLLIN) {
        int fd = FD_KEEP(accept4(relay->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));
        if (fd < 0 || !is_from_this_process(fd)) {
            fd_close(fd);
            (void)clock_pause(CLOCK_NEVER);
            continue;
        }
        fd_close(served);
        served = fd;
        for (int failure; (failure = send_dmabuf(fd, relay->dmabuf)) != 0 && failure != EPIPE;)
            (void)clock_pause(CLOCK_NEVER);
    }
    fd_close(served);
    sem_post(&relay->done);
    return NULL;
}

static int listen_anywhere(struct hip_relay *relay)
{
    struct sockaddr_un address;
    do {
        process_random(&relay->id, sizeof(relay->id));
        relay->id = FIRST_RELAY_ID | relay->id % FIRST_RELAY_ID;
        address = address_of(relay->id);
        if (bind(relay->listener, (struct sockaddr *)&address, sizeof(address)) == 0)
            return listen(relay->listener, SOMAXCONN) == 0 ? 0 : errno;
    } while (errno == EADDRINUSE);
    return errno;
}

ipccache_status_t hip_relay_start(struct hip_relay *relay, int dmabuf)
{
    /* ROCr crashes if it has no number for the dma-buf. */
    if (fd_room(RELAY_FDS) < RELAY_FDS)
        return error_system(EMFILE, "cannot hand a dma-buf to ROCr");
    relay->dmabuf = dmabuf;
    relay->listener = new_socket();
    int failure = relay->listener < 0 ? errno : listen_anywhere(relay);
    sem_init(&relay->done, 0, 0);
    ipccache_status_t status = failure ? error_system(failure, "cannot hand a dma-buf to ROCr")
                                       : process_thread("ipccache-relay", run_relay, relay);
    if (status != IPCCACHE_SUCCESS)
        fd_close(relay->listener);
    return status;
}

void hip_relay_stop(struct hip_relay *relay)
{
    (void)shutdown(relay->listener, SHUT_RDWR);
    while (sem_wait(&relay->done) != 0)
        continue;
    sem_destroy(&relay->done);
    fd_close(relay->listener);
}
