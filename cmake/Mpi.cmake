# Finds MPICH and Open MPI side by side, which FindMPI cannot. PKG_CONFIG_PATH chooses others.
#
# IPCCACHE_MPIS lists those found; each has a target mpi::NAME and a launcher IPCCACHE_MPIRUN_NAME.
set(IPCCACHE_MPIS "")
find_package(PkgConfig QUIET)

function(ipccache_find_mpi name module)
  pkg_check_modules(${name} QUIET ${module})
  if(NOT ${name}_FOUND)
    return()
  endif()
  find_program(IPCCACHE_MPIRUN_${name} NAMES mpirun.${name} mpirun NAMES_PER_DIR
    HINTS ${${name}_PREFIX}/bin)
  if(IPCCACHE_MPIRUN_${name})
    # Not its other flags: Debian's MPICH lists those that it was built with.
    add_library(mpi::${name} INTERFACE IMPORTED)
    target_include_directories(mpi::${name} INTERFACE ${${name}_INCLUDE_DIRS})
    list(FILTER ${name}_LINK_LIBRARIES INCLUDE REGEX "/libmpi(ch)?\\.")
    target_link_libraries(mpi::${name} INTERFACE ${${name}_LINK_LIBRARIES})
    set(IPCCACHE_MPIS ${IPCCACHE_MPIS} ${name} PARENT_SCOPE)
  endif()
endfunction()

if(PKG_CONFIG_FOUND AND NOT CMAKE_CROSSCOMPILING)
  ipccache_find_mpi(mpich mpich)
  ipccache_find_mpi(openmpi ompi-c)
endif()

# Prefixes with Open MPI 5 and a UCX, both built with CUDA, for tests/mpi and ./dev gpu. The first
# has UCX 1.22. The second has an older one, which the preload library does not stand in for.
function(ipccache_find_cuda_mpi variable environment)
  if(NOT CMAKE_CROSSCOMPILING)
    find_path(${variable} lib/openmpi/mca_btl_smcuda.so NO_DEFAULT_PATH
      PATHS ${IPCCACHE_DEPS}/conda/${environment})
  endif()
endfunction()
ipccache_find_cuda_mpi(IPCCACHE_CUDA_MPI ucx)
ipccache_find_cuda_mpi(IPCCACHE_CUDA_MPI_OLD ucx_old)
