/* Peer access to legacy mappings, which CUDA grants from one whole context to another. That is the
 * program's state as much as ours, so it is turned on only when a mapping needs it, and turned off
 * only if it was we who turned it on. */
#include "backend/cuda/internal.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/hash.h"

#include <pthread.h>
#include <stdlib.h>

/* Access that we turned on. */
struct link {
    struct backend_context from, to;
    struct link *next;
};

static struct {
    pthread_mutex_t lock; /* guards the links, and is held while one is turned on or off */
    struct link *links;
    atomic_int crossings[BACKEND_MAX_DEVICES][BACKEND_MAX_DEVICES]; /* see cuda_peer_count() */
} peers = {.lock = PTHREAD_MUTEX_INITIALIZER};
FORK_ZEROES(peers);

void cuda_peer_count(int device, int home, int change)
{
    if (device != home && home < BACKEND_MAX_DEVICES)
        atomic_fetch_add(&peers.crossings[device][home], change);
}

static CUresult link_set(const struct link *link, bool on)
{
    struct cuda_scope scope;
    CUresult result = cuda_enter(&scope, link->from.handle);
    if (result != CUDA_SUCCESS)
        return result;
    result = on ? cuda.cuCtxEnablePeerAccess(link->to.handle, 0)
                : cuda.cuCtxDisablePeerAccess(link->to.handle);
    cuda_leave(&scope);
    return result;
}

static bool link_is_lost(const struct link *link)
{
    return cuda_context_lost(&link->from) || cuda_context_lost(&link->to);
}

/* With the lock. Frees the links that `made` may replace: those of contexts that have been
 * destroyed or reset, and one of the same pair, which the program has turned off. */
static void links_add(struct link *made)
{
    for (struct link **at = &peers.links; *at;) {
        struct link *link = *at;
        if (link_is_lost(link) ||
            (link->from.token == made->from.token && link->to.token == made->to.token)) {
            *at = link->next;
            free(link);
        } else {
            at = &link->next;
        }
    }
    LL_PREPEND(peers.links, made);
}

ipccache_status_t cuda_peer_link(const struct backend_context *ctx, int peer)
{
    struct backend_context from;
    ipccache_status_t status = cuda_get_context(peer, &from);
    if (status != IPCCACHE_SUCCESS)
        return status;
    struct link *link = malloc(sizeof(*link));
    if (!link)
        return error_no_memory();
    *link = (struct link){.from = from, .to = *ctx};

    pthread_mutex_lock(&peers.lock);
    CUresult result = link_set(link, true);
    if (result == CUDA_SUCCESS)
        links_add(link);
    else
        free(link);
    pthread_mutex_unlock(&peers.lock);
    if (result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)
        return IPCCACHE_SUCCESS;
    return cuda_check_access(result, "cuCtxEnablePeerAccess", peer);
}

static void links_disable(int device, int peer)
{
    /* Mappings that the peer acquired itself rest on the same access, and must keep working. */
    if (atomic_load(&peers.crossings[peer][device]) > 0)
        return;
    pthread_mutex_lock(&peers.lock);
    for (struct link **at = &peers.links; *at;) {
        struct link *link = *at;
        if (link->from.device != peer || link->to.device != device) {
            at = &link->next;
            continue;
        }
        /* It fails if the program has turned it off already, which is as good. */
        if (!link_is_lost(link))
            (void)link_set(link, false);
        *at = link->next;
        free(link);
    }
    pthread_mutex_unlock(&peers.lock);
}

ipccache_status_t cuda_peer_devices(int device, int peer, bool enable)
{
    if (!enable) {
        links_disable(device, peer);
        return IPCCACHE_SUCCESS;
    }
    int path = 0;
    CUresult result = cuda.cuDeviceCanAccessPeer(&path, peer, device);
    if (result != CUDA_SUCCESS || path)
        return cuda_check(result, "cuDeviceCanAccessPeer");
    return error_set(IPCCACHE_ERR_ACCESS,
                     "device %d has no path to device %d; nvidia-smi topo -p2p r shows which "
                     "devices have one",
                     peer, device);
}
