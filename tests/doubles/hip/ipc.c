/* The HIP double's IPC handles, in legacy and in dma-buf mode. The layout is spelt out in bytes,
 * apart from the library's struct, so that a mistake there is not repeated here. */
#include "internal.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

enum {
    AT_LEGACY_NAME = 0,
    AT_LEGACY_CHECK = 8,
    AT_LEGACY_APERTURE = 16,
    AT_LEGACY_GPU = 28,
    AT_DMABUF_ADDRESS = 0,
    AT_DMABUF_PID = 8,
    AT_DMABUF_HOST = 12,
    AT_DMABUF_NODE = 16,
    AT_DMABUF_TOKEN = 28,
    AT_PAGES = 24,
    ROCR_SIZE = 32,
    AT_SIZE = 32,
    AT_OFFSET = 40,
    AT_PID = 48,
    AT_DEVICE = 52,

    PAGE = 4096,
    TOKENS = 32768,
};
#define FRAGMENT UINT32_C(0x80000000)
#define SCRAMBLE UINT64_C(0x9e3779b97f4a7c15)

static void put32(unsigned char *bytes, int at, uint32_t value)
{
    memcpy(bytes + at, &value, sizeof(value));
}

static void put64(unsigned char *bytes, int at, uint64_t value)
{
    memcpy(bytes + at, &value, sizeof(value));
}

static uint32_t get32(const unsigned char *bytes, int at)
{
    uint32_t value;
    memcpy(&value, bytes + at, sizeof(value));
    return value;
}

static uint64_t get64(const unsigned char *bytes, int at)
{
    uint64_t value;
    memcpy(&value, bytes + at, sizeof(value));
    return value;
}

/* Drawn at a block's first export. DOUBLE_HIP_TOKEN forces it, and so a collision. */
static uint32_t token_of(sim_block_t block, struct sim_block_info *info)
{
    if (!info->note[0]) {
        uint16_t drawn = 0;
        if (getrandom(&drawn, sizeof(drawn), 0) < 0)
            sim_violation("no random bytes for a token");
        info->note[0] = (uint64_t)sim_setting("DOUBLE_HIP_TOKEN", drawn % TOKENS + 1);
        sim_block_annotate(block, info->note);
    }
    return (uint32_t)info->note[0];
}

static void write_rocr(unsigned char *bytes, struct sim_region *region)
{
    struct sim_block_info info;
    (void)sim_block_info(region->block, &info);
    uint32_t fragment = region->slice ? FRAGMENT | (uint32_t)(region->offset / PAGE) : 0;

    memset(bytes, 0, ROCR_SIZE);
    if (dmabuf_mode()) {
        put64(bytes, AT_DMABUF_ADDRESS, (uintptr_t)region->base);
        ((struct object *)region->data)->exported = true;
        put32(bytes, AT_DMABUF_PID, (uint32_t)sim_pid());
        put32(bytes, AT_DMABUF_HOST, info.physical == SIM_HOST);
        put32(bytes, AT_DMABUF_NODE, (uint32_t)(info.physical + 1));
        put32(bytes, AT_PAGES, fragment);
        if (is_development() && info.physical != SIM_HOST)
            put32(bytes, AT_DMABUF_TOKEN, token_of(region->block, &info));
        return;
    }
    put64(bytes, AT_LEGACY_NAME, region->block);
    put64(bytes, AT_LEGACY_CHECK, region->block * SCRAMBLE);
    put32(bytes, AT_LEGACY_APERTURE, 1);
    put32(bytes, AT_PAGES, (uint32_t)(info.size / PAGE) | fragment);
    put32(bytes, AT_LEGACY_GPU, (uint32_t)(0x4a00 + info.physical));
    if (region->slice)
        sim_seal(region);
}

sim_block_t exported_block(uint64_t address)
{
    const struct sim_region *region = listed_at((const void *)(uintptr_t)address);
    bool known = region && (region->kind == KIND_DEVICE || region->kind == KIND_PINNED) &&
                 (uintptr_t)region->base == address && ((struct object *)region->data)->exported;
    return known ? region->block : 0;
}

int hipIpcGetMemHandle(struct hip_handle *handle, void *ptr)
{
    HIP_CALL();
    if (!handle || !ptr)
        return answer(HIP_INVALID_VALUE);
    struct sim_region *region = sim_find(ptr);
    if (!region || (region->kind != KIND_DEVICE && region->kind != KIND_PINNED))
        return answer(HIP_INVALID_VALUE);
    if (dmabuf_mode() && !socket_serve())
        return answer(HIP_INVALID_VALUE);

    unsigned char *bytes = (unsigned char *)handle;
    write_rocr(bytes, region);
    put64(bytes, AT_SIZE, size_of(region));
    put64(bytes, AT_OFFSET, (uint64_t)((char *)ptr - region->base));
    put32(bytes, AT_PID, (uint32_t)sim_pid());
    if (is_development())
        put32(bytes, AT_DEVICE, (uint32_t)current_device());
    return answer(HIP_OK);
}

/* By this process's mode, whichever made the handle. Waits. */
static sim_block_t resolve(const unsigned char *bytes)
{
    if (!dmabuf_mode()) {
        sim_block_t block = get64(bytes, AT_LEGACY_NAME);
        return get64(bytes, AT_LEGACY_CHECK) == block * SCRAMBLE ? block : 0;
    }
    int dmabuf = socket_ask(get32(bytes, AT_DMABUF_PID), get64(bytes, AT_DMABUF_ADDRESS));
    if (dmabuf < 0)
        return 0;
    sim_block_t block = sim_block_of_fd(dmabuf);
    close(dmabuf);
    struct sim_block_info info;
    if (is_development() && sim_block_info(block, &info) &&
        info.note[0] != get32(bytes, AT_DMABUF_TOKEN))
        return 0;
    return block;
}

static struct sim_region *attach(const unsigned char *bytes)
{
    sim_block_t block = resolve(bytes);
    struct sim_block_info info;
    if (!block || !sim_block_info(block, &info))
        return NULL;
    int device = current_device();
    int physical = sim_device_physical(device);
    if (info.physical != SIM_HOST && !sim_has_path(physical, info.physical))
        return NULL;

    uint32_t pages = get32(bytes, AT_PAGES);
    size_t offset = pages & FRAGMENT ? (size_t)(pages & 0x1ff) * PAGE : 0;
    size_t size = get64(bytes, AT_SIZE);
    if (size > info.size - offset)
        size = info.size - offset;
    struct object *object = calloc(1, sizeof(*object));
    struct sim_region *region = NULL;
    if (!object ||
        sim_map(device, block, 0, offset + size, NULL, SIM_IMPORTED, &region) != SIM_OK) {
        free(object);
        return NULL;
    }
    /* Each open of a fragment maps its block anew; region_free() undoes this shift. */
    region->base += offset;
    region->size = size;
    region->offset = offset;
    object->size = size;
    region->data = object;
    region->kind = KIND_IMPORT;
    /* For all of the device's peers, whether or not the program has enabled them. */
    for (int peer = 0; peer < sim_device_count(); peer++)
        if (sim_has_path(physical, sim_device_physical(peer)))
            region->access |= 1U << peer;
    return region;
}

static struct sim_region *find_repeat(const unsigned char *key)
{
    for (struct sim_region *region = sim_next(NULL); region; region = sim_next(region->base)) {
        const struct object *object = region->data;
        if (region->kind == KIND_IMPORT && memcmp(object->key, key, sizeof(object->key)) == 0)
            return region;
    }
    return NULL;
}

int hipIpcOpenMemHandle(void **ptr, struct hip_handle handle, unsigned flags)
{
    HIP_CALL();
    const unsigned char *bytes = (const unsigned char *)&handle;
    if (!ptr || flags != 1 || get64(bytes, AT_SIZE) == 0)
        return answer(HIP_INVALID_VALUE);
    if (get32(bytes, AT_PID) == (uint32_t)sim_pid())
        return answer(HIP_INVALID_CONTEXT);
    if (is_development() && get32(bytes, AT_DEVICE) >= (uint32_t)sim_device_count())
        return answer(HIP_INVALID_VALUE);

    unsigned char key[sizeof(((struct object *)NULL)->key)];
    memcpy(key, bytes, ROCR_SIZE);
    put64(key, ROCR_SIZE, get64(bytes, AT_OFFSET));
    struct sim_region *region = find_repeat(key);
    if (!region)
        region = attach(bytes);
    if (!region)
        return answer(HIP_INVALID_POINTER);
    memcpy(((struct object *)region->data)->key, key, sizeof(key));
    if (region->count++ == 0)
        sim_count(DOUBLE_OPENS, 1);
    *ptr = region->base;
    return answer(HIP_OK);
}

void import_release(struct sim_region *region)
{
    if (--region->count > 0)
        return;
    sim_count(DOUBLE_CLOSES, 1);
    region_free(region);
}

int hipIpcCloseMemHandle(void *ptr)
{
    HIP_CALL();
    wait_null_stream(current_device());
    struct sim_region *region = listed_at(ptr);
    if (region && region->kind == KIND_IMPORT) {
        sim_drain(domain_of(region->device), SIM_DRAIN_QUIETLY);
        region = listed_at(ptr);
    }
    if (!region || region->kind != KIND_IMPORT)
        return answer(HIP_INVALID_VALUE);
    import_release(region);
    return answer(HIP_OK);
}
