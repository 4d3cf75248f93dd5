target_sources(ipccache_objects PRIVATE calls.c memory.c opened.c)

# For the preload library, which acts on it, and for `ipccache run --explain`.
add_library(ipccache_runtimes STATIC runtimes.c ../base/parse.c)
target_include_directories(ipccache_runtimes PUBLIC ..)
target_compile_options(ipccache_runtimes PRIVATE ${small_stack_options})
target_link_libraries(ipccache_runtimes PUBLIC Threads::Threads)
set_target_properties(ipccache_runtimes PROPERTIES
  C_VISIBILITY_PRESET hidden INTERPROCEDURAL_OPTIMIZATION OFF)
