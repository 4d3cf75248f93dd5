/* Legacy IPC handles. */
#include "driver.h"

#include <stdlib.h>
#include <string.h>
#include <utlist.h>

/* All 64 bytes. The block is found by its address, which is why a dead handle can open whatever
 * has replaced its allocation; the serial only makes the bytes differ. */
struct handle {
    uint64_t block_address;
    int32_t pid; /* where the driver has it; only compared with the opener's */
    uint32_t packed;
    sim_process_t owner;
    uint64_t size, offset, serial, zero, check;
};
_Static_assert(sizeof(struct handle) == sizeof(cu_handle), "all bytes are written");

/* One context's mappings from one owner. No other context of that device may have any. */
struct claim {
    struct claim *next;
    sim_process_t owner;
    cu_context context;
    long imports;
};

struct import {
    struct import_key {
        struct handle handle;
        uint64_t device;
    } key;
    struct sim_region *region;
    struct claim *claim;
    long opens;
    UT_hash_handle hh;
};

/* Where a mapping went with its context. */
struct lost {
    const char *base;
    UT_hash_handle hh;
};

static struct claim *claims;
static struct import *imports;
static struct lost *losses;

static uint64_t check_of(const struct handle *handle)
{
    uint64_t words[sizeof(*handle) / 8];
    memcpy(words, handle, sizeof(words));
    uint64_t check = 1;
    for (size_t i = 0; i < offsetof(struct handle, check) / 8; i++)
        check = (check ^ words[i]) * 0x100000001b3;
    return check;
}

int cuIpcGetMemHandle(cu_handle *handle, cu_ptr ptr)
{
    CU_CALL();
    cu_context context = NULL;
    TRY(context_current(&context));
    const struct sim_region *region = sim_find(ptr);
    struct sim_block_info block;
    REQUIRE(handle && region && region->kind == MEMORY_LEGACY && !region->imported &&
                sim_block_info(region->block, &block),
            CU_INVALID_VALUE);
    struct handle made = {.block_address = (uintptr_t)region->base - region->offset,
                          .owner = sim_process(),
                          .size = region->size,
                          .offset = region->offset,
                          .serial = block.serial,
                          .packed = region->slice};
    made.check = check_of(&made);
    made.pid = sim_pid();
    memcpy(handle, &made, sizeof(made));
    return CU_OK;
}

static struct claim *find_claim(sim_process_t owner, int device)
{
    struct claim *claim = claims;
    while (claim && (claim->owner != owner || claim->context->device != device))
        claim = claim->next;
    return claim;
}

static int map_handle(const struct handle *handle, int device, struct sim_region **region)
{
    sim_block_t block = sim_lookup(handle->owner, handle->block_address);
    struct sim_block_info info;
    if (!block || !sim_block_info(block, &info) || info.physical == SIM_HOST)
        return sim_process_alive(handle->owner) ? CU_INVALID_VALUE : CU_INVALID_HANDLE;
    REQUIRE(sim_has_path(sim_device_physical(device), info.physical), CU_PEER_ACCESS_UNSUPPORTED);
    enum sim_status status =
        handle->packed ? sim_map_slice(device, block, handle->offset, handle->size, region)
                       : sim_map(device, block, 0, handle->size, NULL, SIM_IMPORTED, region);
    REQUIRE(status != SIM_OVERLAP, CU_ALREADY_MAPPED);
    return result_of(status);
}

static int add_import(const struct import_key *key, cu_context context, struct claim *claim,
                      struct import **added)
{
    struct import *import = calloc(1, sizeof(*import));
    struct claim *new_claim = claim ? NULL : calloc(1, sizeof(*new_claim));
    int result = import && (claim || new_claim) ? CU_OK : CU_OUT_OF_MEMORY;
    if (result == CU_OK)
        result = map_handle(&key->handle, context->device, &import->region);
    if (result != CU_OK) {
        free(new_claim);
        free(import);
        return result;
    }
    if (!claim) {
        claim = new_claim;
        claim->owner = key->handle.owner;
        claim->context = context;
        LL_PREPEND(claims, claim);
    }
    claim->imports++;
    import->key = *key;
    import->claim = claim;
    import->region->domain = context;
    import->region->data = import;
    import->region->follows_peers = true;
    HASH_ADD(hh, imports, key, sizeof(*key), import);
    *added = import;
    return CU_OK;
}

static void remove_import(struct import *import)
{
    if (--import->claim->imports == 0) {
        LL_DELETE(claims, import->claim);
        free(import->claim);
    }
    sim_free(import->region);
    HASH_DEL(imports, import);
    free(import);
}

static struct lost *find_lost(const char *base)
{
    struct lost *lost = NULL;
    HASH_FIND_PTR(losses, &base, lost);
    return lost;
}

void ipc_lose(struct sim_region *region)
{
    struct lost *lost = find_lost(region->base) ? NULL : calloc(1, sizeof(*lost));
    if (lost) {
        lost->base = region->base;
        HASH_ADD_PTR(losses, base, lost);
    }
    remove_import(region->data);
}

int cuIpcOpenMemHandle_v2(cu_ptr *ptr, cu_handle handle, unsigned flags)
{
    CU_CALL();
    cu_context context = NULL;
    TRY(context_current(&context));
    struct import_key key = {.device = (uint64_t)context->device};
    memcpy(&key.handle, &handle, sizeof(handle));
    int pid = key.handle.pid;
    key.handle.pid = 0;
    REQUIRE(ptr && flags == CU_IPC_LAZY_PEER_ACCESS && key.handle.check == check_of(&key.handle),
            CU_INVALID_VALUE);
    REQUIRE(pid != sim_pid(), CU_INVALID_CONTEXT); /* so in another pid namespace too */
    struct claim *claim = find_claim(key.handle.owner, context->device);
    REQUIRE(!claim || claim->context == context, CU_INVALID_HANDLE);

    struct import *import = NULL;
    HASH_FIND(hh, imports, &key, sizeof(key), import);
    if (!import)
        TRY(add_import(&key, context, claim, &import));
    struct lost *lost = find_lost(import->region->base);
    if (lost) {
        HASH_DEL(losses, lost);
        free(lost);
    }
    import->opens++;
    sim_count(DOUBLE_OPENS, 1);
    *ptr = import->region->base;
    return CU_OK;
}

int cuIpcOpenMemHandle(cu_ptr *ptr, cu_handle handle, unsigned flags)
{
    return cuIpcOpenMemHandle_v2(ptr, handle, flags);
}

static struct import *import_at(const char *base)
{
    const struct sim_region *region = sim_find(base);
    bool found = region && region->base == base && region->kind == MEMORY_LEGACY;
    return found ? region->data : NULL;
}

int cuIpcCloseMemHandle(cu_ptr ptr)
{
    CU_CALL();
    cu_context current = NULL;
    TRY(context_current(&current));
    struct import *import = import_at(ptr);
    if (!import && find_lost(ptr))
        sim_violation("%p was closed after it was lost with its context", (void *)ptr);
    REQUIRE(import, CU_INVALID_VALUE);

    /* Only another context of the same device is known to spare the launches. */
    cu_context context = import->claim->context;
    uint64_t id = import->region->id;
    bool by_helper = current != context && current->device == context->device;
    sim_drain(context, by_helper ? SIM_DRAIN_QUIETLY : SIM_DRAIN_STALLING_CLOSE);
    import = import_at(ptr);
    REQUIRE(import && import->region->id == id, CU_INVALID_VALUE);
    sim_count(DOUBLE_CLOSES, 1);
    if (--import->opens == 0)
        remove_import(import);
    return CU_OK;
}
