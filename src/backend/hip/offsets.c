/* The offsets with which our mappings were opened. */
#include "backend/hip/offsets.h"

#include "base/error.h"
#include "base/hash.h"
#include "base/process.h"

#include <pthread.h>
#include <stdlib.h>

struct hip_offset {
    struct {
        uint32_t rocr[8];
        uint64_t offset;
    } key;
    UT_hash_handle hh;
};

static struct {
    pthread_mutex_t lock; /* Guards taken. A leaf. */
    struct hip_offset *taken;
} offsets = {.lock = PTHREAD_MUTEX_INITIALIZER};

static ipccache_status_t take_lowest(struct hip_offset *claim, uint64_t size)
{
    for (; claim->key.offset < size; claim->key.offset++) {
        struct hip_offset *other = NULL;
        HASH_FIND(hh, offsets.taken, &claim->key, sizeof(claim->key), other);
        if (other)
            continue;
        HASH_ADD(hh, offsets.taken, key, sizeof(claim->key), claim);
        return HASH_ADDED(hh, claim) ? IPCCACHE_SUCCESS : error_no_memory();
    }
    return error_set(IPCCACHE_ERR_BUSY,
                     "on HIP 7 an allocation of %llu bytes can be mapped only that many times at "
                     "once; release it on another device, or allocate more",
                     (unsigned long long)size);
}

ipccache_status_t hip_offset_claim(struct hip_handle *handle, struct hip_offset **claim)
{
    struct hip_offset *made = calloc(1, sizeof(*made));
    if (!made)
        return error_no_memory();
    memcpy(made->key.rocr, handle->rocr, sizeof(made->key.rocr));

    pthread_mutex_lock(&offsets.lock);
    ipccache_status_t status = take_lowest(made, handle->size);
    pthread_mutex_unlock(&offsets.lock);
    if (status != IPCCACHE_SUCCESS) {
        free(made);
        return status;
    }
    handle->offset = made->key.offset;
    *claim = made;
    return IPCCACHE_SUCCESS;
}

void hip_offset_release(struct hip_offset *claim)
{
    if (!claim)
        return;
    pthread_mutex_lock(&offsets.lock);
    HASH_DELETE(hh, offsets.taken, claim);
    pthread_mutex_unlock(&offsets.lock);
    free(claim);
}

void hip_offsets_after_fork(void)
{
    process_abandon(&offsets, sizeof(offsets));
    pthread_mutex_init(&offsets.lock, NULL);
}
