find_package(CLI11 REQUIRED)

add_executable(kiln_command main.cc bench.cc compile.cc console.cc eval.cc registries.cc run.cc)
set_target_properties(kiln_command PROPERTIES OUTPUT_NAME kiln EXPORT_NAME command)
target_compile_definitions(kiln_command PRIVATE KILN_VERSION="${PROJECT_VERSION}")
target_link_libraries(kiln_command PRIVATE kiln::compiler CLI11::CLI11)
