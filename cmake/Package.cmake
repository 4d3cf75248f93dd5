# What CPack makes: one .deb and one tarball, each with everything that is installed.
set(CPACK_GENERATOR DEB TGZ)
set(CPACK_PACKAGE_NAME libipccache)
set(CPACK_PACKAGE_CONTACT "The libipccache authors")
set(CPACK_PACKAGE_FILE_NAME libipccache-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_PACKAGE_DESCRIPTION
  "Keeps other processes' CUDA, HIP and Level Zero memory mapped between uses, and\ngives it back when its owner frees it or dies.")
set(CPACK_STRIP_FILES ON)
set(CPACK_SOURCE_GENERATOR TGZ)
set(CPACK_SOURCE_IGNORE_FILES "^${PROJECT_SOURCE_DIR}/(build[^/]*|\\\\.git|\\\\.deps)(/|$)")

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libs)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
include(CPack)
