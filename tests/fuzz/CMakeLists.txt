# Every build compiles the fuzzers, so that they cannot rot. Only the fuzz preset can link them.
add_library(fuzz_support OBJECT fuzz.c fake_owner.c)
target_link_libraries(fuzz_support PUBLIC ipccache_internal)
target_include_directories(fuzz_support PUBLIC ..)
add_custom_target(fuzzers)

# Linked in under the real library's name, so that libipccache finds it and never the real one.
add_library(fuzz_xpmem SHARED fake_xpmem.c)
target_include_directories(fuzz_xpmem PRIVATE .. ${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)
set_target_properties(fuzz_xpmem PROPERTIES OUTPUT_NAME xpmem SOVERSION 0 C_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

function(add_fuzzer name)
  if(IPCCACHE_SANITIZE MATCHES fuzzer)
    add_executable(fuzz_${name} ${ARGN})
    target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer LINKER:--no-as-needed)
    target_link_libraries(fuzz_${name} PRIVATE fuzz_xpmem)
  else()
    add_library(fuzz_${name} OBJECT ${ARGN})
  endif()
  target_link_libraries(fuzz_${name} PRIVATE fuzz_support)
  add_dependencies(fuzzers fuzz_${name})
endfunction()

add_fuzzer(chunks chunks.c)
add_fuzzer(descriptor descriptor.c)
add_fuzzer(foreign foreign.c)
add_fuzzer(wire wire.c wire_holder.c wire_owner.c
  ${PROJECT_SOURCE_DIR}/tools/ps/accounts.c ${PROJECT_SOURCE_DIR}/tools/text.c)
target_include_directories(fuzz_wire PRIVATE ${PROJECT_SOURCE_DIR})
add_fuzzer(settings settings.c)
add_fuzzer(token token.cpp)
target_link_libraries(fuzz_token PRIVATE ipccache_token)
