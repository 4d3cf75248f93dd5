/* Each thread's lease memory and its two indexes. */
#include "cache/internal.h"

#include <stdlib.h>

enum {
    FIRST_SLOTS = 16,
    BLOCK_LEASES = 31
};

struct lease_block {
    struct lease leases[BLOCK_LEASES];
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
    if (have_exit_key) { /* a forked child */
        hit_reader = NULL;
        (void)pthread_setspecific(exit_key, NULL);
        return;
    }
    have_exit_key = pthread_key_create(&exit_key, hand_over) == 0;
}

static uint64_t key_hash(const struct lease *lease)
{
    return lease->key[0];
}

static uint64_t address_hash(const struct lease *lease)
{
    return hit_address_hash(lease->base);
}

typedef uint64_t lease_hash(const struct lease *lease);

static void index_add(struct lease_index *index, lease_hash *hash, struct lease *lease)
{
    size_t at = hash(lease);
    while (index->slots[at & index->mask])
        at++;
    index->slots[at & index->mask] = lease;
    index->count++;
}

static void index_remove(struct lease_index *index, lease_hash *hash, const struct lease *lease)
{
    size_t hole = hash(lease) & index->mask;
    for (; index->slots[hole] != lease; hole = (hole + 1) & index->mask)
        if (!index->slots[hole])
            return;
    /* Move up each later one of the run whose search passes over the hole. */
    for (size_t at = (hole + 1) & index->mask; index->slots[at]; at = (at + 1) & index->mask) {
        if (((at - hash(index->slots[at])) & index->mask) >= ((at - hole) & index->mask)) {
            index->slots[hole] = index->slots[at];
            hole = at;
        }
    }
    index->slots[hole] = NULL;
    index->count--;
}

static bool index_make_room(struct lease_index *index, lease_hash *hash)
{
    size_t slots = index->slots ? index->mask + 1 : 0;
    if (2 * (index->count + 1) <= slots)
        return true;
    size_t more = slots ? 2 * slots : FIRST_SLOTS;
    struct lease_index grown = {calloc(more, sizeof(struct lease *)), more - 1, 0};
    if (!grown.slots)
        return false;
    for (size_t at = 0; at < slots; at++)
        if (index->slots[at])
            index_add(&grown, hash, index->slots[at]);
    free(index->slots);
    *index = grown;
    return true;
}

static struct reader *new_reader(void)
{
    struct reader *reader = aligned_alloc(alignof(struct reader), sizeof(*reader));
    if (!reader)
        return NULL;
    memset(reader, 0, sizeof(*reader));
    if (!index_make_room(&reader->by_key, key_hash) ||
        !index_make_room(&reader->by_address, address_hash)) {
        free(reader->by_key.slots);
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
        LL_PREPEND(reader->spare, &block->leases[i]);
    }
    return true;
}

struct lease *reader_new_lease(struct reader *reader)
{
    while (reader->retired) {
        struct lease *lease = reader->retired;
        reader->retired = lease->next;
        index_remove(&reader->by_key, key_hash, lease);
        if (lease->handle)
            index_remove(&reader->by_address, address_hash, lease);
        LL_PREPEND(reader->spare, lease);
    }
    if (!index_make_room(&reader->by_key, key_hash) ||
        !index_make_room(&reader->by_address, address_hash) ||
        (!reader->spare && !add_block(reader)))
        return NULL;
    struct lease *lease = reader->spare;
    reader->spare = lease->next;
    return lease;
}

void reader_index(struct reader *reader, struct lease *lease)
{
    /* An older lease of the same key is closed or full, and lives on only to be released. */
    struct lease_index *index = &reader->by_key;
    for (size_t at = lease->key[0]; index->slots[at & index->mask]; at++) {
        const struct lease *older = index->slots[at & index->mask];
        if (older->key[0] == lease->key[0] && older->selector == lease->selector) {
            index_remove(index, key_hash, older);
            break;
        }
    }
    index_add(index, key_hash, lease);
    if (lease->handle)
        index_add(&reader->by_address, address_hash, lease);
}
