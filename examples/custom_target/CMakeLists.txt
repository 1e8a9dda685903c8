# A vendor's toolchain: Kiln's command and C library, with one more target. It builds against an installed Kiln.
cmake_minimum_required(VERSION 3.25)
if(NOT TARGET kiln::compiler)
  project(Ember LANGUAGES C CXX)
  find_package(Kiln REQUIRED COMPONENTS cxx)
endif()

# Nothing calls these files, since they only register. From a static library the linker would drop them.
add_library(ember_target OBJECT target.cc executor.cc)
set_target_properties(ember_target PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(ember_target PRIVATE kiln::compiler)

add_executable(ember $<TARGET_OBJECTS:ember_target>)
target_link_libraries(ember PRIVATE kiln::cli)

add_library(ember_capi SHARED $<TARGET_OBJECTS:ember_target>)
target_link_libraries(ember_capi PRIVATE kiln::capi)
target_include_directories(ember_capi INTERFACE $<TARGET_PROPERTY:kiln::capi,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_options(ember_capi PRIVATE LINKER:--version-script=${KILN_EXPORTS_MAP})

add_executable(ember_infer ../infer.c)
target_compile_definitions(ember_infer PRIVATE TARGET="ember")
target_link_libraries(ember_infer PRIVATE ember_capi)
