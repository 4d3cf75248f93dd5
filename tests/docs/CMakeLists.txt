# The manual, held against the code.
find_package(Python3 3.9 QUIET COMPONENTS Interpreter)
if(NOT Python3_FOUND)
  ipccache_skip_test(docs "it needs Python 3.9" LABELS docs)
  return()
endif()
set(check ${Python3_EXECUTABLE} -B ${CMAKE_CURRENT_SOURCE_DIR}/check.py)

foreach(name links man messages)
  ipccache_add_test(docs_${name} COMMAND ${check} ${name} LABELS docs native)
endforeach()
ipccache_add_test(docs_settings COMMAND ${check} settings $<TARGET_FILE:ipccache_cli>
  LABELS docs native)
add_custom_target(renew_settings COMMAND ${check} renew $<TARGET_FILE:ipccache_cli> VERBATIM)

set(snippets ${check} snippets ${CMAKE_C_COMPILER} ${CMAKE_CXX_COMPILER})
ipccache_add_test(docs_snippets COMMAND ${snippets} LABELS docs native)
if(IPCCACHE_CUDART_INCLUDE_DIR)
  ipccache_add_test(docs_snippets_cuda COMMAND ${snippets} ${IPCCACHE_CUDART_INCLUDE_DIR}
    LABELS docs native)
else()
  ipccache_skip_test(docs_snippets_cuda "no cuda headers" LABELS docs native)
endif()
