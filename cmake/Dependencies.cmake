# kiln_find_dependencies(REQUIRED|QUIET)
#
# Finds what the static libraries link, and sets KILN_MISSING_DEPENDENCIES. The installed package calls it too.
macro(kiln_find_dependencies mode)
  set(KILN_MISSING_DEPENDENCIES "")
  # From version 22 on, only protobuf's own package lists the Abseil libraries that it needs. Debian 12's has none.
  find_package(Protobuf CONFIG QUIET)
  foreach(kiln_dependency absl Protobuf JPEG PNG ZLIB Threads)
    if(NOT (kiln_dependency STREQUAL "Protobuf" AND Protobuf_FOUND))
      find_package(${kiln_dependency} ${mode})
    endif()
    if(NOT ${kiln_dependency}_FOUND)
      list(APPEND KILN_MISSING_DEPENDENCIES ${kiln_dependency})
    endif()
  endforeach()
endmacro()
