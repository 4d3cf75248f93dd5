/* Breaking a fence. Any number of processes may do so at once, and any may die halfway. */
#include "ipc/fence_page.h"

/* FENCE_BREAKING comes before the counter is read, so that no reader has reported a higher value
 * than the one that is latched. A reader who finds it finishes the break. */
uint64_t fence_page_break(struct fence_page *page)
{
    uint64_t seen = 0;
    if (atomic_compare_exchange_strong(&page->final, &seen, FENCE_BREAKING))
        seen = FENCE_BREAKING;
    uint64_t value = fence_value(page->counter);
    uint64_t final = value | (page->closed && value >= page->promised ? FENCE_CLOSED : FENCE_DIED);
    if (fence_is_broken(seen) || !atomic_compare_exchange_strong(&page->final, &seen, final))
        final = seen;
    (void)fence_page_release(page);
    return final;
}

bool fence_page_release(struct fence_page *page)
{
    return fence_value(atomic_fetch_or(&page->counter, FENCE_RELEASE)) >= page->promised;
}
