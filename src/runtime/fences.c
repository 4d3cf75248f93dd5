/* A fence's page travels as host memory: its creator exports it, and a waiter asks for its file. */
#include "base/error.h"
#include "base/process.h"
#include "base/settings.h"
#include "export/export.h"
#include "fence/fence.h"
#include "runtime/runtime.h"

static ipccache_status_t fences_start(void)
{
    ipccache_status_t status = runtime_start();
    if (status == IPCCACHE_SUCCESS && !settings_get(SETTING_TRACK))
        return error_set(IPCCACHE_ERR_UNSUPPORTED,
                         "a fence needs a link between its signaller and its waiters, which "
                         "IPCCACHE_TRACK=n rules out");
    return status;
}

static struct hash128 fence_key(const ipccache_desc_t *desc)
{
    struct hash128 key;
    memcpy(key.word, desc->bytes + offsetof(struct descriptor_head, key), sizeof(key.word));
    return key;
}

ipccache_status_t runtime_fence_create(ipccache_fence_t **fence, ipccache_desc_t *desc)
{
    void *page = NULL;
    ipccache_status_t status = fences_start();
    if (status == IPCCACHE_SUCCESS)
        status = runtime_host_alloc(&page, FENCE_PAGE_SIZE);
    if (status != IPCCACHE_SUCCESS)
        return status;
    fences_tidy();
    ((struct fence_page *)page)->magic = FENCE_MAGIC;
    ipccache_desc_t made;
    status = GATED(export_range(&made, page, FENCE_PAGE_SIZE, false));
    if (status == IPCCACHE_SUCCESS)
        status = fence_add(&(struct fence_source){.key = fence_key(&made),
                                                  .memory_fd = host_file(page),
                                                  .allocation = page},
                           fence);
    if (status == IPCCACHE_SUCCESS)
        *desc = made;
    else
        (void)runtime_host_free(page);
    return status;
}

static ipccache_status_t fence_fetch(ipccache_fence_t **fence, struct hash128 key,
                                     const struct descriptor *descriptor, bool may_wait)
{
    ipccache_ref_t ref;
    ipccache_status_t status = runtime_acquire_file(&ref, descriptor, may_wait);
    if (status != IPCCACHE_SUCCESS)
        return status == IPCCACHE_ERR_STALE ? fence_closed_error() : status;
    struct import_target target;
    status = runtime_target(&ref, &target);
    if (status == IPCCACHE_SUCCESS)
        status = fence_add(&(struct fence_source){.key = key,
                                                  .memory_fd = host_file_of(target.mapping),
                                                  .signaller = descriptor->owner,
                                                  .link_fd = target.link_fd},
                           fence);
    (void)runtime_release(&ref, true);
    return status;
}

ipccache_status_t runtime_fence_open(ipccache_fence_t **fence, const ipccache_desc_t *desc,
                                     bool may_wait)
{
    struct descriptor descriptor;
    ipccache_status_t status = descriptor_decode(desc, &descriptor);
    if (status != IPCCACHE_SUCCESS)
        return status;
    const struct descriptor_head *head = &descriptor.head;
    if (head->backend != IPCCACHE_BACKEND_HOST || head->kind != IPCCACHE_KIND_HOST ||
        head->size != FENCE_PAGE_SIZE || descriptor.allocation_size != FENCE_PAGE_SIZE)
        return fence_not_one_error();
    if (fence_reopen(fence_key(desc), fence, &status))
        return status;
    if (descriptor.owner == process_id()) {
        void *ptr;
        status = export_own_descriptor(&descriptor, &ptr);
        return status == IPCCACHE_ERR_STALE ? fence_closed_error() : fence_not_one_error();
    }
    status = fences_start();
    if (status != IPCCACHE_SUCCESS)
        return status;
    if (may_wait)
        fences_tidy();
    return fence_fetch(fence, fence_key(desc), &descriptor, may_wait);
}

ipccache_status_t runtime_fence_close(ipccache_fence_t *fence)
{
    void *allocation;
    ipccache_status_t status = fence_close(fence, &allocation);
    return allocation ? runtime_host_free(allocation) : status;
}
