include(CMakePackageConfigHelpers)

get_property(layers GLOBAL PROPERTY KILN_LAYERS)
install(TARGETS ${layers} EXPORT KilnTargets ARCHIVE DESTINATION ${CMAKE_INSTALL_LIBDIR}/kiln)
install(TARGETS kiln_compiler kiln_shared kiln_command kiln_ncc EXPORT KilnTargets)
install(DIRECTORY include/kiln TYPE INCLUDE)
install(FILES capi/include/kiln.h TYPE INCLUDE)
install(FILES LICENSE README.md TYPE DOC)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/Kiln)
write_basic_package_version_file(KilnConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(EXPORT KilnTargets NAMESPACE kiln:: DESTINATION ${package_dir})
install(FILES cmake/KilnConfig.cmake cmake/Dependencies.cmake ${PROJECT_BINARY_DIR}/KilnConfigVersion.cmake
  DESTINATION ${package_dir})
