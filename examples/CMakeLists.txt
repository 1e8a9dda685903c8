# This folder also builds on its own, against an installed Kiln.
cmake_minimum_required(VERSION 3.25)
if(NOT TARGET kiln::compiler)
  project(KilnExamples LANGUAGES C CXX)
  find_package(Kiln REQUIRED)
endif()

add_executable(kiln_example_infer infer.c)
target_link_libraries(kiln_example_infer PRIVATE kiln::shared)

if(TARGET kiln::compiler) # A release's archive has only the C ABI.
  add_executable(kiln_example_custom_pass custom_pass.cc)
  target_link_libraries(kiln_example_custom_pass PRIVATE kiln::compiler)
endif()

if(NOT WIN32) # It uses dlopen and POSIX threads.
  find_package(Threads REQUIRED)
  add_executable(kiln_example_plugin_host plugin_host.c)
  set_target_properties(kiln_example_plugin_host PROPERTIES C_STANDARD 11 C_EXTENSIONS ON)
  target_include_directories(kiln_example_plugin_host PRIVATE $<TARGET_PROPERTY:kiln::shared,INTERFACE_INCLUDE_DIRECTORIES>)
  target_link_libraries(kiln_example_plugin_host PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
endif()

if(TARGET kiln::cli)
  add_subdirectory(custom_target)
endif()
if(TARGET kiln::command)
  add_subdirectory(source)
  add_subdirectory(wake_word)
endif()
