# The language level, warnings and instrumentation. All of it is scoped to this project's folders.
option(IPCCACHE_WERROR "Treat warnings as errors" OFF)
option(IPCCACHE_ASSERTS "Abort on a broken invariant, as a Debug build does" OFF)
option(IPCCACHE_COVERAGE "Count the lines that run, for gcov" OFF)
set(IPCCACHE_SANITIZE "" CACHE STRING "A value for -fsanitize=, such as address,undefined")

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_CXX_STANDARD 11)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wconversion)
if(IPCCACHE_WERROR)
  add_compile_options(-Werror)
endif()

if(IPCCACHE_SANITIZE)
  add_compile_options(-fsanitize=${IPCCACHE_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${IPCCACHE_SANITIZE})
  if(IPCCACHE_SANITIZE MATCHES thread AND CMAKE_C_COMPILER_ID STREQUAL GNU)
    add_compile_options(-Wno-tsan) # It warns of every fence, which TSan does not model.
  endif()
endif()

if(IPCCACHE_COVERAGE)
  add_compile_options(--coverage -fprofile-update=atomic)
  add_link_options(--coverage)
endif()
