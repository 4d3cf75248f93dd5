/* The socket by which ROCr passes a dma-buf: its server, which is a thread, and its client. */
#include "internal.h"

#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum {
    MESSAGE_SIZE = 64,
    CONNECT_TRIES = 100, /* a millisecond apart; the real one has 10,000 */
};

union control {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

static struct sockaddr_un address_of(int pid)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof(address.sun_path) - 1, "hsa%d", pid);
    return address;
}

static void answer_client(int client)
{
    char text[MESSAGE_SIZE + 1] = {0};
    if (read(client, text, MESSAGE_SIZE) <= 0)
        return;
    sim_lock();
    sim_block_t block = exported_block(strtoull(text, NULL, 10));
    int dmabuf = block ? sim_block_export(block) : -1;
    union control control = {{CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
    memcpy(control.bytes + CMSG_LEN(0), &dmabuf, sizeof(dmabuf));
    const struct msghdr message = {.msg_iov = &(struct iovec){text, 1},
                                   .msg_iovlen = 1,
                                   .msg_control = &control,
                                   .msg_controllen = sizeof(control)};
    /* Like the real one, it dies of SIGPIPE if the client has gone. */
    bool sent = dmabuf >= 0 && sendmsg(client, &message, 0) > 0;
    if (dmabuf >= 0)
        close(dmabuf);
    sim_unlock();
    if (sent)
        (void)recv(client, text, MESSAGE_SIZE, 0);
}

static void *serve(void *listener)
{
    for (int client; (client = accept4((int)(intptr_t)listener, NULL, NULL, SOCK_CLOEXEC)) >= 0 ||
                     errno != EBADF;) {
        if (client < 0)
            continue;
        answer_client(client);
        close(client);
    }
    return NULL;
}

bool socket_serve(void)
{
    static bool serving;
    if (serving)
        return true;
    struct sockaddr_un address = address_of(sim_pid());
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    pthread_t thread;
    serving = bind(listener, (struct sockaddr *)&address, sizeof(address)) == 0 &&
              listen(listener, 1) == 0 &&
              pthread_create(&thread, NULL, serve, (void *)(intptr_t)listener) == 0;
    if (serving)
        pthread_detach(thread);
    else
        close(listener);
    return serving;
}

/* Sets *refused if the server has closed the connection instead. */
static int exchange(int fd, uint32_t pid, uint64_t address, bool *refused)
{
    /* Because of the timeout, a signal or a stop ends the wait for the answer. The development
     * branch has it too, but there the library has no cure, and the stress test stops processes. */
    if (!is_development())
        (void)setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_sec = 10},
                         sizeof(struct timeval));
    struct sockaddr_un server = address_of((int)pid);
    for (int tries = 0; connect(fd, (struct sockaddr *)&server, sizeof(server)) != 0; usleep(1000))
        if (++tries == CONNECT_TRIES)
            return -1;
    char text[MESSAGE_SIZE] = {0};
    snprintf(text, sizeof(text), "%llu", (unsigned long long)address);
    union control control = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){text, 1},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof(control)};
    ssize_t size = send(fd, text, sizeof(text), is_development() ? MSG_NOSIGNAL : 0) < 0
                       ? -1
                       : recvmsg(fd, &message, MSG_CMSG_CLOEXEC);
    *refused = size == 0;
    int dmabuf = -1;
    if (size > 0 && message.msg_controllen >= CMSG_LEN(sizeof(int)))
        memcpy(&dmabuf, control.bytes + CMSG_LEN(0), sizeof(dmabuf));
    if (dmabuf >= 0)
        (void)send(fd, text, sizeof(text), MSG_NOSIGNAL);
    return dmabuf;
}

int socket_ask(uint32_t pid, uint64_t address)
{
    sim_unlock();
    bool refused = false;
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    int dmabuf = fd < 0 ? -1 : exchange(fd, pid, address, &refused);
    if (fd >= 0)
        close(fd);
    sim_lock();
    /* Whether the development branch still does is not known. */
    if (refused && !is_development())
        sim_violation("hipIpcOpenMemHandle would spin for ever: the owner has refused");
    return dmabuf;
}
