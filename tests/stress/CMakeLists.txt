# The stress test, on every target of the conformance suite.
add_executable(stress director.c holder.c maps.c model.c owner.c rank.c worker.c)
target_link_libraries(stress PRIVATE conformance_harness)
if(NOT IPCCACHE_SANITIZE)
  target_sources(stress PRIVATE crash.c)
elseif(IPCCACHE_SANITIZE STREQUAL thread)
  # The model's atomics would take most of the time. Its copies and its locks are still seen.
  target_compile_options(stress PRIVATE -fno-sanitize=thread)
endif()

get_property(variants GLOBAL PROPERTY conformance_variants)
foreach(variant IN LISTS variants)
  get_property(arguments GLOBAL PROPERTY ${variant}_arguments)
  string(REPLACE conformance stress name ${variant})
  ipccache_add_conformance(${name} ${arguments} PROGRAM stress PATTERNS --verbose)
  cmake_parse_arguments(variant "" DOUBLE "" ${arguments})
  if(variant_DOUBLE)
    add_dependencies(stress ${variant_DOUBLE})
  endif()
  # It finds a hang by itself, and a long run takes as long as was asked for.
  set_tests_properties(${name} PROPERTIES TIMEOUT 604800)
endforeach()
