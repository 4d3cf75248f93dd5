/* A queue of the latest reservations to be retired. They hold no memory. */
#include "backend/hip/addresses.h"

#include "backend/hip/runtime.h"
#include "base/fork.h"
#include "base/log.h"

#include <pthread.h>
#include <sys/mman.h>

enum {
    MOST_KEPT = 64
};
#define MOST_BYTES (UINT64_C(128) << 30) /* apart from the newest */

static struct {
    pthread_mutex_t lock; /* Guards the rest. A leaf. */
    struct reservation {
        void *base;
        size_t size;
        bool forgotten;
    } kept[MOST_KEPT];
    size_t oldest, count;
    uint64_t bytes;
} retired = {.lock = PTHREAD_MUTEX_INITIALIZER};

void hip_addresses_free(void *base, size_t size)
{
    int code = hip.hipMemAddressFree(base, size);
    if (code != HIP_OK)
        log_error("hipMemAddressFree(%p) failed with %s", base, hip.hipGetErrorName(code));
}

static void reservation_free(struct reservation reservation)
{
    if (!reservation.forgotten) {
        hip_addresses_free(reservation.base, reservation.size);
        return;
    }
    int code = hip.hsa_amd_vmem_address_free(reservation.base, reservation.size);
    if (code != 0)
        log_error("hsa_amd_vmem_address_free(%p) failed with %d", reservation.base, code);
}

bool hip_addresses_clear(void *base, size_t size)
{
    return mmap(base, size, PROT_NONE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1,
                0) != MAP_FAILED;
}

void hip_addresses_retire(void *base, size_t size, bool forgotten)
{
    const struct reservation reservation = {base, size, forgotten};
    if (!hip_addresses_clear(base, size)) {
        reservation_free(reservation);
        return;
    }
    pthread_mutex_lock(&retired.lock);
    for (; retired.count == MOST_KEPT || retired.bytes > MOST_BYTES; retired.count--) {
        retired.bytes -= retired.kept[retired.oldest].size;
        reservation_free(retired.kept[retired.oldest]);
        retired.oldest = (retired.oldest + 1) % MOST_KEPT;
    }
    retired.kept[(retired.oldest + retired.count++) % MOST_KEPT] = reservation;
    retired.bytes += size;
    pthread_mutex_unlock(&retired.lock);
}

static void hip_addresses_after_fork(void)
{
    pthread_mutex_init(&retired.lock, NULL);
}
FORK_CALLS(hip_addresses_after_fork);
