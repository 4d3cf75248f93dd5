# The machine code. The comparison with the released ABI is `./dev abi`.
if(CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64 AND CMAKE_C_COMPILER_ID STREQUAL GNU
   AND CMAKE_BUILD_TYPE STREQUAL RelWithDebInfo AND NOT IPCCACHE_SANITIZE)
  ipccache_add_test(aarch64_atomics
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/atomics.sh ${CMAKE_OBJDUMP} $<TARGET_FILE:ipccache>)
endif()
