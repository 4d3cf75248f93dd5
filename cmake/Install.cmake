# What `cmake --install` gives. The installed tree may be moved: every path in it is relative.
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/ipccache)
install(TARGETS ipccache ipccache_static EXPORT ipccache
        INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT ipccache NAMESPACE ipccache:: FILE ipccacheTargets.cmake DESTINATION ${package_dir})
write_basic_package_version_file(ipccacheConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/ipccacheConfig.cmake ${PROJECT_BINARY_DIR}/ipccacheConfigVersion.cmake
        DESTINATION ${package_dir})
install(DIRECTORY include/ TYPE INCLUDE)
install(FILES cmake/ipccache.m4 DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/aclocal)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/doc/libipccache RENAME copyright)

file(RELATIVE_PATH bin_to_lib ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
if(TARGET ipccache_cli)
  set_target_properties(ipccache_cli PROPERTIES INSTALL_RPATH $ORIGIN/${bin_to_lib})
  install(TARGETS ipccache_cli)
endif()
if(TARGET ipccache_preload)
  set_target_properties(ipccache_preload PROPERTIES INSTALL_RPATH $ORIGIN)
  install(TARGETS ipccache_preload LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()

cmake_path(RELATIVE_PATH CMAKE_INSTALL_PREFIX BASE_DIRECTORY ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig
           OUTPUT_VARIABLE pc_prefix)
file(RELATIVE_PATH pc_libdir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
file(RELATIVE_PATH pc_includedir ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(cmake/ipccache.pc.in ipccache.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/ipccache.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)

include(cmake/ManPages.cmake)
if(PROJECT_IS_TOP_LEVEL)
  include(cmake/Package.cmake)
endif()
