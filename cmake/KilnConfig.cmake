# Defines kiln::compiler (the C++ API), kiln::shared (the C ABI) and kiln::command (the executable).
include(${CMAKE_CURRENT_LIST_DIR}/Dependencies.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/KilnTargets.cmake)
