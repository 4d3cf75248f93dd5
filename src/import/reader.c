/* Each thread's lease memory and its two indexes. */
#include "import/internal.h"

#include <stdlib.h>

enum {
    FIRST_SLOTS = 16,
    BLOCK_LEASES = 60
};

struct lease_block {
    struct lease leases[BLOCK_LEASES + LEASES_AHEAD]; /* no hit fetches another thread's lines */
    struct lease_block *next;
};

_Thread_local struct reader *hit_reader;
static pthread_key_t exit_key;
static bool have_exit_key;

/* Refs taken by the thread stay good, since its leases do. */
static void hand_over(void *arg)
{
    struct reader *reader = arg;
    hit_reader = NULL;
    cache_lock();
    LL_PREPEND2(cache.unused_readers, reader, next_unused);
    cache_unlock();
}

void reader_init(void)
{
    /* A forked child drops its thread's reader. A thread's first use of a thread-local can
     * allocate, so it is left alone where the key shows that there is none. */
    if (!have_exit_key || pthread_getspecific(exit_key))
        hit_reader = NULL;
    if (have_exit_key)
        (void)pthread_setspecific(exit_key, NULL);
    else
        have_exit_key = pthread_key_create(&exit_key, hand_over) == 0;
}

static void index_add(struct lease_index *index, enum lease_by by, struct lease *lease)
{
    struct lease **slot = &index->slots[lease->hash[by] & index->mask];
    lease->chain[by] = *slot;
    *slot = lease;
    index->count++;
}

/* It need not be there. */
static void index_remove(struct reader *reader, enum lease_by by, const struct lease *lease)
{
    struct lease_index *index = &reader->indexes[by];
    struct lease **link = &index->slots[lease->hash[by] & index->mask];
    while (*link && *link != lease)
        link = &(*link)->chain[by];
    if (*link) {
        *link = lease->chain[by];
        index->count--;
    }
}

static bool index_make_room(struct reader *reader, enum lease_by by)
{
    struct lease_index *index = &reader->indexes[by];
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

static bool make_room(struct reader *reader)
{
    return index_make_room(reader, LEASE_BY_KEY) && index_make_room(reader, LEASE_BY_ADDRESS);
}

static struct reader *new_reader(void)
{
    struct reader *reader = aligned_alloc(alignof(struct reader), sizeof(*reader));
    if (!reader)
        return NULL;
    memset(reader, 0, sizeof(*reader));
    if (!make_room(reader)) {
        free(reader->indexes[LEASE_BY_KEY].slots);
        free(reader);
        return NULL;
    }
    LL_PREPEND(cache.readers, reader);
    return reader;
}

ipccache_status_t reader_get(struct reader **reader)
{
    *reader = hit_this_reader();
    if (*reader)
        return IPCCACHE_SUCCESS;
    cache_lock();
    *reader = cache.unused_readers;
    if (*reader)
        cache.unused_readers = (*reader)->next_unused;
    else
        *reader = new_reader();
    cache_unlock();
    if (!*reader)
        return error_no_memory();
    if (have_exit_key && pthread_setspecific(exit_key, *reader) != 0) {
        hand_over(*reader);
        return error_no_memory();
    }
    hit_reader = *reader;
    return IPCCACHE_SUCCESS;
}

static bool add_block(struct reader *reader)
{
    struct lease_block *block = aligned_alloc(alignof(struct lease_block), sizeof(*block));
    if (!block)
        return false;
    memset(block, 0, sizeof(*block));
    LL_PREPEND(reader->blocks, block);
    for (int i = BLOCK_LEASES - 1; i >= 0; i--) {
        block->leases[i].reader = reader;
        atomic_init(&block->leases[i].word, LEASE_CLOSED);
        atomic_init(&block->leases[i].ticket, hit_ref_seal((uintptr_t)&block->leases[i]));
        LL_PREPEND(reader->spare, &block->leases[i]);
    }
    return true;
}

struct lease *reader_new_lease(struct reader *reader)
{
    while (reader->retired) {
        struct lease *lease = reader->retired;
        reader->retired = lease->next;
        index_remove(reader, LEASE_BY_KEY, lease);
        if (lease->native)
            index_remove(reader, LEASE_BY_ADDRESS, lease);
        LL_PREPEND(reader->spare, lease);
    }
    if (!make_room(reader) || (!reader->spare && !add_block(reader)))
        return NULL;
    struct lease *lease = reader->spare;
    reader->spare = lease->next;
    return lease;
}

void reader_index(struct reader *reader, struct lease *lease, uint64_t hash)
{
    /* An older lease of the same key is closed, and lives on only to be released. */
    const struct lease *older = hit_first(reader, LEASE_BY_KEY, hash);
    while (older && (older->key[0] != lease->key[0] || older->selector != lease->selector))
        older = older->chain[LEASE_BY_KEY];
    if (older)
        index_remove(reader, LEASE_BY_KEY, older);
    lease->hash[LEASE_BY_KEY] = (uint32_t)hash;
    lease->hash[LEASE_BY_ADDRESS] = (uint32_t)hit_address_hash(lease->base);
    index_add(&reader->indexes[LEASE_BY_KEY], LEASE_BY_KEY, lease);
    if (lease->native)
        index_add(&reader->indexes[LEASE_BY_ADDRESS], LEASE_BY_ADDRESS, lease);
}
