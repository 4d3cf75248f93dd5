/* Sealing and checking descriptors. */
#include "ipc/descriptor.h"

#include "base/assert.h"
#include "base/error.h"
#include "base/fork.h"
#include "base/process.h"

#include <string.h>

enum {
    FIXED_SIZE = offsetof(struct descriptor, handle)
};

/* One system call serves many keys. */
static struct {
    uint64_t keys[16][2];
    size_t left;
} spare_keys;
FORK_ZEROES(spare_keys);

void descriptor_make_key(uint64_t key[2])
{
    do {
        if (spare_keys.left == 0) {
            process_random(spare_keys.keys, sizeof(spare_keys.keys));
            spare_keys.left = sizeof(spare_keys.keys) / sizeof(*spare_keys.keys);
        }
        memcpy(key, spare_keys.keys[--spare_keys.left], sizeof(*spare_keys.keys));
    } while (descriptor_tag(key) == 0);
}

uint32_t descriptor_checksum(const struct descriptor *descriptor)
{
    struct descriptor copy = *descriptor;
    copy.head.offset = copy.head.size = 0;
    copy.head.range_check = copy.checksum = 0;
    return (uint32_t)hash64(&copy, copy.head.length, 0);
}

void descriptor_fill(struct descriptor *descriptor, const struct backend_range *memory,
                     const struct backend_share *share)
{
    ASSERT(share->handle_size + share->extra_size <= sizeof(descriptor->handle));
    descriptor->head.backend = (uint8_t)memory->backend->id;
    descriptor->head.kind = (uint8_t)memory->kind->id;
    descriptor->head.flags |= share->self_contained ? DESCRIPTOR_SELF_CONTAINED : 0;
    descriptor->head.handle_size = (uint8_t)share->handle_size;
    descriptor->owner = process_id();
    descriptor->allocation_size = memory->size;
    descriptor->stamp = descriptor_stamp(memory->parts->id);
    descriptor->head.length = (uint16_t)(FIXED_SIZE + share->handle_size + share->extra_size);
    memcpy(descriptor->handle, share->handle, share->handle_size + share->extra_size);
}

void descriptor_seal(struct descriptor *descriptor)
{
    descriptor->head.magic = DESCRIPTOR_MAGIC;
    descriptor->head.major = DESCRIPTOR_MAJOR;
    descriptor->head.minor = DESCRIPTOR_MINOR;
    if (descriptor->head.length < FIXED_SIZE + descriptor->head.handle_size)
        descriptor->head.length = (uint16_t)(FIXED_SIZE + descriptor->head.handle_size);
    descriptor->checksum = descriptor_checksum(descriptor);
}

struct descriptor_inside descriptor_inside(const struct descriptor *descriptor)
{
    if (descriptor->head.kind != IPCCACHE_KIND_PLAIN)
        return (struct descriptor_inside){descriptor->checksum, descriptor->head.kind};
    struct descriptor copy = *descriptor;
    copy.head.kind = DESCRIPTOR_KIND_INSIDE_PLAIN;
    return (struct descriptor_inside){descriptor_checksum(&copy), copy.head.kind};
}

size_t descriptor_length(const ipccache_desc_t *bytes)
{
    struct descriptor_head head;
    memcpy(&head, bytes, offsetof(struct descriptor_head, key));
    /* A hit reads the fixed part of this format unasked, so no less of it may travel. */
    size_t least = head.major == DESCRIPTOR_MAJOR ? FIXED_SIZE : sizeof(head);
    bool valid = head.magic == DESCRIPTOR_MAGIC && head.length >= least &&
                 head.length <= IPCCACHE_DESC_MAX_SIZE;
    return valid ? head.length : 0;
}

static ipccache_status_t descriptor_damaged(const char *what)
{
    return error_set(IPCCACHE_ERR_INVALID,
                     "the descriptor is damaged (%s); all of its ipccache_desc_size() bytes must "
                     "arrive unchanged",
                     what);
}

ipccache_status_t descriptor_decode(const ipccache_desc_t *bytes, struct descriptor *descriptor)
{
    const struct descriptor_head *head = &descriptor->head;
    memset(descriptor, 0, sizeof(*descriptor));
    memcpy(descriptor, bytes, offsetof(struct descriptor_head, key));
    if (head->magic != DESCRIPTOR_MAGIC)
        return error_set(IPCCACHE_ERR_INVALID,
                         "these bytes are not a descriptor from ipc_handle_export");
    if (head->major != DESCRIPTOR_MAJOR)
        return error_set(IPCCACHE_ERR_VERSION,
                         "the descriptor has format %u, and this release reads format %d; use the "
                         "same major release in both processes",
                         head->major, DESCRIPTOR_MAJOR);
    size_t length = descriptor_length(bytes);
    if (length < FIXED_SIZE)
        return descriptor_damaged("length");
    memcpy(descriptor, bytes, length);
    if (head->length != length || descriptor->checksum != descriptor_checksum(descriptor))
        return descriptor_damaged("checksum");
    if (head->range_check != descriptor_range_check(head->key, head->offset, head->size) ||
        !descriptor_range_fits(head->offset, head->size, descriptor->allocation_size))
        return descriptor_damaged("range");
    if (descriptor_kind_is_plain(head->kind))
        descriptor->head.kind = IPCCACHE_KIND_PLAIN;
    if (head->backend >= BACKEND_COUNT || head->kind > IPCCACHE_KIND_POOL)
        return error_set(IPCCACHE_ERR_VERSION,
                         "the descriptor is of a back end or a kind of memory that this release "
                         "does not know; upgrade libipccache in this process");

    bool on_host = head->kind == IPCCACHE_KIND_PLAIN || head->kind == IPCCACHE_KIND_HOST;
    bool native = head->kind == IPCCACHE_KIND_DEVICE || head->kind == IPCCACHE_KIND_HOST;
    if (head->handle_size > length - FIXED_SIZE ||
        (native && head->handle_size != IPCCACHE_HANDLE_SIZE) ||
        on_host != (head->backend == IPCCACHE_BACKEND_HOST) || descriptor_tag(head->key) == 0 ||
        descriptor->owner == 0)
        return descriptor_damaged("fields");
    return IPCCACHE_SUCCESS;
}

struct hash128 descriptor_handle_key(const struct backend *backend, const void *handle)
{
    uint64_t masked[BACKEND_HANDLE_WORDS];
    memcpy(masked, handle, IPCCACHE_HANDLE_SIZE);
    for (int i = 0; backend->handle_mask && i < BACKEND_HANDLE_WORDS; i++)
        masked[i] &= backend->handle_mask[i];
    return hash128(masked, IPCCACHE_HANDLE_SIZE, (backend->upper ? backend->upper : backend)->id);
}
