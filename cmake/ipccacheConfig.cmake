# find_package(ipccache) gives ipccache::ipccache (shared) and ipccache::static.
include(CMakeFindDependencyMacro)
find_dependency(Threads)
include("${CMAKE_CURRENT_LIST_DIR}/ipccacheTargets.cmake")
