# The whole command, main() included, so that a vendor can link it with a target of their own.
file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_library(kiln_cli STATIC ${sources})
# Apart, so that a program with a main() of its own can link the rest.
set_source_files_properties(main.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
add_library(kiln::cli ALIAS kiln_cli)
set_target_properties(kiln_cli PROPERTIES EXPORT_NAME cli)
target_link_libraries(kiln_cli PUBLIC kiln::compiler PRIVATE ${KILN_JSON} $<BUILD_INTERFACE:CLI11::CLI11>)

add_executable(kiln_command $<TARGET_OBJECTS:kiln_cli>)
add_executable(kiln::command ALIAS kiln_command)
set_target_properties(kiln_command PROPERTIES OUTPUT_NAME kiln EXPORT_NAME command)
target_link_libraries(kiln_command PRIVATE kiln::cli)

add_executable(kiln_ncc ncc/main.cc ncc/compile.cc ncc/infer.cc ncc/samples.cc)
set_target_properties(kiln_ncc PROPERTIES OUTPUT_NAME ncc EXPORT_NAME ncc)
target_link_libraries(kiln_ncc PRIVATE kiln::cli CLI11::CLI11)

foreach(tool kiln_cli kiln_ncc)
  target_compile_definitions(${tool} PRIVATE KILN_VERSION="${KILN_VERSION}")
  kiln_optimize(${tool} cold)
  kiln_unity_by_folder(${tool})
endforeach()

if(KILN_INSTALL AND NOT WIN32 AND (NOT CMAKE_CROSSCOMPILING OR CMAKE_CROSSCOMPILING_EMULATOR))
  add_custom_command(OUTPUT kiln.1 kiln.bash
    COMMAND kiln_command manual > kiln.1
    COMMAND kiln_command completion > kiln.bash
    DEPENDS kiln_command)
  add_custom_target(kiln_manual ALL DEPENDS kiln.1 kiln.bash)
endif()
