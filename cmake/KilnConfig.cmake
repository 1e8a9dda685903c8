# Always defines kiln::shared and kiln::shared_runtime (the C ABI), kiln::command and kiln_add_model, which need no other
# package. Component `cxx` is the static libraries: kiln::compiler, kiln::runtime, kiln::capi and kiln::cli. It is there
# whenever C++ is enabled and their dependencies are found; ask for it by name to be told which is missing.
if(CMAKE_VERSION VERSION_LESS 3.24)
  set(KILN_MISSING_DEPENDENCIES "CMake 3.24")
elseif(CMAKE_SYSTEM_NAME STREQUAL "Generic")
  set(KILN_MISSING_DEPENDENCIES "an operating system")
elseif(NOT CMAKE_CXX_COMPILER_LOADED)
  set(KILN_MISSING_DEPENDENCIES "the language CXX")
else()
  include(${CMAKE_CURRENT_LIST_DIR}/Dependencies.cmake)
  kiln_find_dependencies(QUIET)
endif()

# Bare metal has no shared libraries, and CMake warns of the host's, which firmware does not link.
get_property(kiln_supports_shared GLOBAL PROPERTY TARGET_SUPPORTS_SHARED_LIBS)
set_property(GLOBAL PROPERTY TARGET_SUPPORTS_SHARED_LIBS TRUE)
include(${CMAKE_CURRENT_LIST_DIR}/KilnTargets.cmake)
set_property(GLOBAL PROPERTY TARGET_SUPPORTS_SHARED_LIBS ${kiln_supports_shared})
include(${CMAKE_CURRENT_LIST_DIR}/AddModel.cmake)
# For a shared library made from kiln::capi, to export what libkiln does and no more.
set(KILN_EXPORTS_MAP ${CMAKE_CURRENT_LIST_DIR}/exports.map)
if(NOT KILN_MISSING_DEPENDENCIES)
  include(${CMAKE_CURRENT_LIST_DIR}/KilnCxxTargets.cmake)
endif()

foreach(kiln_component IN LISTS Kiln_FIND_COMPONENTS)
  if(kiln_component STREQUAL "cxx" AND NOT KILN_MISSING_DEPENDENCIES)
    set(Kiln_cxx_FOUND TRUE)
  elseif(Kiln_FIND_REQUIRED_${kiln_component})
    set(Kiln_FOUND FALSE)
    set(Kiln_NOT_FOUND_MESSAGE "There is no component ${kiln_component}; the only one is cxx.")
    if(kiln_component STREQUAL "cxx")
      set(Kiln_NOT_FOUND_MESSAGE "Kiln's static libraries need: ${KILN_MISSING_DEPENDENCIES}")
    endif()
  endif()
endforeach()
