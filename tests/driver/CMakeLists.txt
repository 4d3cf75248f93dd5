# What we believe about the CUDA driver, held against the double and against a real GPU.
ipccache_add_test(driver_facts
  SOURCES capture.c closing.c controls.c counters.c cu.c fixture.c gdr.c legacy.c main.c owner.c
          vmm.c
  LIBRARIES ipccache_child Threads::Threads ${CMAKE_DL_LIBS}
  COMMAND driver_facts $<TARGET_FILE:double_cuda> $<TARGET_FILE:double_gdr> LABELS native)
target_include_directories(driver_facts PRIVATE .. ../doubles ../doubles/core ${PROJECT_SOURCE_DIR}/src)
add_dependencies(driver_facts double_cuda double_gdr)

ipccache_add_test(driver_facts_gpu COMMAND driver_facts LABELS gpu)
set_tests_properties(driver_facts_gpu PROPERTIES RUN_SERIAL ON) # It watches the free memory.

# Polling beside frees and unmaps. The thread cache would hide freed memory from the poisoning.
set(poisoned MALLOC_PERTURB_=165 GLIBC_TUNABLES=glibc.malloc.tcache_count=0)
ipccache_add_test(racing_frees SOURCES cu.c owner.c racing_frees.c
  LIBRARIES ipccache_internal ipccache_child
  COMMAND racing_frees 0.5 $<TARGET_FILE:double_cuda> LABELS native
  ENVIRONMENT ${poisoned} DOUBLE_CUDA_FREE_US=100)
target_include_directories(racing_frees PRIVATE .. ../doubles ../doubles/core)
add_dependencies(racing_frees double_cuda)
ipccache_add_test(racing_frees_gpu COMMAND racing_frees 60 LABELS gpu ENVIRONMENT ${poisoned})
