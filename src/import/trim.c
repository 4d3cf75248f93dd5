/* Giving memory back on request. */
#include "import/internal.h"

/* Gives how many of the chosen mappings are in use. */
static size_t doom_chosen(close_filter *chosen, const void *arg)
{
    size_t in_use = 0;
    struct mapping *mapping;
    DL_FOREACH2 (cache.all, mapping, all_next) {
        if (!chosen(mapping, arg))
            continue;
        (void)mapping_doom(mapping);
        in_use += mapping->state < MAPPING_QUEUED;
    }
    if (chosen == close_any) {
        (void)pinned_retry(CLOCK_NEVER);
        keep_forget_recent();
    }
    return in_use;
}

static size_t trim_chosen(close_filter *chosen, const void *arg)
{
    cache_lock();
    cache.closing_in_caller = true;
    size_t in_use = doom_chosen(chosen, arg);
    cache.closing_in_caller = false;
    (void)close_wait(chosen, arg, CLOCK_NEVER, true);
    cache_unlock();
    return in_use;
}

/* Leaves the closes to the background, and has it give back all that it was putting off too. */
static void evict_chosen(close_filter *chosen)
{
    cache_lock();
    (void)doom_chosen(chosen, NULL);
    closer_hurry_all();
    closer_yield_helpers();
    cache_unlock();
}

void import_evict_all(void)
{
    evict_chosen(close_any);
}

void import_trim(void)
{
    (void)trim_chosen(close_any, NULL);
}

static bool holds_address(const struct mapping *mapping, const void *ptr)
{
    return mapping->state != MAPPING_OPENING &&
           (uintptr_t)ptr - (uintptr_t)mapping->mapped.base < mapping->mapped.size;
}

void import_trim_at(const void *ptr)
{
    (void)trim_chosen(holds_address, ptr);
}

static bool lies_in(const struct mapping *mapping, const void *arg)
{
    const struct backend_context *wanted = arg;
    const struct backend_context *where = &mapping->key.place->where;
    return wanted->handle ? where->handle == wanted->handle : where->device == wanted->device;
}

size_t import_trim_context(const void *context, int device)
{
    return trim_chosen(lies_in, &(struct backend_context){device, (void *)context, 0});
}

/* Nobody would say if the memory under it had been freed. */
static bool is_idle_untracked(const struct mapping *mapping, const void *arg)
{
    (void)arg;
    return mapping->untracked && !mapping_in_use(mapping);
}

/* Closing such a mapping frees nothing, since its owner still has the memory. */
static bool is_of_live_memory(const struct mapping *mapping)
{
    for (const struct name *name = mapping->names; name; name = name->next)
        if (name->owner && !name->owner->gone && *name->tag_at == name->tag)
            return true;
    return false;
}

uint64_t import_returning_bytes(void)
{
    cache_lock();
    uint64_t bytes = closer_helper_bytes();
    for (const struct mapping *mapping = cache.all; mapping; mapping = mapping->all_next) {
        bool due = mapping->state == MAPPING_QUEUED || mapping->state == MAPPING_CLOSING;
        if (mapping->key.place->backend != &backend_host && !mapping->pinned_by &&
            ((due && !is_of_live_memory(mapping)) || is_idle_untracked(mapping, NULL)))
            bytes += mapping->mapped.size;
    }
    cache_unlock();
    return bytes;
}

void import_relieve_shortage(void)
{
    evict_chosen(is_idle_untracked);
}
