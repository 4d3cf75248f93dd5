# The soak test, on every target of the conformance suite. It has a copy of the static library whose
# calls for heap memory go to heap.c; that comes first, so the harness uses it too.
set(counted ${CMAKE_CURRENT_BINARY_DIR}/libcounted.a)
set(renames malloc calloc realloc aligned_alloc free)
list(TRANSFORM renames REPLACE "^(.+)$" "--redefine-sym=\\1=heap_\\1")
add_custom_command(OUTPUT ${counted}
  COMMAND ${CMAKE_OBJCOPY} ${renames} $<TARGET_FILE:ipccache_static> ${counted}
  DEPENDS ipccache_static VERBATIM)
add_executable(soak churn.c heap.c soak.c timing.c ${counted})
target_link_libraries(soak PRIVATE ${counted} conformance_harness)
if(NOT IPCCACHE_SANITIZE)
  target_compile_definitions(soak PRIVATE UNSANITIZED)
endif()

# It mostly waits for the library's timers.
ipccache_add_on_every_variant(soak PROPERTIES PROCESSORS 1)
