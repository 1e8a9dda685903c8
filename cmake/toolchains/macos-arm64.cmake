set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR arm64)
set(target aarch64-macos.11.0)
include(${CMAKE_CURRENT_LIST_DIR}/Zig.cmake)
