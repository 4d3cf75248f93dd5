# Finds what the build needs: on the system, or where ./dev unpacked it.
set(IPCCACHE_DEPS ${PROJECT_SOURCE_DIR}/.deps CACHE PATH "Where ./dev keeps what it fetched")
list(APPEND CMAKE_SYSTEM_PREFIX_PATH ${IPCCACHE_DEPS}/libs)

find_package(Threads REQUIRED)

# Only their headers are used, so neither is needed at run time.
macro(ipccache_find_headers)
  find_path(IPCCACHE_UTHASH_INCLUDE_DIR uthash.h)
  find_path(IPCCACHE_XXHASH_INCLUDE_DIR xxhash.h)
endmacro()
ipccache_find_headers()
# pip cannot get them, and its user may not be root, so they are unpacked as ./dev does it.
if(SKBUILD AND NOT (IPCCACHE_UTHASH_INCLUDE_DIR AND IPCCACHE_XXHASH_INCLUDE_DIR))
  execute_process(COMMAND bash -c ". scripts/deps.sh && need_libs uthash.h xxhash.h"
                  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  ipccache_find_headers()
endif()
if(NOT IPCCACHE_UTHASH_INCLUDE_DIR OR NOT IPCCACHE_XXHASH_INCLUDE_DIR)
  message(FATAL_ERROR
    "libipccache needs the headers of uthash and xxHash. Run ${PROJECT_SOURCE_DIR}/dev deps, "
    "or install uthash-dev and libxxhash-dev (Debian, Ubuntu) or uthash-devel and xxhash-devel "
    "(Fedora, RHEL, SUSE).")
endif()

if(PROJECT_IS_TOP_LEVEL)
  find_path(IPCCACHE_CMOCKA_INCLUDE_DIR cmocka.h)
  find_library(IPCCACHE_CMOCKA_LIBRARY cmocka)
  set(IPCCACHE_HAVE_CMOCKA OFF)
  if(IPCCACHE_CMOCKA_INCLUDE_DIR AND IPCCACHE_CMOCKA_LIBRARY)
    set(IPCCACHE_HAVE_CMOCKA ON)
  endif()
endif()
