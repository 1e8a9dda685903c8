# This folder also builds on its own, against an installed Kiln.
cmake_minimum_required(VERSION 3.25)
if(NOT TARGET kiln::compiler)
  project(KilnExamples LANGUAGES C CXX)
  find_package(Kiln REQUIRED)
endif()

add_executable(kiln_example_infer infer.c)
target_link_libraries(kiln_example_infer PRIVATE kiln::shared)

add_executable(kiln_example_custom_pass custom_pass.cc)
target_link_libraries(kiln_example_custom_pass PRIVATE kiln::compiler)
