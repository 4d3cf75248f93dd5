/* What VMM allocations and pools have in common: a block that travels as an fd or fabric handle. */
#include "driver.h"

#include <string.h>

struct fabric_handle {
    uint64_t magic;
    sim_block_t block;
    uint64_t zero[6];
};
static const uint64_t FABRIC_MAGIC = 0x636972626166;

static bool has_fabric(void)
{
    return sim_setting("DOUBLE_CUDA_FABRIC", 0) != 0;
}

int shareable_create(struct shareable *memory, enum memory_kind kind, int handle_types,
                     struct cu_location location, size_t size, size_t charge)
{
    REQUIRE(location.type >= CU_LOCATION_DEVICE, CU_INVALID_VALUE);
    REQUIRE((handle_types & ~(CU_HANDLE_FD | CU_HANDLE_FABRIC)) == 0, CU_INVALID_VALUE);
    REQUIRE(!(handle_types & CU_HANDLE_FABRIC) || has_fabric(), CU_NOT_PERMITTED);
    int device = SIM_HOST;
    if (location.type == CU_LOCATION_DEVICE) {
        TRY(check_device(location.id));
        device = location.id;
    }
    *memory = (struct shareable){
        .device = device, .physical = sim_device_physical(device), .handle_types = handle_types};
    TRY(result_of(sim_block_create(device, size, charge, &memory->block)));
    sim_block_annotate(memory->block, (uint64_t[2]){kind, (uint64_t)handle_types});
    return CU_OK;
}

int shareable_export(const struct shareable *memory, int type, void *handle)
{
    REQUIRE(handle && (type == CU_HANDLE_FD || type == CU_HANDLE_FABRIC) &&
                (type & memory->handle_types),
            CU_INVALID_VALUE);
    if (type == CU_HANDLE_FABRIC) {
        memcpy(handle, &(struct fabric_handle){.magic = FABRIC_MAGIC, .block = memory->block},
               sizeof(struct fabric_handle));
        return CU_OK;
    }
    int fd = sim_block_export(memory->block);
    REQUIRE(fd >= 0, CU_OUT_OF_MEMORY);
    memcpy(handle, &fd, sizeof(fd));
    return CU_OK;
}

static int block_named(int type, void *handle, sim_block_t *block)
{
    if (type == CU_HANDLE_FD) {
        *block = sim_block_of_fd((int)(intptr_t)handle);
        return *block ? CU_OK : CU_UNKNOWN;
    }
    REQUIRE(type == CU_HANDLE_FABRIC && handle, CU_INVALID_VALUE);
    REQUIRE(has_fabric(), CU_NOT_PERMITTED);
    struct fabric_handle fabric;
    memcpy(&fabric, handle, sizeof(fabric));
    REQUIRE(fabric.magic == FABRIC_MAGIC, CU_INVALID_VALUE);
    *block = fabric.block;
    return CU_OK;
}

int shareable_import(struct shareable *memory, enum memory_kind kind, int type, void *handle)
{
    sim_block_t block = 0;
    TRY(block_named(type, handle, &block));
    struct sim_block_info info;
    REQUIRE(sim_block_info(block, &info), CU_INVALID_HANDLE);
    REQUIRE(info.note[0] == kind && (info.note[1] & (uint64_t)type), CU_UNKNOWN);
    TRY(result_of(sim_block_hold(block)));
    int device = sim_device_ordinal(info.physical);
    *memory = (struct shareable){.block = block,
                                 .device = device == SIM_HIDDEN ? 0 : device,
                                 .physical = info.physical,
                                 .imported = true};
    sim_count(DOUBLE_IMPORTS, 1);
    return CU_OK;
}

void shareable_release(struct shareable *memory)
{
    sim_count(DOUBLE_IMPORTS, -(long)memory->imported);
    sim_block_release(memory->block);
}

int shareable_access(const struct shareable *memory, const struct cu_access *list, size_t count,
                     unsigned *access)
{
    REQUIRE(list && count > 0, CU_INVALID_VALUE);
    unsigned changed = *access;
    for (size_t i = 0; i < count; i++) {
        if (list[i].location.type != CU_LOCATION_DEVICE) {
            REQUIRE(memory->device == SIM_HOST, CU_NOT_SUPPORTED);
            continue;
        }
        int device = list[i].location.id;
        TRY(check_device(device));
        REQUIRE(!list[i].flags || sim_has_path(sim_device_physical(device), memory->physical),
                CU_INVALID_DEVICE);
        changed = list[i].flags ? changed | 1U << device : changed & ~(1U << device);
    }
    *access = changed;
    return CU_OK;
}
