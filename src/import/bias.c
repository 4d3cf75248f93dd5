/* Ending a lease's bias, which moves its count from own_count into the word.
 *
 * The lease's thread writes own_count and then reads the word. We write the word, put a barrier
 * into that thread, and then swap own_count. So we get its write, or it sees ours. If it does, it
 * takes the lock and looks whether its write came after our swap, and so has to be made again. */
#include "base/log.h"
#include "base/membarrier.h"
#include "import/internal.h"

/* The word between the end of the bias and the move of the count. A hit on it takes the lock. */
enum {
    BIAS_ENDING = LEASE_BIASED | LEASE_CLOSED
};

/* Thousands of times as long as a processor keeps a store to itself. */
#define STORES_DRAIN (10 * CLOCK_MS)

static void bias_begin_ending(struct lease *lease)
{
    if ((lease->word & BIAS_ENDING) != LEASE_BIASED)
        return;
    lease->word = BIAS_ENDING;
    cache.barrier_due |= lease->thread != hit_this_thread();
}

/* For a program that has sandboxed itself since its first miss. One pause serves all leases. */
static void bias_give_up(void)
{
    log_info("membarrier is refused, so hits use atomics from now on");
    cache.biasing = false;
    for (struct lease_block *block = cache.lease_blocks; block; block = block->next)
        for (int i = 0; i < BLOCK_LEASES; i++)
            bias_begin_ending(&block->leases[i]);
    for (uint64_t drained = clock_after(STORES_DRAIN); clock_pause(drained);)
        continue;
}

void leases_prepare_unbias(const struct alias *alias)
{
    for (struct lease *lease = alias->leases; lease; lease = lease->next)
        bias_begin_ending(lease);
}

int64_t lease_unbias(struct lease *lease)
{
    if (!(lease->word & LEASE_BIASED))
        return lease->word;
    bias_begin_ending(lease);
    if (cache.barrier_due && !membarrier_all())
        bias_give_up();
    cache.barrier_due = false;
    int64_t count = atomic_exchange(&lease->own_count, LEASE_COUNT_MOVED);
    lease->word += count * LEASE_ONE - BIAS_ENDING;
    return lease->word;
}

bool lease_missed_count(struct lease *lease)
{
    struct process_call call = process_begin_call();
    cache_lock();
    (void)lease_unbias(lease);
    bool missed = lease->thread == hit_this_thread() &&
                  atomic_exchange(&lease->own_count, LEASE_COUNT_MOVED) != LEASE_COUNT_MOVED;
    cache_unlock();
    process_end_call(call);
    return missed;
}
