/* Each thread's cache: its lease memory, and its two indexes. */
#include "base/fork.h"
#include "base/membarrier.h"
#include "import/internal.h"

#include <stdlib.h>

_Thread_local struct thread_cache *hit_thread;
static pthread_key_t exit_key;
static bool have_exit_key;

/* Refs taken by the thread stay good, since its leases do. */
static void thread_cache_hand_over(void *arg)
{
    struct thread_cache *thread = arg;
    hit_thread = NULL;
    cache_lock();
    LL_PREPEND2(cache.unused_threads, thread, next_unused);
    cache_unlock();
}

void thread_cache_init(void)
{
    /* A forked child drops its thread's cache. A thread's first use of a thread-local can
     * allocate, so it is left alone where the key shows that there is none. */
    if (!have_exit_key || pthread_getspecific(exit_key))
        hit_thread = NULL;
    if (have_exit_key)
        (void)pthread_setspecific(exit_key, NULL);
    else
        have_exit_key = pthread_key_create(&exit_key, thread_cache_hand_over) == 0;
}

/* A fork handler of the program that runs in the child before ours must not hit: the child has
 * neither the mappings nor the liveness pages. */
static void thread_cache_hide(void)
{
    if (have_exit_key && pthread_getspecific(exit_key))
        hit_thread = NULL;
}

static void thread_cache_show(void)
{
    if (have_exit_key && pthread_getspecific(exit_key))
        hit_thread = pthread_getspecific(exit_key);
}
FORK_BRACKETS(thread_cache_hide, thread_cache_show);

static bool thread_cache_make_room(struct thread_cache *thread)
{
    return chain_reserve(&thread->by_key) && chain_reserve(&thread->by_address);
}

/* An ended thread's cache, or a new one. NULL if there is no memory. */
static struct thread_cache *thread_cache_take(void)
{
    if (!cache.threads)
        cache.biasing = membarrier_register();
    struct thread_cache *thread = cache.unused_threads;
    if (!thread && (thread = aligned_alloc(alignof(struct thread_cache), sizeof(*thread)))) {
        *thread =
            (struct thread_cache){.by_key.link_offset = offsetof(struct lease, by_key),
                                  .by_address.link_offset = offsetof(struct lease, by_address)};
        LL_PREPEND(cache.threads, thread);
        cache.unused_threads = thread;
    }
    if (!thread || !thread_cache_make_room(thread))
        return NULL;
    cache.unused_threads = thread->next_unused;
    return thread;
}

ipccache_status_t thread_cache_get(struct thread_cache **thread)
{
    *thread = hit_this_thread();
    if (*thread)
        return IPCCACHE_SUCCESS;
    cache_lock();
    *thread = thread_cache_take();
    cache_unlock();
    if (!*thread)
        return error_no_memory();
    if (have_exit_key && pthread_setspecific(exit_key, *thread) != 0) {
        thread_cache_hand_over(*thread);
        return error_no_memory();
    }
    hit_thread = *thread;
    return IPCCACHE_SUCCESS;
}

static bool thread_cache_add_block(struct thread_cache *thread)
{
    struct lease_block *block = aligned_alloc(alignof(struct lease_block), sizeof(*block));
    if (!block)
        return false;
    memset(block, 0, sizeof(*block));
    LL_PREPEND(cache.lease_blocks, block);
    for (int i = BLOCK_LEASES - 1; i >= 0; i--) {
        block->leases[i].thread = thread;
        atomic_init(&block->leases[i].word, LEASE_CLOSED);
        LL_PREPEND(thread->spare, &block->leases[i]);
    }
    return true;
}

struct lease *thread_cache_new_lease(struct thread_cache *thread)
{
    while (thread->retired) {
        struct lease *lease = thread->retired;
        thread->retired = lease->next;
        chain_remove(&thread->by_key, lease);
        chain_remove(&thread->by_address, lease);
        LL_PREPEND(thread->spare, lease);
    }
    if (!thread_cache_make_room(thread) || (!thread->spare && !thread_cache_add_block(thread)))
        return NULL;
    struct lease *lease = thread->spare;
    thread->spare = lease->next;
    return lease;
}
