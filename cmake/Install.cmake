# Nothing that is installed records where, so the tree can be moved.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/Kiln)
set(includes INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

install(TARGETS kiln_shared kiln_shared_runtime EXPORT KilnTargets ${includes})
install(FILES capi/include/kiln.h TYPE INCLUDE)
set(CMAKE_INSTALL_DOCDIR ${CMAKE_INSTALL_DATAROOTDIR}/doc/kiln)
install(FILES LICENSE README.md CHANGELOG.md TYPE DOC)
install(DIRECTORY docs TYPE DOC)
install(DIRECTORY ${KILN_LICENCES_DIR} TYPE DOC OPTIONAL)

if(KILN_BUILD_TOOLS)
  install(TARGETS kiln_command kiln_ncc EXPORT KilnTargets)
  if(TARGET kiln_manual)
    install(FILES ${PROJECT_BINARY_DIR}/tools/kiln.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
    install(FILES ${PROJECT_BINARY_DIR}/tools/kiln.bash RENAME kiln
      DESTINATION ${CMAKE_INSTALL_DATAROOTDIR}/bash-completion/completions)
  endif()
endif()

# The C++ libraries are of use only beside the very Abseil and protobuf that they were built with.
if(NOT KILN_HOLDS_DEPENDENCIES)
  get_property(archives GLOBAL PROPERTY KILN_LAYERS)
  if(KILN_BUILD_TOOLS)
    list(APPEND archives kiln_cli)
  endif()
  install(TARGETS ${archives} kiln_capi_archive EXPORT KilnCxxTargets ARCHIVE DESTINATION ${CMAKE_INSTALL_LIBDIR}/kiln)
  install(TARGETS kiln_compiler kiln_runtime_api kiln_capi EXPORT KilnCxxTargets ${includes})
  install(DIRECTORY include/kiln TYPE INCLUDE)
  install(EXPORT KilnCxxTargets NAMESPACE kiln:: DESTINATION ${package_dir})
endif()

# A cross build needs only the command, which runs on the host.
write_basic_package_version_file(KilnConfigVersion.cmake VERSION ${KILN_VERSION} COMPATIBILITY SameMajorVersion
  ARCH_INDEPENDENT)
install(EXPORT KilnTargets NAMESPACE kiln:: DESTINATION ${package_dir})
install(FILES cmake/KilnConfig.cmake cmake/AddModel.cmake cmake/Dependencies.cmake capi/exports.map
  ${PROJECT_BINARY_DIR}/KilnConfigVersion.cmake DESTINATION ${package_dir})

if(NOT WIN32) # So that a program finds the library wherever that was unpacked.
  set(rpath " -Wl,-rpath,\${libdir}")
endif()
function(kiln_install_pkgconfig library summary)
  file(RELATIVE_PATH prefix_from_pkgconfig ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
  string(REGEX REPLACE "/$" "" prefix_from_pkgconfig ${prefix_from_pkgconfig})
  file(RELATIVE_PATH libdir_from_prefix ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_LIBDIR})
  file(RELATIVE_PATH includedir_from_prefix ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(cmake/kiln.pc.in ${library}.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/${library}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()
kiln_install_pkgconfig(kiln "${KILN_DESCRIPTION}")
kiln_install_pkgconfig(kiln-runtime "Runs networks that Kiln has compiled")

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR TGZ DEB)
  set(CPACK_PACKAGE_NAME kiln)
  set(CPACK_PACKAGE_VERSION ${KILN_VERSION})
  set(CPACK_PACKAGE_CONTACT "The Kiln authors")
  set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "${KILN_DESCRIPTION}")
  set(CPACK_PACKAGE_DESCRIPTION "Compiles ONNX, TFLite and Caffe models for CPUs and the Kendryte K210.")
  set(CPACK_PACKAGE_FILE_NAME kiln-${KILN_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION devel)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
  # Only the static libraries need these.
  set(CPACK_DEBIAN_PACKAGE_SUGGESTS "libabsl-dev, libprotobuf-dev, libjpeg-dev, libpng-dev, libwebp-dev, zlib1g-dev")
  include(CPack)
endif()
