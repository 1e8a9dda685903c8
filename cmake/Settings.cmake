# Compiler settings for everything in this tree. They are scoped to the directory, so a parent project keeps its own.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_C_STANDARD 99)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

# KILN_OPTIMIZE_<level> replaces a release build's optimisation, where that takes longer to build than it saves:
#   size        what libkiln-runtime holds but does not loop over values
#   cold        what runs once for a compile
#   normal
#   vectorized  what loops over values
#   hot         what a compile spends most of its time in
if(MSVC)
  include(${CMAKE_CURRENT_LIST_DIR}/compilers/Msvc.cmake)
else()
  include(${CMAKE_CURRENT_LIST_DIR}/compilers/Gnu.cmake)
endif()
set(KILN_SYSTEM posix)
if(WIN32)
  set(KILN_SYSTEM windows)
  add_compile_definitions(NOMINMAX WIN32_LEAN_AND_MEAN)
endif()

if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The kind of build" FORCE)
endif()

find_program(KILN_CCACHE ccache)
if(KILN_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  # Paths relative to the checkout let a second checkout reuse the first one's objects.
  set(CMAKE_CXX_COMPILER_LAUNCHER ${CMAKE_COMMAND} -E env CCACHE_BASEDIR=${PROJECT_SOURCE_DIR} ${KILN_CCACHE})
endif()
