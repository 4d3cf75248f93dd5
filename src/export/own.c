/* The addresses behind a process's own descriptors and native handles. */
#include "export/internal.h"

ipccache_status_t export_own_descriptor(const struct descriptor *descriptor, void **ptr)
{
    const struct export *export = export_at(descriptor->slot);
    uint64_t tag = descriptor_tag(descriptor->head.key);
    if (export && export->tag == tag) {
        uintptr_t address = export->base + descriptor->head.offset;
        uint64_t whole =
            export->words[offsetof(struct descriptor, allocation_size) / sizeof(uint64_t)];
        if (export->tag == tag) {
            if (descriptor->allocation_size != whole)
                return error_set(IPCCACHE_ERR_INVALID,
                                 "the descriptor is damaged: its size is not its allocation's");
            *ptr = (void *)address;
            return IPCCACHE_SUCCESS;
        }
    }
    return error_set(IPCCACHE_ERR_STALE,
                     "this process has freed or revoked the memory; export it again");
}

void *export_own_handle(struct hash128 handle_key, size_t *size)
{
    if (!exports.any_native)
        return NULL;
    exports_lock();
    const struct export *export = export_by_handle(handle_key);
    void *base = export ? export->memory.base : NULL;
    *size = export ? export->memory.size : 0;
    exports_unlock();
    return base;
}
