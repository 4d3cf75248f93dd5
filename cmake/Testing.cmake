# How a test is built and registered.
if(NOT IPCCACHE_HAVE_CMOCKA)
  message(FATAL_ERROR
    "The tests need cmocka. Run ./dev deps, install libcmocka-dev (Debian, Ubuntu) or "
    "libcmocka-devel (Fedora, RHEL, SUSE), or pass -DBUILD_TESTING=OFF.")
endif()
add_library(cmocka::cmocka UNKNOWN IMPORTED)
set_target_properties(cmocka::cmocka PROPERTIES
  IMPORTED_LOCATION ${IPCCACHE_CMOCKA_LIBRARY}
  INTERFACE_INCLUDE_DIRECTORIES ${IPCCACHE_CMOCKA_INCLUDE_DIR})

# ipccache_add_test(NAME [SOURCES file...] [LIBRARIES target...] [COMMAND word...]
#                   [LABELS label...] [ENVIRONMENT NAME=value...] [TIMEOUT seconds]
#                   [LOAD quarters])
#
# SOURCES builds the cmocka program NAME, and COMMAND defaults to it. Exit status 77 means skipped.
# LOAD is the share of a core that CTest sets aside for it: ./dev gives CTest four slots a core. The
# default, 2, suits a test that runs one thing at a time and waits now and then.
# Labels that mean something:
#   gpu      may skip in CI; any other skip fails it
#   native   cannot run under qemu-user, so the aarch64 run leaves it out
#   plain    cannot run instrumented, so the sanitizer runs leave it out
function(ipccache_add_test name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "TIMEOUT;LOAD"
    "SOURCES;LIBRARIES;COMMAND;LABELS;ENVIRONMENT")
  if(arg_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "ipccache_add_test(${name}): unknown arguments ${arg_UNPARSED_ARGUMENTS}")
  endif()
  if(arg_SOURCES)
    add_executable(${name} ${arg_SOURCES})
    target_link_libraries(${name} PRIVATE ${arg_LIBRARIES} cmocka::cmocka)
  endif()
  if(NOT arg_COMMAND)
    set(arg_COMMAND ${name})
  endif()
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT 120)
  endif()
  if(NOT arg_LOAD)
    set(arg_LOAD 2)
  endif()
  add_test(NAME ${name} COMMAND ${arg_COMMAND})
  set_tests_properties(${name} PROPERTIES
    SKIP_RETURN_CODE 77 TIMEOUT ${arg_TIMEOUT} LABELS "${arg_LABELS}"
    ENVIRONMENT "${arg_ENVIRONMENT}" PROCESSORS ${arg_LOAD})
  if(gpu IN_LIST arg_LABELS) # Some fill the card, or measure its free memory.
    set_property(TEST ${name} PROPERTY RESOURCE_LOCK card)
  endif()
endfunction()

# ipccache_skip_test(NAME REASON [LABELS label...])
#
# Stands in for a test whose dependency is missing, so that the gap shows in the results.
function(ipccache_skip_test name reason)
  ipccache_add_test(${name} ${ARGN} COMMAND sh -c "echo \"skipped: $0\" && exit 77" "${reason}")
  if(CMAKE_CROSSCOMPILING) # The vendors' libraries and MPI are here for this machine only.
    set_property(TEST ${name} APPEND PROPERTY LABELS native)
  endif()
endfunction()
