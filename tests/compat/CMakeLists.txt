# For ./dev compat, which also builds the release that today's library is held against.
add_library(two_releases MODULE EXCLUDE_FROM_ALL two_releases.c)
target_link_libraries(two_releases PRIVATE ${CMAKE_DL_LIBS})
