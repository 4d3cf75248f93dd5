/* A process's opens of its own descriptors and native handles, which map nothing. */
#include "base/tally.h"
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

ipccache_status_t export_own_open(struct hash128 handle_key, void **base)
{
    *base = NULL;
    if (!exports.any_native)
        return IPCCACHE_SUCCESS;
    exports_lock();
    const struct export *export = export_by_key(handle_key);
    bool counted = !export || tally_add(&exports.own_opens, export->memory.base, 0);
    if (export)
        *base = export->memory.base;
    exports_unlock();
    return counted ? IPCCACHE_SUCCESS : error_no_memory();
}

bool export_own_close(const void *base)
{
    exports_lock();
    bool found = tally_take(&exports.own_opens, base, NULL) >= 0;
    exports_unlock();
    return found;
}
