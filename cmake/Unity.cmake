# kiln_unity_by_folder(<target>)
#
# Compiles the target's sources in each folder as one translation unit. Parsing the standard library and Abseil, and
# instantiating their templates, is most of what a short file costs, and a unit pays for that once. So names in
# anonymous namespaces must differ within a folder. A source with compile options of its own stays apart.
function(kiln_unity_by_folder target)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cc$")
  foreach(source IN LISTS sources)
    cmake_path(ABSOLUTE_PATH source NORMALIZE OUTPUT_VARIABLE path)
    cmake_path(GET path PARENT_PATH folder)
    cmake_path(GET folder FILENAME group)
    set_source_files_properties(${path} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD "${KILN_UNITY_BUILD}" UNITY_BUILD_MODE GROUP)
endfunction()

# kiln_optimize(<target> <level>)
#
# Settings.cmake lists the levels.
function(kiln_optimize target level)
  target_compile_options(${target} PRIVATE "$<$<CONFIG:Release>:${KILN_OPTIMIZE_${level}}>")
endfunction()
