# One library for each layer, lowest first. USES is the whole rule for which way includes may point.
kiln_add_layer(base
  LINKS nlohmann_json::nlohmann_json
  SOURCES base/file.cc base/net_info.cc base/shape.cc base/status.cc base/tensor.cc base/text.cc base/type.cc)

kiln_add_layer(ir USES base
  SOURCES ir/converter.cc ir/evaluate.cc ir/graph.cc ir/op.cc ir/pass.cc ir/print.cc ir/rewrite.cc ir/target.cc
          ir/verify.cc ir/ops/elementwise.cc ir/ops/movement.cc ir/ops/reduction.cc ir/ops/spatial.cc)

add_subdirectory(import)

kiln_add_layer(passes USES ir
  SOURCES passes/common_subexpressions.cc passes/constants.cc passes/encodings.cc passes/fusion.cc passes/layout.cc
          passes/passes.cc passes/recognition.cc)

kiln_add_layer(quantize USES ir
  SOURCES quantize/calibrate.cc quantize/encoding.cc quantize/quantize.cc)

kiln_add_layer(schedule USES ir
  SOURCES schedule/adapt.cc schedule/assign.cc schedule/copies.cc schedule/generate.cc schedule/memory_checker.cc
          schedule/memory_planner.cc)

kiln_add_layer(data USES base
  LINKS JPEG::JPEG PNG::PNG
  SOURCES data/dataset.cc data/image.cc data/image_decode.cc data/npy.cc)

kiln_add_layer(kernels SOURCES kernels/portable.cc kernels/typed.cc)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_sources(kiln_kernels PRIVATE kernels/avx2.cc)
  set_source_files_properties(kernels/avx2.cc PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma")
endif()

kiln_add_layer(runtime USES base kernels
  LINKS ZLIB::ZLIB
  SOURCES runtime/kiln_file.cc runtime/kiln_program.cc runtime/program.cc
          runtime/cpu/axis_kernels.cc runtime/cpu/elementwise_kernels.cc runtime/cpu/executor.cc
          runtime/cpu/instruction_sets.cc runtime/cpu/window_kernels.cc
          runtime/k210/elementwise_opcodes.cc runtime/k210/kmodel_v4.cc runtime/k210/kpu.cc runtime/k210/kpu_encoding.cc
          runtime/k210/layer_opcodes.cc runtime/k210/movement_opcodes.cc runtime/k210/simulator.cc)

# No layer uses a target: they are reached through the registry.
kiln_add_layer(targets/cpu USES passes runtime
  SOURCES targets/cpu/conv.cc targets/cpu/elementwise.cc targets/cpu/loops.cc targets/cpu/movement.cc
          targets/cpu/quantized_conv.cc targets/cpu/reduction.cc targets/cpu/spatial.cc targets/cpu/target.cc)

kiln_add_layer(targets/k210 USES passes runtime
  SOURCES targets/k210/cpu_elementwise.cc targets/k210/cpu_layers.cc targets/k210/cpu_movement.cc
          targets/k210/interface.cc targets/k210/kpu_conv.cc targets/k210/kpu_converters.cc targets/k210/target.cc
          targets/k210/v4_writer.cc)

kiln_add_layer(driver USES data import passes quantize runtime schedule
  SOURCES driver/calibration.cc driver/compile.cc driver/options.cc driver/preprocess.cc)

# The C++ API.
add_library(kiln_compiler INTERFACE)
add_library(kiln::compiler ALIAS kiln_compiler)
set_target_properties(kiln_compiler PROPERTIES EXPORT_NAME compiler)
target_compile_features(kiln_compiler INTERFACE cxx_std_20)
target_include_directories(kiln_compiler INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
kiln_link_layers(kiln_compiler)
target_link_libraries(kiln_compiler INTERFACE ${KILN_PUBLIC_DEPENDENCIES})
