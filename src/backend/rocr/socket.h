/* ROCr's socket, by which a dma-buf travels in dma-buf mode. We speak to both of its ends, so that
 * ROCr's own client never meets an owner: it spins for ever on a refusal, and when it gives up on a
 * stopped owner, that one dies of SIGPIPE. */
#ifndef IPCCACHE_BACKEND_ROCR_SOCKET_H
#define IPCCACHE_BACKEND_ROCR_SOCKET_H

#include <ipccache.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdbool.h>

/* Asks the ROCr of process `pid` for the memory at its `address`. STALE if it has none. */
ipccache_status_t rocr_socket_ask(uint32_t pid, uint64_t address, int *dmabuf);

/* Stands in for an owner, towards this process's ROCr. */
struct rocr_relay {
    uint32_t id; /* what a handle has in place of the owner's pid */
    int listener, dmabuf;
    atomic_bool stopping;
    sem_t done;
    /* Once stopped: ROCr left without reading the answer. It does so if a signal handler runs, or
     * the process is stopped, while it waits. */
    bool hung_up;
};

ipccache_status_t rocr_relay_start(struct rocr_relay *relay, int dmabuf);
void rocr_relay_stop(struct rocr_relay *relay);

#endif
