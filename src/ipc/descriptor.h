/* The descriptor's bytes: a released format, little endian. See docs/formats.md. */
#ifndef IPCCACHE_IPC_DESCRIPTOR_H
#define IPCCACHE_IPC_DESCRIPTOR_H

#include "backend/range.h"
#include "base/hash.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && sizeof(void *) == 8,
               "the formats are those of a 64-bit little-endian machine");

#define DESCRIPTOR_MAGIC UINT32_C(0x64435049) /* "IPCd" */

enum {
    DESCRIPTOR_MAJOR = 1, /* a reader refuses any other */
    DESCRIPTOR_MINOR = 0, /* a later one may add flags, and bytes after the handle */
    DESCRIPTOR_TRACKED = 1 << 0,
    DESCRIPTOR_SELF_CONTAINED = 1 << 1,
    DESCRIPTOR_MAY_IDLE = 1 << 2, /* though its kind may not: the owner will tell of its end */
    /* On the wire, the kind of plain memory whose offset is not 0. Release 1.0 would copy from
     * offset 0, so it is given a kind that it refuses. Decoding makes it plain again. */
    DESCRIPTOR_KIND_INSIDE_PLAIN = 0x80,
};

/* All that a hit reads. */
struct descriptor_head {
    uint32_t magic;
    uint8_t major, minor;
    uint16_t length;
    uint64_t key[2]; /* random: names the export, and proves that one was given a descriptor */
    uint64_t offset, size;
    uint32_t range_check;
    uint8_t backend, kind, flags, handle_size;
};

struct descriptor {
    struct descriptor_head head;
    uint32_t checksum; /* with the range left out, so that it is the same for a whole export */
    uint32_t slot;     /* in the owner's liveness page */
    uint64_t owner;
    uint64_t allocation_size;
    uint32_t dir_mark;
    uint32_t stamp; /* the same in every export of one allocation */
    unsigned char uuid[BACKEND_UUID_SIZE];
    unsigned char handle[BACKEND_HANDLE_MAX];
    unsigned char unused[sizeof(ipccache_desc_t) - IPCCACHE_DESC_MAX_SIZE];
};
_Static_assert(offsetof(struct descriptor, unused) == IPCCACHE_DESC_MAX_SIZE,
               "runtimes keep no more room for a descriptor than this");
_Static_assert(sizeof(struct descriptor) == sizeof(ipccache_desc_t), "no padding");

static inline bool descriptor_kind_is_plain(uint8_t kind)
{
    return kind == IPCCACHE_KIND_PLAIN || kind == DESCRIPTOR_KIND_INSIDE_PLAIN;
}

/* What the liveness page holds for a live export: never 0, and neither half of its key. */
static inline uint64_t descriptor_tag(const uint64_t key[2])
{
    return key[0] ^ key[1];
}

/* What holders know an allocation by, given its owner's id for it. */
static inline uint32_t descriptor_stamp(uint64_t id)
{
    return (uint32_t)(id ^ id >> 32);
}

static inline uint32_t descriptor_range_check(const uint64_t key[2], uint64_t offset, uint64_t size)
{
    uint64_t mixed = hash_mix(offset ^ key[0], size ^ key[1]);
    return (uint32_t)(mixed ^ (mixed >> 32));
}

ALWAYS_INLINE void descriptor_set_range(ipccache_desc_t *desc, const uint64_t key[2],
                                        uint64_t offset, uint64_t size)
{
    uint32_t check = descriptor_range_check(key, offset, size);
    memcpy(desc->bytes + offsetof(struct descriptor_head, offset), &offset, sizeof(offset));
    memcpy(desc->bytes + offsetof(struct descriptor_head, size), &size, sizeof(size));
    memcpy(desc->bytes + offsetof(struct descriptor_head, range_check), &check, sizeof(check));
}

static inline bool descriptor_range_fits(uint64_t offset, uint64_t size, uint64_t whole)
{
    return offset < whole && size - 1 < whole - offset;
}

/* How many bytes follow the handle of a decoded descriptor. */
static inline size_t descriptor_extra_size(const struct descriptor *descriptor)
{
    return descriptor->head.length - offsetof(struct descriptor, handle) -
           descriptor->head.handle_size;
}

/* A random key whose tag is not 0. One thread at a time. */
void descriptor_make_key(uint64_t key[2]);
/* Of its first head.length bytes. */
uint32_t descriptor_checksum(const struct descriptor *descriptor);
/* Fills in what this process and its back end say about the memory. */
void descriptor_fill(struct descriptor *descriptor, const struct backend_range *memory,
                     const struct backend_share *share);
/* Fills in the magic, the version and the checksum, and makes the length cover the handle. */
void descriptor_seal(struct descriptor *descriptor);
/* What takes the place of a sealed descriptor's kind and checksum when its offset is not 0. */
struct descriptor_inside {
    uint32_t checksum;
    uint8_t kind;
} descriptor_inside(const struct descriptor *descriptor);
/* 0 if the bytes are no descriptor, of any version. */
size_t descriptor_length(const ipccache_desc_t *bytes);
/* Checks everything, reading only the bytes that have to travel. */
ipccache_status_t descriptor_decode(const ipccache_desc_t *bytes, struct descriptor *descriptor);

/* What stands for a native handle, as a key does for a descriptor. */
struct hash128 descriptor_handle_key(const struct backend *backend, const void *handle);

#endif
