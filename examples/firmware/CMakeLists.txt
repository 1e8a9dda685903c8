# Firmware for a Cortex-M4. Configure it with --toolchain cortex-m4.cmake, as run.sh does.
cmake_minimum_required(VERSION 3.20)
project(FashionFirmware LANGUAGES C CXX)

find_package(Kiln REQUIRED)
kiln_add_model(fashion
  MODEL ../demo/model.onnx
  OPTIONS --cpu cortex-m4 --normalize 0to1 --calibration ../demo/calibration --self-test
          --flash-limit 256K --memory-limit 32K)
target_compile_definitions(fashion PUBLIC
  KILN_STEP_HOOK=time_step KILN_CODE_SECTION=".fast_code" KILN_WEIGHTS_SECTION=".weights" KILN_ARENA_SECTION=".arena")

add_executable(firmware main.c startup.c)
target_link_libraries(firmware PRIVATE fashion)
# The model needs no C++ library, and the toolchain may have none.
set_target_properties(firmware PROPERTIES LINKER_LANGUAGE C)
set(CMAKE_CXX_IMPLICIT_LINK_LIBRARIES "")
target_link_options(firmware PRIVATE --specs=rdimon.specs -T ${PROJECT_SOURCE_DIR}/link.ld -Wl,--gc-sections)
