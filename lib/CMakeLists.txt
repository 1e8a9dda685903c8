include(${PROJECT_SOURCE_DIR}/cmake/EmbedText.cmake)

# One library for each layer, lowest first. USES is the whole rule for which way includes may point.
kiln_add_layer(base LINKS ${KILN_JSON} OPTIMIZE vectorized FOR_SIZE
  diagnostic.cc file.cc json.cc net_info.cc net_info_json.cc shape.cc status.cc text.cc text_file.cc type.cc)
target_include_directories(kiln_base_small SYSTEM PRIVATE ${KILN_UTF8_INCLUDE_DIR})
target_include_directories(kiln_base SYSTEM PRIVATE ${KILN_XXHASH_DIR}) # Only the header is used.
kiln_add_layer(ir USES base)
add_subdirectory(import)
kiln_add_layer(passes USES ir)
kiln_add_layer(quantize USES ir OPTIMIZE hot)
kiln_add_layer(schedule USES ir)
add_subdirectory(kernels)
kiln_add_layer(source USES base kernels OPTIMIZE cold)
file(GLOB kernel_headers CONFIGURE_DEPENDS kernels/*/*.h)
kiln_embed_text(kernel_files KernelFiles ${kernel_headers} ${PROJECT_BINARY_DIR}/generated/kernels/isa/all.h)
target_sources(kiln_source PRIVATE ${kernel_files})
kiln_add_layer(pipeline USES ir source LINKS ${KILN_JSON} OPTIMIZE cold)
set_source_files_properties(pipeline/image.cc PROPERTIES COMPILE_OPTIONS "$<$<CONFIG:Release>:${KILN_OPTIMIZE_vectorized}>")
kiln_add_layer(data USES pipeline LINKS JPEG::JPEG PNG::PNG kiln_webp)
kiln_add_layer(runtime USES base kernels LINKS ZLIB::ZLIB OPTIMIZE vectorized FOR_SIZE
  control_record.cc kiln_file.cc kiln_program.cc kiln_session.cc loaded_plan.cc passed_state.cc program.cc upgrade.cc
  cpu/checks.cc cpu/command.cc cpu/executor.cc
  k210/board.cc k210/firmware.cc k210/inspect.cc k210/kmodel.cc k210/kpu_encoding.cc k210/operation.cc k210/simulator.cc
  k210/timing.cc k210/trailer.cc k210/v3_layers.cc k210/v4_elementwise.cc k210/v4_layers.cc k210/v4_movement.cc)

# No layer uses a target: they are reached through the registry.
kiln_add_layer(targets/cpu USES passes pipeline runtime schedule
  OWNS kernels/ runtime/cpu/ source/ pipeline/op_kernels.h)
target_compile_definitions(kiln_targets_cpu PRIVATE KILN_VERSION="${KILN_VERSION}")
kiln_add_layer(targets/k210 USES passes pipeline runtime OWNS runtime/k210/)

kiln_add_layer(driver USES data import passes pipeline quantize runtime schedule LINKS ${KILN_JSON} ZLIB::ZLIB
  OPTIMIZE cold)
kiln_embed_text(report_files ReportFiles driver/report/page.html driver/report/page.css driver/report/page.js)
target_sources(kiln_driver PRIVATE ${report_files})
kiln_add_layer(check USES driver OPTIMIZE cold)

get_property(layers GLOBAL PROPERTY KILN_LAYERS)
kiln_add_api(kiln_compiler compiler ${layers})
kiln_add_api(kiln_runtime_api runtime kiln_base kiln_kernels kiln_runtime)
