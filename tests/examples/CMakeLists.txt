# Labelled plain: MPI is not built with the sanitizers.
set(host_environment IPCCACHE_BACKEND=host CUDA_VISIBLE_DEVICES=-1 HIP_VISIBLE_DEVICES=-1)
set(double_folder $<TARGET_FILE_DIR:double_cuda>)

foreach(mpi mpich openmpi)
  set(labels LABELS examples native plain)
  if(NOT mpi IN_LIST IPCCACHE_MPIS)
    ipccache_skip_test(example_${mpi} "pkg-config does not find ${mpi}" ${labels})
    continue()
  endif()
  set(run COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/mpi.sh ${IPCCACHE_MPIRUN_${mpi}}
    $<TARGET_FILE:patterns_${mpi}>)
  ipccache_add_test(example_${mpi}_host ${run} host ${labels} host ENVIRONMENT ${host_environment})
  ipccache_add_test(example_${mpi}_cuda_double ${run} double ${labels} double
    ENVIRONMENT LD_LIBRARY_PATH=${double_folder})
  ipccache_add_test(example_${mpi}_cuda ${run} gpu ${labels} gpu)
endforeach()
