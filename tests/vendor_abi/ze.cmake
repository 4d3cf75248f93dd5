# Our declarations against Level Zero's headers and real loaders, which doubles/ze has looked for.
if(IPCCACHE_ZE_INCLUDE_DIR)
  ipccache_add_test(vendor_abi_ze_headers SOURCES ze_headers.c ze_ours.c LABELS vendor_abi ze)
  target_include_directories(vendor_abi_ze_headers
    PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/tests/conformance)
  target_include_directories(vendor_abi_ze_headers SYSTEM PRIVATE ${IPCCACHE_ZE_INCLUDE_DIR})
else()
  ipccache_skip_test(vendor_abi_ze_headers "no Level Zero headers (libze-dev)" LABELS vendor_abi ze)
endif()

add_executable(vendor_abi_ze_loader ze_loader.c)
target_link_libraries(vendor_abi_ze_loader PRIVATE ipccache_tools ipccache_internal cmocka::cmocka)
foreach(age old new)
  string(TOUPPER IPCCACHE_ZE_${age}_LOADER loader)
  if(${loader})
    get_filename_component(folder ${${loader}} DIRECTORY) # it may need a C++ library from there
    ipccache_add_test(vendor_abi_ze_${age}_loader COMMAND vendor_abi_ze_loader ${${loader}}
      LABELS vendor_abi ze native ENVIRONMENT LD_LIBRARY_PATH=${folder})
  else()
    ipccache_skip_test(vendor_abi_ze_${age}_loader "no ${age} libze_loader.so.1" LABELS vendor_abi ze)
  endif()
endforeach()
