# kiln_add_model(<target> MODEL <file> [NAME <name>] [CONFIG <file>] [OPTIONS <argument>...] [DEPENDS <file>...])
#
# Adds the static library <target>, built from the source that `kiln compile` writes for the model. Its users include
# "<name>.h", and the name is the target's unless given. It is made again when the model, the config file, anything in
# DEPENDS or Kiln itself changes. Paths in OPTIONS are relative to the current source folder.
function(kiln_add_model target)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "MODEL;NAME;CONFIG" "OPTIONS;DEPENDS")
  if(NOT ARG_MODEL OR ARG_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "usage: kiln_add_model(<target> MODEL <file> [NAME ...] [CONFIG ...] [OPTIONS ...] [DEPENDS ...])")
  endif()
  if(NOT ARG_NAME)
    set(ARG_NAME ${target})
  endif()
  cmake_path(ABSOLUTE_PATH ARG_MODEL)
  if(ARG_CONFIG)
    cmake_path(ABSOLUTE_PATH ARG_CONFIG)
    list(APPEND ARG_OPTIONS --config ${ARG_CONFIG})
  endif()

  set(folder ${CMAKE_CURRENT_BINARY_DIR}/${target}.model)
  add_custom_command(OUTPUT ${folder}/${ARG_NAME}.cpp ${folder}/${ARG_NAME}.h
    COMMAND ${CMAKE_COMMAND} -E make_directory ${folder}
    COMMAND kiln::command compile ${ARG_MODEL} -o ${folder}/${ARG_NAME}.cpp ${ARG_OPTIONS}
    DEPENDS kiln::command ${ARG_MODEL} ${ARG_CONFIG} ${ARG_DEPENDS}
    WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
    COMMENT "Compiling the model ${ARG_NAME}"
    VERBATIM)
  add_library(${target} STATIC ${folder}/${ARG_NAME}.cpp ${folder}/${ARG_NAME}.h)
  target_include_directories(${target} PUBLIC ${folder})
  target_compile_features(${target} PUBLIC cxx_std_17)
  if(NOT WIN32)
    target_link_libraries(${target} PRIVATE m)
  endif()
  target_compile_options(${target} PUBLIC $<$<CXX_COMPILER_ID:MSVC>:/utf-8>) # Comments hold the model's names.
  # It throws nothing, and unwind tables would bring the unwinder into firmware.
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU,Clang,AppleClang,ARMClang>:-fno-exceptions>)
endfunction()
