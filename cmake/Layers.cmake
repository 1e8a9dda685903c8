# kiln_add_layer(<name> [USES <layer>...] [LINKS <library>...] [SOURCES <file>...] [OPTIMIZE <level>]
#                [FOR_SIZE <file>...] [OWNS <path>...])
#
# Adds the static library kiln_<name> for lib/<name> and include/kiln/<name>. Configuring fails if a file there includes
# a header of a layer that USES does not reach, which is what keeps includes pointing one way. Without SOURCES,
# every source under lib/<name> is built, but of a folder `system` only this system's. OPTIMIZE is as for kiln_optimize,
# by default normal, and does not hold for the files in FOR_SIZE.
# A target has OWNS: beside its own folder and those paths under lib, it may include only what a vendor has too.
function(kiln_add_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "OPTIMIZE" "USES;LINKS;SOURCES;FOR_SIZE;OWNS")
  string(REPLACE "/" "_" id ${name})
  if(NOT ARG_SOURCES)
    file(GLOB_RECURSE ARG_SOURCES CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/lib/${name}/*.cc)
    list(FILTER ARG_SOURCES EXCLUDE REGEX "/lib/${name}/system/")
    file(GLOB own_system ${PROJECT_SOURCE_DIR}/lib/${name}/system/${KILN_SYSTEM}.cc)
    list(APPEND ARG_SOURCES ${own_system})
  endif()
  if(NOT ARG_OPTIMIZE)
    set(ARG_OPTIMIZE normal)
  endif()
  list(TRANSFORM ARG_FOR_SIZE PREPEND ${PROJECT_SOURCE_DIR}/lib/${name}/)
  set(for_speed ${ARG_SOURCES})
  list(REMOVE_ITEM for_speed ${ARG_FOR_SIZE})

  set(parts kiln_${id})
  add_library(kiln_${id} STATIC ${for_speed})
  kiln_optimize(kiln_${id} ${ARG_OPTIMIZE})
  set_target_properties(kiln_${id} PROPERTIES EXPORT_NAME internal_${id})
  set_property(GLOBAL APPEND PROPERTY KILN_LAYERS kiln_${id})
  if(ARG_FOR_SIZE)
    list(APPEND parts kiln_${id}_small)
    add_library(kiln_${id}_small OBJECT ${ARG_FOR_SIZE})
    kiln_optimize(kiln_${id}_small size)
    target_sources(kiln_${id} PRIVATE $<TARGET_OBJECTS:kiln_${id}_small>)
  endif()

  set(visible ${name})
  foreach(used IN LISTS ARG_USES)
    string(REPLACE "/" "_" used_id ${used})
    get_target_property(visible_to_used kiln_${used_id} KILN_VISIBLE_LAYERS)
    list(APPEND visible ${visible_to_used})
  endforeach()
  list(REMOVE_DUPLICATES visible)
  set_target_properties(kiln_${id} PROPERTIES KILN_VISIBLE_LAYERS "${visible}")
  if("base" IN_LIST visible)
    list(APPEND ARG_LINKS ${KILN_PUBLIC_DEPENDENCIES})
  endif()
  foreach(part IN LISTS parts)
    target_include_directories(${part} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/lib
      ${PROJECT_BINARY_DIR}/generated)
    target_link_libraries(${part} PRIVATE ${ARG_LINKS})
    kiln_unity_by_folder(${part})
  endforeach()

  file(GLOB_RECURSE headers ${PROJECT_SOURCE_DIR}/lib/${name}/*.h ${PROJECT_SOURCE_DIR}/include/kiln/${name}/*.h)
  list(JOIN visible "|" visible_pattern)
  set(private_pattern "(${visible_pattern})/")
  if(ARG_OWNS)
    list(JOIN ARG_OWNS "|" owned)
    set(private_pattern "${name}/|${owned}")
  endif()
  foreach(file IN LISTS ARG_SOURCES headers)
    file(STRINGS ${file} includes REGEX "^#include \"")
    list(FILTER includes EXCLUDE REGEX "\"(kiln/(${visible_pattern})/|${private_pattern})")
    if(includes)
      message(SEND_ERROR "${file}: layer '${name}' uses [${visible}], and may not have: ${includes}")
    endif()
  endforeach()
endfunction()

# kiln_link_whole(<interface target> <static library>...)
#
# A plain static link drops the objects that only register something. Exporting does not add the namespace inside a
# generator expression, so the build tree and the install tree each get their own spelling.
function(kiln_link_whole target)
  foreach(library IN LISTS ARGN)
    get_target_property(exported ${library} EXPORT_NAME)
    target_link_libraries(${target} INTERFACE
      $<BUILD_INTERFACE:$<LINK_LIBRARY:WHOLE_ARCHIVE,${library}>>
      $<INSTALL_INTERFACE:$<LINK_LIBRARY:WHOLE_ARCHIVE,kiln::${exported}>>)
  endforeach()
endfunction()

# kiln_add_api(<target> <exported name> <layer>...)
#
# Adds kiln::<exported name>: the public C++ headers, and these layers.
function(kiln_add_api target name)
  add_library(${target} INTERFACE)
  add_library(kiln::${name} ALIAS ${target})
  set_target_properties(${target} PROPERTIES EXPORT_NAME ${name})
  target_compile_features(${target} INTERFACE cxx_std_20)
  target_include_directories(${target} INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  kiln_link_whole(${target} ${ARGN})
  target_link_libraries(${target} INTERFACE ${KILN_PUBLIC_DEPENDENCIES})
endfunction()

set(KILN_PUBLIC_DEPENDENCIES absl::status absl::statusor absl::str_format absl::strings Threads::Threads)
# It is only headers, and private ones, so users of the installed libraries need not have it.
set(KILN_JSON $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
