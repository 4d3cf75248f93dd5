# Labelled plain: neither MPI nor Python is built with the sanitizers.
find_program(IPCCACHE_PYTHON python3)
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

if(IPCCACHE_PYTHON)
  set(run COMMAND ${IPCCACHE_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/tensor.py)
  set(environment ENVIRONMENT PYTHONPATH=${PROJECT_SOURCE_DIR}/examples/python
    LD_LIBRARY_PATH=$<TARGET_FILE_DIR:ipccache>:${double_folder})
  ipccache_add_test(example_python_host ${run} Host ${labels} host ${environment})
  ipccache_add_test(example_python_cuda_double ${run} Device Expandable ${labels} double
    ${environment})
else()
  ipccache_skip_test(example_python "no python3" ${labels})
endif()
