/* The driver, its devices and its contexts. */
#include "driver.h"

#include <level_zero/zes_api.h>
#include <stdio.h>
#include <string.h>

enum {
    TILES = 2,
    MAX_CONTEXTS = 256,
};

const struct sim_vendor sim_vendor = {.name = "ze",
                                      .visible_devices = "ZE_AFFINITY_MASK",
                                      .torn_down = ZE_RESULT_ERROR_UNINITIALIZED,
                                      .forked = ZE_RESULT_ERROR_DEVICE_LOST};

struct behaviour behaviour;
static struct _ze_device_handle_t devices[SIM_MAX_DEVICES][1 + TILES];
/* A new context takes a destroyed one's address, as with a heap. */
static struct _ze_context_handle_t contexts[MAX_CONTEXTS];

ze_result_t zeInit(ze_init_flags_t flags)
{
    SIM_CALL();
    (void)flags;
    if (sim_started())
        return ZE_RESULT_SUCCESS;
    behaviour = (struct behaviour){.release = sim_setting("DOUBLE_ZE_DRIVER", RELEASE_OFFSET),
                                   .first_fd = sim_setting("DOUBLE_ZE_FIRST_FD", 0),
                                   .pools = sim_setting("DOUBLE_ZE_POOLS", 0),
                                   .stale_fds = sim_setting("DOUBLE_ZE_STALE_FDS", 0),
                                   .reuse = sim_setting("DOUBLE_ZE_REUSE", 0),
                                   .free_callback = sim_setting("DOUBLE_ZE_FREE_CALLBACK", 1),
                                   .tiles = sim_setting("DOUBLE_ZE_TILES", 0)};
    for (int ordinal = 0; ordinal < SIM_MAX_DEVICES; ordinal++)
        for (int tile = 0; tile <= TILES; tile++)
            devices[ordinal][tile] = (struct _ze_device_handle_t){ordinal, tile};
    return sim_start() ? ZE_RESULT_SUCCESS : ZE_RESULT_ERROR_UNINITIALIZED;
}

/* Level Zero's way to list: a count of 0 asks how many there are. Gives how many to write. */
static uint32_t to_list(uint32_t *count, const void *list, uint32_t available)
{
    bool asking = *count == 0 || !list;
    if (*count == 0 || *count > available)
        *count = available;
    return asking ? 0 : *count;
}

ze_result_t zeDriverGet(uint32_t *pCount, ze_driver_handle_t *phDrivers)
{
    SIM_CALL();
    if (!sim_started())
        return ZE_RESULT_ERROR_UNINITIALIZED;
    if (to_list(pCount, phDrivers, 1))
        *phDrivers = (ze_driver_handle_t)&behaviour;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeDriverGetApiVersion(ze_driver_handle_t hDriver, ze_api_version_t *version)
{
    (void)hDriver;
    *version = ZE_API_VERSION_1_3;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeDriverGetProperties(ze_driver_handle_t hDriver,
                                  ze_driver_properties_t *pDriverProperties)
{
    (void)hDriver;
    memset(&pDriverProperties->uuid, 1, sizeof(pDriverProperties->uuid));
    pDriverProperties->driverVersion = 0x01030000 + (uint32_t)behaviour.release;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeDriverGetExtensionProperties(ze_driver_handle_t hDriver, uint32_t *pCount,
                                           ze_driver_extension_properties_t *pExtensionProperties)
{
    (void)hDriver;
    (void)to_list(pCount, pExtensionProperties, 0);
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeDriverGetExtensionFunctionAddress(ze_driver_handle_t hDriver, const char *name,
                                                void **ppFunctionAddress)
{
    (void)hDriver;
    if (!behaviour.free_callback || strcmp(name, "zexMemFreeRegisterCallbackExt") != 0)
        return ZE_RESULT_ERROR_INVALID_ARGUMENT;
    *ppFunctionAddress = (void *)zexMemFreeRegisterCallbackExt;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeDeviceGet(ze_driver_handle_t hDriver, uint32_t *pCount, ze_device_handle_t *phDevices)
{
    SIM_CALL();
    (void)hDriver;
    for (uint32_t i = to_list(pCount, phDevices, (uint32_t)sim_device_count()); i-- > 0;)
        phDevices[i] = devices[i];
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeDeviceGetSubDevices(ze_device_handle_t hDevice, uint32_t *pCount,
                                  ze_device_handle_t *phSubdevices)
{
    SIM_CALL();
    uint32_t tiles = behaviour.tiles && hDevice->tile == 0 ? TILES : 0;
    for (uint32_t i = to_list(pCount, phSubdevices, tiles); i-- > 0;)
        phSubdevices[i] = &devices[hDevice->ordinal][1 + i];
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeDeviceGetProperties(ze_device_handle_t hDevice,
                                  ze_device_properties_t *pDeviceProperties)
{
    SIM_CALL();
    *pDeviceProperties =
        (ze_device_properties_t){.stype = pDeviceProperties->stype,
                                 .pNext = pDeviceProperties->pNext,
                                 .type = ZE_DEVICE_TYPE_GPU,
                                 .flags = hDevice->tile ? ZE_DEVICE_PROPERTY_FLAG_SUBDEVICE : 0,
                                 .maxMemAllocSize = sim_device_total()};
    sim_device_uuid(hDevice->ordinal, pDeviceProperties->uuid.id);
    pDeviceProperties->uuid.id[8] ^= (uint8_t)hDevice->tile;
    snprintf(pDeviceProperties->name, ZE_MAX_DEVICE_NAME, "Level Zero double %d",
             sim_device_physical(hDevice->ordinal));
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeDeviceCanAccessPeer(ze_device_handle_t hDevice, ze_device_handle_t hPeerDevice,
                                  ze_bool_t *value)
{
    SIM_CALL();
    *value = sim_has_path(sim_device_physical(hDevice->ordinal),
                          sim_device_physical(hPeerDevice->ordinal));
    return ZE_RESULT_SUCCESS;
}

bool device_reaches(ze_device_handle_t device, sim_block_t block)
{
    struct sim_block_info info;
    return sim_block_info(block, &info) &&
           (info.physical == SIM_HOST ||
            sim_has_path(sim_device_physical(device->ordinal), info.physical));
}

ze_result_t zesDeviceEnumMemoryModules(zes_device_handle_t hDevice, uint32_t *pCount,
                                       zes_mem_handle_t *phMemory)
{
    SIM_CALL();
    if (to_list(pCount, phMemory, 1))
        *phMemory = (zes_mem_handle_t)hDevice;
    return ZE_RESULT_SUCCESS;
}

ze_result_t zesMemoryGetState(zes_mem_handle_t hMemory, zes_mem_state_t *pState)
{
    SIM_CALL();
    pState->health = ZES_MEM_HEALTH_OK;
    pState->free = sim_device_free(((ze_device_handle_t)hMemory)->ordinal);
    pState->size = sim_device_total();
    return ZE_RESULT_SUCCESS;
}

static ze_result_t create_context(unsigned members, ze_context_handle_t *made)
{
    for (ze_context_handle_t context = contexts; context < contexts + MAX_CONTEXTS; context++) {
        if (!context->alive) {
            *context = (struct _ze_context_handle_t){.alive = true, .devices = members};
            *made = context;
            return ZE_RESULT_SUCCESS;
        }
    }
    return ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY;
}

ze_result_t zeContextCreate(ze_driver_handle_t hDriver, const ze_context_desc_t *desc,
                            ze_context_handle_t *phContext)
{
    SIM_CALL();
    (void)hDriver;
    (void)desc;
    return create_context(~0U, phContext);
}

ze_result_t zeContextCreateEx(ze_driver_handle_t hDriver, const ze_context_desc_t *desc,
                              uint32_t numDevices, ze_device_handle_t *phDevices,
                              ze_context_handle_t *phContext)
{
    SIM_CALL();
    (void)hDriver;
    (void)desc;
    unsigned members = numDevices ? 0 : ~0U;
    for (uint32_t i = 0; i < numDevices; i++)
        members |= 1U << phDevices[i]->ordinal;
    return create_context(members, phContext);
}

bool context_valid(ze_context_handle_t context)
{
    if ((uintptr_t)context - (uintptr_t)contexts < sizeof(contexts) && context->alive)
        return true;
    sim_violation("%p is not a live context", (void *)context);
    return false;
}

bool context_has(ze_context_handle_t context, ze_device_handle_t device)
{
    if (context->devices >> device->ordinal & 1)
        return true;
    sim_violation("device %d is not in the context", device->ordinal);
    return false;
}

ze_result_t zeContextGetStatus(ze_context_handle_t hContext)
{
    CONTEXT_CALL(hContext);
    return ZE_RESULT_SUCCESS;
}

ze_result_t zeContextDestroy(ze_context_handle_t hContext)
{
    CONTEXT_CALL(hContext);
    if (hContext->children)
        sim_violation("a context was destroyed before its %ld lists and event pools",
                      hContext->children);
    memory_destroy(hContext);
    hContext->alive = false;
    return ZE_RESULT_SUCCESS;
}
