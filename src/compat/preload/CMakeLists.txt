# Linked to the shared library, so that a program which links that too has one cache.
add_library(ipccache_preload MODULE
  callers.c dlsym.c environment.c frees.c hip_copies.c report.c resolve.c ucx.c ucx_rocm.c
  wrappers.c)
target_link_libraries(ipccache_preload PRIVATE ipccache_runtimes ipccache::ipccache ${CMAKE_DL_LIBS})
target_compile_options(ipccache_preload PRIVATE ${small_stack_options})
# The wrappers that dlsym hands out must be ours, even where another tool has the same names.
target_link_options(ipccache_preload PRIVATE LINKER:-Bsymbolic-functions LINKER:-z,nodelete)
set_target_properties(ipccache_preload PROPERTIES
  C_VISIBILITY_PRESET hidden INTERPROCEDURAL_OPTIMIZATION OFF
  INSTALL_RPATH "$ORIGIN" BUILD_WITH_INSTALL_RPATH ON)
