/* Keeps cached mappings from holding on to memory that an unmodified program expects back. */
#include "memory.h"

#include "hook.h"

#include <time.h>

static uint64_t now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

/* Revoke and reclaim wait out their whole timeout for a mapping that is in use, which the program
 * would not have waited for. So they are called in short turns, and BUSY ends the wait. */
enum {
    TURN_MS = 1
};

void memory_before_free(const void *ptr)
{
    uint64_t deadline_ms = now_ms() + FREE_WAIT_MS;
    while (ptr && ipccache_revoke(ptr, 0, TURN_MS) == IPCCACHE_ERR_TIMEOUT &&
           now_ms() < deadline_ms)
        continue;
}

void memory_make_room(ipccache_backend_t backend, const void *allocator)
{
    (void)ipccache_trim();
    uint64_t deadline_ms = now_ms() + ROOM_WAIT_MS;
    while (ipccache_reclaim(TURN_MS) == IPCCACHE_ERR_TIMEOUT && now_ms() < deadline_ms)
        continue;
    /* From HIP 7 a failure stays the thread's last error, even if the next try succeeds. */
    if (backend == IPCCACHE_BACKEND_HIP) {
        int (*clear)(void) = (int (*)(void))hook_sibling(allocator, "hipGetLastError");
        if (clear)
            (void)clear();
    }
}
