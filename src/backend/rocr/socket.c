/* The protocol: the client connects to the abstract address "hsaPID", and writes the memory's
 * address as decimal text in 64 bytes. The server sends one byte with the dma-buf, or closes. The
 * client then writes 64 bytes more, and closes. */
#include "backend/rocr/socket.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fd.h"
#include "base/packet.h"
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

static struct sockaddr_un socket_address(uint32_t id)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "hsa%" PRId32, (int32_t)id);
    return address;
}

static int socket_new(void)
{
    return FD_NEW(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

/* ---- The client ---- */

static ipccache_status_t socket_timed_out(uint32_t pid)
{
    return error_set(IPCCACHE_ERR_TIMEOUT,
                     "IPCCACHE_TIMEOUT ran out while waiting for the owner, process %" PRIu32
                     ", which may be stopped",
                     pid);
}

static ipccache_status_t socket_connect(int fd, uint32_t pid, uint64_t deadline)
{
    struct sockaddr_un address = socket_address(pid);
    while (connect(fd, (struct sockaddr *)&address, sizeof(address)) != 0) {
        if (errno == ECONNREFUSED)
            return error_driver(IPCCACHE_ERR_UNREACHABLE, errno,
                                "the handle's owner, process %" PRIu32
                                ", is gone or in another network namespace",
                                pid);
        if (errno != EAGAIN)
            return error_system(errno, "cannot connect to the handle's owner");
        if (!clock_pause(deadline))
            return socket_timed_out(pid);
    }
    return IPCCACHE_SUCCESS;
}

static ipccache_status_t socket_receive_dmabuf(int fd, uint32_t pid, int *dmabuf)
{
    char byte;
    struct packet_fds fds;
    ssize_t size = packet_receive(fd, &byte, 1, &fds);
    if (size == 0)
        return error_set(IPCCACHE_ERR_STALE,
                         "process %" PRIu32 " does not hand that memory out: it has been freed, or "
                         "has 2 GiB or more, which ROCm 6.3 shares only through libipccache 1.1",
                         pid);
    if (size < 0 || fds.count == 0)
        return error_system(size < 0 ? errno : EPROTO, "cannot get the memory from its owner");
    *dmabuf = fds.fds[--fds.count];
    packet_close_fds(&fds);
    return IPCCACHE_SUCCESS;
}

/* An owner that answered on a closed socket would get SIGPIPE. */
static void *socket_outwait_owner(void *arg)
{
    int fd = (int)(intptr_t)arg;
    (void)packet_wait(fd, POLLIN, CLOCK_NEVER);
    fd_close(fd);
    return NULL;
}

ipccache_status_t rocr_socket_ask(uint32_t pid, uint64_t address, int *dmabuf)
{
    uint64_t deadline = clock_after(settings_get(SETTING_TIMEOUT));
    int fd = socket_new();
    if (fd < 0)
        return error_system(errno, "cannot connect to the handle's owner");
    ipccache_status_t status = socket_connect(fd, pid, deadline);
    if (status != IPCCACHE_SUCCESS)
        goto close_socket;

    /* Both messages at once, so that the owner never waits for us. */
    char messages[2 * MESSAGE_SIZE] = {0};
    snprintf(messages, MESSAGE_SIZE, "%" PRIu64, address);
    int failure = packet_send(fd, messages, sizeof(messages), NULL);
    if (failure) {
        status = error_system(failure, "cannot write to the handle's owner");
    } else if (packet_wait(fd, POLLIN, deadline)) {
        status = socket_receive_dmabuf(fd, pid, dmabuf);
    } else {
        if (process_thread("ipccache-wait", socket_outwait_owner, (void *)(intptr_t)fd) ==
            IPCCACHE_SUCCESS)
            fd = -1;
        status = socket_timed_out(pid);
    }
close_socket:
    fd_close(fd);
    return status;
}

/* ---- The relay ---- */

/* Anybody can connect to an abstract address. */
static bool relay_peer_is_this_process(int fd)
{
    int pid;
    int failure;
    while ((failure = packet_peer(fd, &pid)) == ENOMEM || failure == ENOBUFS)
        (void)clock_pause(CLOCK_NEVER);
    return failure == 0 && pid == getpid();
}

/* Closing a socket with bytes unread leaves ECONNRESET at its other end. */
static bool relay_answer_was_dropped(int fd)
{
    int failure = 0;
    return getsockopt(fd, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){sizeof(failure)}) == 0 &&
           failure == ECONNRESET;
}

/* ROCr copes with no failure of ours, so a shortage of memory or fds is waited out. A connection
 * stays open until the next one, as ROCr still writes to it. */
static void *relay_run(void *arg)
{
    struct rocr_relay *relay = arg;
    const struct packet_fds dmabuf = {1, {relay->dmabuf}};
    int served = -1;
    int failure = 0;
    while (packet_wait(relay->listener, POLLIN, CLOCK_NEVER)) {
        bool stopping = relay->stopping;
        int fd = FD_KEEP(accept4(relay->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));
        if (fd < 0 && stopping)
            break;
        if (fd < 0 || !relay_peer_is_this_process(fd)) {
            fd_close(fd);
            (void)clock_pause(CLOCK_NEVER);
            continue;
        }
        fd_close(served);
        served = fd;
        while ((failure = packet_send(fd, "", 1, &dmabuf)) && failure != EPIPE && failure != EBADF)
            (void)clock_pause(CLOCK_NEVER);
    }
    relay->hung_up = failure == EPIPE || (served >= 0 && relay_answer_was_dropped(served));
    fd_close(served);
    sem_post(&relay->done);
    return NULL;
}

static int relay_listen(struct rocr_relay *relay)
{
    struct sockaddr_un address;
    do {
        process_random(&relay->id, sizeof(relay->id));
        relay->id = FIRST_RELAY_ID | relay->id % FIRST_RELAY_ID;
        address = socket_address(relay->id);
        if (bind(relay->listener, (struct sockaddr *)&address, sizeof(address)) == 0)
            return listen(relay->listener, SOMAXCONN) == 0 ? 0 : errno;
    } while (errno == EADDRINUSE);
    return errno;
}

ipccache_status_t rocr_relay_start(struct rocr_relay *relay, int dmabuf)
{
    /* ROCr crashes if it has no number for the dma-buf. */
    if (fd_room(RELAY_FDS) < RELAY_FDS)
        return error_system(EMFILE, "cannot hand a dma-buf to ROCr");
    *relay = (struct rocr_relay){.dmabuf = dmabuf};
    relay->listener = socket_new();
    int failure = relay->listener < 0 ? errno : relay_listen(relay);
    sem_init(&relay->done, 0, 0);
    ipccache_status_t status = failure ? error_system(failure, "cannot hand a dma-buf to ROCr")
                                       : process_thread("ipccache-relay", relay_run, relay);
    if (status != IPCCACHE_SUCCESS)
        fd_close(relay->listener);
    return status;
}

void rocr_relay_stop(struct rocr_relay *relay)
{
    relay->stopping = true;
    (void)shutdown(relay->listener, SHUT_RDWR);
    while (sem_wait(&relay->done) != 0)
        continue;
    sem_destroy(&relay->done);
    fd_close(relay->listener);
}
