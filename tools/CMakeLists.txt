find_package(CLI11 REQUIRED)

add_library(kiln_console OBJECT console.cc)
target_link_libraries(kiln_console PRIVATE kiln::compiler)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
list(FILTER sources EXCLUDE REGEX "/console\\.cc$")
add_executable(kiln_command ${sources})
set_target_properties(kiln_command PROPERTIES OUTPUT_NAME kiln EXPORT_NAME command)
target_link_libraries(kiln_command PRIVATE nlohmann_json::nlohmann_json)

add_executable(kiln_ncc ncc/main.cc ncc/commands.cc ncc/samples.cc)
set_target_properties(kiln_ncc PROPERTIES OUTPUT_NAME ncc EXPORT_NAME ncc)

foreach(command kiln_command kiln_ncc)
  target_compile_definitions(${command} PRIVATE KILN_VERSION="${PROJECT_VERSION}")
  target_link_libraries(${command} PRIVATE kiln_console kiln::compiler CLI11::CLI11)
endforeach()
