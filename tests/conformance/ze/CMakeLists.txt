# Level Zero: the suite on each double and on a real card, and the tests that concern only it.
add_executable(conformance_ze_only contexts.c double.c handles.c raw.c reuse.c)
target_link_libraries(conformance_ze_only PRIVATE conformance_harness)

ipccache_add_conformance(conformance_ze ze)
ipccache_add_conformance(conformance_ze_only ze PROGRAM conformance_ze_only)

# Runs PROGRAM on the double under the OLD or NEW loader; the other arguments are its settings.
function(add_ze_variant name program loader)
  set(library ${IPCCACHE_ZE_${loader}_LOADER})
  if(NOT TARGET double_ze OR NOT library)
    ipccache_skip_test(${name} "it needs Level Zero's headers and its ${loader} loader" LABELS ze)
    return()
  endif()
  get_filename_component(folder ${library} DIRECTORY)
  ipccache_add_conformance(${name} ze DOUBLE double_ze PROGRAM ${program} ENVIRONMENT
    LD_LIBRARY_PATH=${folder} ZE_ENABLE_ALT_DRIVERS=$<TARGET_FILE:double_ze>
    ZE_ENABLE_VALIDATION_LAYER=1 ZE_ENABLE_PARAMETER_VALIDATION=1 ${ARGN})
endfunction()

add_ze_variant(conformance_ze_plain conformance NEW DOUBLE_ZE_DRIVER=2422)
add_ze_variant(conformance_ze_old_loader conformance OLD DOUBLE_ZE_DRIVER=2243)
add_ze_variant(conformance_ze_opaque conformance OLD DOUBLE_ZE_DRIVER=2609 DOUBLE_ZE_STALE_FDS=1)
add_ze_variant(conformance_ze_pooled conformance NEW
  DOUBLE_ZE_DRIVER=2618 DOUBLE_ZE_STALE_FDS=1 DOUBLE_ZE_POOLS=1)
add_ze_variant(conformance_ze_only_old_loader conformance_ze_only OLD)
add_ze_variant(conformance_ze_only_new_loader conformance_ze_only NEW)
