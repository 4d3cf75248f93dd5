# What we believe about the CUDA driver, held against the double and against a real GPU.
ipccache_add_test(driver_facts
  SOURCES capture.c closing.c controls.c cu.c fixture.c gdr.c legacy.c main.c owner.c vmm.c
  LIBRARIES ipccache_child Threads::Threads ${CMAKE_DL_LIBS}
  COMMAND driver_facts $<TARGET_FILE:double_cuda> $<TARGET_FILE:double_gdr> LABELS native)
target_include_directories(driver_facts PRIVATE .. ../doubles ../doubles/core ${PROJECT_SOURCE_DIR}/src)
add_dependencies(driver_facts double_cuda double_gdr)

ipccache_add_test(driver_facts_gpu COMMAND driver_facts LABELS gpu)
set_tests_properties(driver_facts_gpu PROPERTIES RUN_SERIAL ON) # It watches the free memory.
