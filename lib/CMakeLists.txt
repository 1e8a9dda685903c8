# One library for each layer, lowest first. USES is the whole rule for which way includes may point.
kiln_add_layer(base LINKS nlohmann_json::nlohmann_json)
kiln_add_layer(ir USES base)
add_subdirectory(import)
kiln_add_layer(passes USES ir)
kiln_add_layer(quantize USES ir)
kiln_add_layer(schedule USES ir)
kiln_add_layer(data USES base LINKS JPEG::JPEG PNG::PNG)
add_subdirectory(kernels)
kiln_add_layer(runtime USES base kernels LINKS ZLIB::ZLIB)

# No layer uses a target: they are reached through the registry.
kiln_add_layer(targets/cpu USES passes runtime)
kiln_add_layer(targets/k210 USES passes runtime)

kiln_add_layer(driver USES data import passes quantize runtime schedule LINKS nlohmann_json::nlohmann_json)

# The C++ API.
add_library(kiln_compiler INTERFACE)
add_library(kiln::compiler ALIAS kiln_compiler)
set_target_properties(kiln_compiler PROPERTIES EXPORT_NAME compiler)
target_compile_features(kiln_compiler INTERFACE cxx_std_20)
target_include_directories(kiln_compiler INTERFACE
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
kiln_link_layers(kiln_compiler)
target_link_libraries(kiln_compiler INTERFACE ${KILN_PUBLIC_DEPENDENCIES})
