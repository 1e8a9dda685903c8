# kiln_embed_text(<output variable> <function> <file>...)
#
# Gives the name of a generated source that defines
#
#   std::map<std::string_view, std::string_view> kiln::<function>()
#
# which holds the text of each file by its name and the folder above it, as in "report/page.js".
# The source is made again when a file changes.
function(kiln_embed_text output function)
  set(source ${CMAKE_CURRENT_BINARY_DIR}/embedded/${function}.cc)
  list(TRANSFORM ARGN PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/ REGEX "^[^/:]+(/|$)")
  add_custom_command(OUTPUT ${source}
    COMMAND ${CMAKE_COMMAND} -D OUTPUT=${source} -D FUNCTION=${function} "-DFILES=${ARGN}"
      -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    DEPENDS ${ARGN} ${CMAKE_CURRENT_FUNCTION_LIST_FILE}
    VERBATIM)
  set(${output} ${source} PARENT_SCOPE)
endfunction()

if(CMAKE_SCRIPT_MODE_FILE STREQUAL CMAKE_CURRENT_LIST_FILE)
  set(code "#include <map>\n#include <string_view>\n\nnamespace kiln {\n\n")
  string(APPEND code "std::map<std::string_view, std::string_view> ${FUNCTION}() {\n  return {\n")
  foreach(file IN LISTS FILES)
    file(READ ${file} text)
    string(REGEX MATCH "[^/]+/[^/]+$" name ${file})
    # MSVC takes at most 16,380 characters in one piece.
    string(REPLACE "\n\n" "\n\n)embedded\" R\"embedded(" text "${text}")
    string(APPEND code "      {\"${name}\", R\"embedded(${text})embedded\"},\n")
  endforeach()
  file(WRITE ${OUTPUT} "${code}  };\n}\n\n}  // namespace kiln\n")
endif()
