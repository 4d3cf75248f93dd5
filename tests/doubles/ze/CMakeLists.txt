# A driver for the real loader, built against the vendor's header. Sets, for the tests:
#   IPCCACHE_ZE_INCLUDE_DIR   holds level_zero/ze_api.h
#   IPCCACHE_ZE_OLD_LOADER    the system's loader (Debian 12's has no zeMemPutIpcHandle)
#   IPCCACHE_ZE_NEW_LOADER    conda-forge's
find_path(IPCCACHE_ZE_INCLUDE_DIR level_zero/ze_ddi.h)
find_library(IPCCACHE_ZE_OLD_LOADER libze_loader.so.1)
find_library(IPCCACHE_ZE_NEW_LOADER libze_loader.so.1
  HINTS ${IPCCACHE_DEPS}/conda/ze/lib NO_DEFAULT_PATH)

if(IPCCACHE_ZE_INCLUDE_DIR)
  add_double(double_ze ze_double 1
    commands.c device.c empty_tables.c ipc.c memory.c reserved.c tables.c)
  target_include_directories(double_ze SYSTEM PRIVATE ${IPCCACHE_ZE_INCLUDE_DIR})
  target_compile_definitions(double_ze PRIVATE SIM_RESULT=ze_result_t)
endif()
