/* The tables through which the loader finds the functions that the double has. */
#include "driver.h"

#include <level_zero/ze_ddi.h>
#include <level_zero/zes_ddi.h>
#include <string.h>

struct _ze_mem_exp_dditable_t;

/* Tables only grow. Slots that the oldest header lacks go by number, if the loader has them. */
enum {
    SLOT_MEM_PUT = 10,
    SLOT_MEM_EXP_FROM_FD = 0,
    SLOT_MEM_EXP_TO_FD = 1,
    SLOT_LIST_CONTEXT = 30,
    SLOT_LIST_IS_IMMEDIATE = 33,
};

static void set_slot(void *table, size_t slot, void (*function)(void))
{
    memcpy((char *)table + slot * sizeof(function), &function, sizeof(function));
}

#define SET_SLOT(slot, minor, function)                                                            \
    if ((unsigned)version >= ZE_MAKE_VERSION(1U, minor))                                           \
    set_slot(pDdiTable, slot, (void (*)(void))(function))

/* NOLINTBEGIN(bugprone-macro-parentheses): a definition */
#define TABLE(getter, type, ...)                                                                   \
    DOUBLE_EXPORT ze_result_t getter##ProcAddrTable(ze_api_version_t version, type *pDdiTable)     \
    {                                                                                              \
        (void)version;                                                                             \
        __VA_ARGS__;                                                                               \
        return ZE_RESULT_SUCCESS;                                                                  \
    }
/* NOLINTEND(bugprone-macro-parentheses) */
#define SET(prefix, name) (pDdiTable->pfn##name = prefix##name)

TABLE(zeGetGlobal, ze_global_dditable_t, SET(ze, Init))
TABLE(zeGetDriver, ze_driver_dditable_t, SET(zeDriver, Get), SET(zeDriver, GetApiVersion),
      SET(zeDriver, GetProperties), SET(zeDriver, GetExtensionProperties),
      SET(zeDriver, GetExtensionFunctionAddress))
TABLE(zeGetDevice, ze_device_dditable_t, SET(zeDevice, Get), SET(zeDevice, GetSubDevices),
      SET(zeDevice, GetProperties), SET(zeDevice, CanAccessPeer))
TABLE(zeGetContext, ze_context_dditable_t, SET(zeContext, Create), SET(zeContext, CreateEx),
      SET(zeContext, Destroy), SET(zeContext, GetStatus), SET(zeContext, MakeMemoryResident),
      SET(zeContext, EvictMemory))
TABLE(zeGetCommandList, ze_command_list_dditable_t, SET(zeCommandList, Create),
      SET(zeCommandList, CreateImmediate), SET(zeCommandList, Destroy),
      SET(zeCommandList, AppendBarrier), SET(zeCommandList, AppendMemoryCopy);
      SET_SLOT(SLOT_LIST_CONTEXT, 9, zeCommandListGetContextHandle);
      SET_SLOT(SLOT_LIST_IS_IMMEDIATE, 9, zeCommandListIsImmediate))
TABLE(zeGetEventPool, ze_event_pool_dditable_t, SET(zeEventPool, Create), SET(zeEventPool, Destroy))
TABLE(zeGetEvent, ze_event_dditable_t, SET(zeEvent, Create), SET(zeEvent, Destroy),
      SET(zeEvent, HostSignal), SET(zeEvent, HostSynchronize), SET(zeEvent, QueryStatus),
      SET(zeEvent, HostReset))
TABLE(zeGetMem, ze_mem_dditable_t, SET(zeMem, AllocShared), SET(zeMem, AllocDevice),
      SET(zeMem, AllocHost), SET(zeMem, Free), SET(zeMem, GetAllocProperties),
      SET(zeMem, GetAddressRange), SET(zeMem, GetIpcHandle), SET(zeMem, OpenIpcHandle),
      SET(zeMem, CloseIpcHandle);
      SET_SLOT(SLOT_MEM_PUT, 6, zeMemPutIpcHandle))
TABLE(zeGetMemExp, struct _ze_mem_exp_dditable_t,
      SET_SLOT(SLOT_MEM_EXP_FROM_FD, 6, zeMemGetIpcHandleFromFileDescriptorExp);
      SET_SLOT(SLOT_MEM_EXP_TO_FD, 6, zeMemGetFileDescriptorFromIpcHandleExp))
TABLE(zeGetVirtualMem, ze_virtual_mem_dditable_t, SET(zeVirtualMem, Reserve),
      SET(zeVirtualMem, Free), SET(zeVirtualMem, Map), SET(zeVirtualMem, Unmap),
      SET(zeVirtualMem, GetAccessAttribute))
TABLE(zeGetPhysicalMem, ze_physical_mem_dditable_t, SET(zePhysicalMem, Create),
      SET(zePhysicalMem, Destroy))
TABLE(zesGetDevice, zes_device_dditable_t, SET(zesDevice, EnumMemoryModules))
TABLE(zesGetMemory, zes_memory_dditable_t, SET(zesMemory, GetState))
