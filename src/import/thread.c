/* Each thread's cache: its lease memory, and its two indexes. */
#include "base/fork.h"
#include "import/internal.h"

#include <stdlib.h>

enum {
    FIRST_SLOTS = 16
};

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

static void index_add(struct lease_index *index, enum lease_by by, struct lease *lease)
{
    struct lease **slot = &index->slots[lease->hash[by] & index->mask];
    lease->chain[by] = *slot;
    *slot = lease;
    index->count++;
}

/* It need not be there. */
static void index_remove(struct thread_cache *thread, enum lease_by by, const struct lease *lease)
{
    struct lease_index *index = &thread->indexes[by];
    struct lease **link = &index->slots[lease->hash[by] & index->mask];
    while (*link && *link != lease)
        link = &(*link)->chain[by];
    if (*link) {
        *link = lease->chain[by];
        index->count--;
    }
}

static bool index_make_room(struct thread_cache *thread, enum lease_by by)
{
    struct lease_index *index = &thread->indexes[by];
    size_t slots = index->slots ? index->mask + 1 : 0;
    if (2 * (index->count + 1) <= slots)
        return true;
    size_t more = slots ? 2 * slots : FIRST_SLOTS;
    struct lease_index grown = {calloc(more, sizeof(struct lease *)), more - 1, 0};
    if (!grown.slots)
        return false;
    for (size_t at = 0; at < slots; at++) {
        for (struct lease *lease = index->slots[at], *next; lease; lease = next) {
            next = lease->chain[by];
            index_add(&grown, by, lease);
        }
    }
    free(index->slots);
    *index = grown;
    return true;
}

static bool thread_cache_make_room(struct thread_cache *thread)
{
    return index_make_room(thread, LEASE_BY_KEY) && index_make_room(thread, LEASE_BY_ADDRESS);
}

static struct thread_cache *thread_cache_new(void)
{
    struct thread_cache *thread = aligned_alloc(alignof(struct thread_cache), sizeof(*thread));
    if (!thread)
        return NULL;
    memset(thread, 0, sizeof(*thread));
    if (!thread_cache_make_room(thread)) {
        free(thread->indexes[LEASE_BY_KEY].slots);
        free(thread);
        return NULL;
    }
    LL_PREPEND(cache.threads, thread);
    return thread;
}

ipccache_status_t thread_cache_get(struct thread_cache **thread)
{
    *thread = hit_this_thread();
    if (*thread)
        return IPCCACHE_SUCCESS;
    cache_lock();
    *thread = cache.unused_threads;
    if (*thread)
        cache.unused_threads = (*thread)->next_unused;
    else
        *thread = thread_cache_new();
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
        atomic_init(&block->leases[i].ref_check, hit_ref_seal((uintptr_t)&block->leases[i]));
        LL_PREPEND(thread->spare, &block->leases[i]);
    }
    return true;
}

struct lease *thread_cache_new_lease(struct thread_cache *thread)
{
    while (thread->retired) {
        struct lease *lease = thread->retired;
        thread->retired = lease->next;
        index_remove(thread, LEASE_BY_KEY, lease);
        if (lease->native)
            index_remove(thread, LEASE_BY_ADDRESS, lease);
        LL_PREPEND(thread->spare, lease);
    }
    if (!thread_cache_make_room(thread) || (!thread->spare && !thread_cache_add_block(thread)))
        return NULL;
    struct lease *lease = thread->spare;
    thread->spare = lease->next;
    return lease;
}

void thread_cache_index(struct thread_cache *thread, struct lease *lease, uint64_t hash)
{
    lease->hash[LEASE_BY_KEY] = (uint32_t)hash;
    lease->hash[LEASE_BY_ADDRESS] = (uint32_t)hit_address_hash(lease->base);
    index_add(&thread->indexes[LEASE_BY_KEY], LEASE_BY_KEY, lease);
    if (lease->native)
        index_add(&thread->indexes[LEASE_BY_ADDRESS], LEASE_BY_ADDRESS, lease);
}

void thread_cache_unindex_key(struct thread_cache *thread, const struct lease *lease)
{
    index_remove(thread, LEASE_BY_KEY, lease);
}
