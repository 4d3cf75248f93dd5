/* The cache that a runtime usually writes for itself: a mutex, uthash and a count. */
#include "peers.h"

#include "tools/text.h"

#include <pthread.h>
#include <stdlib.h>

/* The library's hash, but inlined, which suits this cache best. */
#define XXH_INLINE_ALL
#include <xxhash.h>
#define HASH_FUNCTION(key, size, hash) ((hash) = (unsigned)XXH3_64bits(key, size))
#include <uthash.h>

struct entry {
    unsigned char handle[IPCCACHE_HANDLE_SIZE];
    void *ptr;
    unsigned long users;
    UT_hash_handle by_handle, by_address;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct entry *handles, *addresses;

static void share(rkey_t *rkey, void *ptr, size_t size)
{
    subject_native.share(rkey, ptr, size);
}

/* Only hits are compared, so a miss borrows the library's open, which every back end has. */
static struct entry *insert(const rkey_t *rkey)
{
    struct entry *entry = allocate(1, sizeof(*entry));
    memcpy(entry->handle, rkey, sizeof(entry->handle));
    must(ipc_handle_open(&entry->ptr, rkey));
    HASH_ADD(by_handle, handles, handle, sizeof(entry->handle), entry);
    HASH_ADD(by_address, addresses, ptr, sizeof(entry->ptr), entry);
    return entry;
}

static struct entry *find(const rkey_t *rkey)
{
    struct entry *entry;
    HASH_FIND(by_handle, handles, rkey, IPCCACHE_HANDLE_SIZE, entry);
    return entry;
}

static void take(ipccache_ref_t *ref, const rkey_t *rkey)
{
    pthread_mutex_lock(&lock);
    struct entry *entry = find(rkey);
    if (!entry)
        entry = insert(rkey);
    entry->users++;
    pthread_mutex_unlock(&lock);
    ref->ptr = entry->ptr;
    ref->opaque[0] = (uintptr_t)entry;
}

static void release(ipccache_ref_t *ref, const rkey_t *rkey)
{
    (void)rkey;
    pthread_mutex_lock(&lock);
    ((struct entry *)(uintptr_t)ref->opaque[0])->users--;
    pthread_mutex_unlock(&lock);
}

static void close_address(ipccache_ref_t *ref, const rkey_t *rkey)
{
    (void)rkey;
    struct entry *entry;
    pthread_mutex_lock(&lock);
    HASH_FIND(by_address, addresses, &ref->ptr, sizeof(ref->ptr), entry);
    if (!entry)
        die("%p is not open", ref->ptr);
    entry->users--;
    pthread_mutex_unlock(&lock);
}

static void drop(const rkey_t *rkey)
{
    pthread_mutex_lock(&lock);
    struct entry *entry = find(rkey);
    if (!entry || entry->users > 0)
        die("mutex+uthash has lost count");
    HASH_DELETE(by_handle, handles, entry);
    HASH_DELETE(by_address, addresses, entry);
    pthread_mutex_unlock(&lock);
    must(ipc_handle_close(entry->ptr));
    free(entry);
}

SUBJECT_CYCLE(cycle_ref, take, release)
SUBJECT_CYCLE(cycle_open, take, close_address)

const struct subject peer_mutex_ref = {.name = "mutex+uthash",
                                       .share = share,
                                       .take = take,
                                       .give_back = release,
                                       .cycle = cycle_ref,
                                       .drop = drop};
const struct subject peer_mutex_open = {.name = "mutex+uthash by address",
                                        .share = share,
                                        .take = take,
                                        .give_back = close_address,
                                        .cycle = cycle_open,
                                        .drop = drop};
