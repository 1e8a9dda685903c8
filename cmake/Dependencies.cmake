# kiln_find_dependency(<name>...)
#
# Looks for installed packages, by their names in sources/pins.json, and adds any that it misses to
# KILN_MISSING_DEPENDENCIES. The installed package calls it too, for what the static libraries link.
set(KILN_LINKED_DEPENDENCIES abseil protobuf jpeg png webp zlib)

macro(kiln_find_dependency)
  foreach(kiln_name IN ITEMS ${ARGN})
    cmake_language(CALL kiln_find_${kiln_name})
    if(NOT kiln_found)
      list(APPEND KILN_MISSING_DEPENDENCIES ${kiln_name})
    endif()
  endforeach()
endmacro()

macro(kiln_find_package package)
  find_package(${package} ${ARGN} QUIET)
  set(kiln_found ${${package}_FOUND})
endmacro()

macro(kiln_find_abseil)
  kiln_find_package(absl)
endmacro()

macro(kiln_find_protobuf)
  # From version 22 on, only protobuf's own package lists the Abseil libraries that it needs. Debian 12's has none.
  kiln_find_package(Protobuf CONFIG)
  if(NOT kiln_found)
    find_library(KILN_PROTOBUF_LIBRARY NAMES protobuf-lite libprotobuf-lite)
    if(KILN_PROTOBUF_LIBRARY) # With protoc alone, the module would define a target and then fail.
      kiln_find_package(Protobuf)
    endif()
  endif()
endmacro()

macro(kiln_find_jpeg)
  kiln_find_package(JPEG)
endmacro()

macro(kiln_find_png)
  kiln_find_package(PNG)
endmacro()

macro(kiln_find_zlib)
  kiln_find_package(ZLIB)
endmacro()

macro(kiln_find_webp) # Debian's comes without a CMake package.
  find_path(KILN_WEBP_INCLUDE_DIR webp/demux.h)
  find_library(KILN_WEBP_LIBRARY NAMES webp libwebp)
  find_library(KILN_WEBP_DEMUX_LIBRARY NAMES webpdemux libwebpdemux)
  set(kiln_found FALSE)
  if(KILN_WEBP_INCLUDE_DIR AND KILN_WEBP_LIBRARY AND KILN_WEBP_DEMUX_LIBRARY)
    set(kiln_found TRUE)
  endif()
  if(kiln_found AND NOT TARGET kiln_webp)
    add_library(kiln_webp INTERFACE IMPORTED)
    target_include_directories(kiln_webp INTERFACE ${KILN_WEBP_INCLUDE_DIR})
    target_link_libraries(kiln_webp INTERFACE ${KILN_WEBP_DEMUX_LIBRARY} ${KILN_WEBP_LIBRARY})
  endif()
endmacro()

# The rest are needed only to build Kiln.

macro(kiln_find_benchmark)
  kiln_find_package(benchmark)
endmacro()

macro(kiln_find_catch2)
  kiln_find_package(Catch2)
endmacro()

macro(kiln_find_cli11)
  kiln_find_package(CLI11)
endmacro()

macro(kiln_find_flatbuffers)
  kiln_find_package(FlatBuffers NAMES FlatBuffers flatbuffers)
endmacro()

macro(kiln_find_json)
  kiln_find_package(nlohmann_json)
endmacro()

macro(kiln_find_onnx)
  find_file(KILN_ONNX_PROTO onnx/onnx.proto)
  set(kiln_found ${KILN_ONNX_PROTO})
endmacro()

macro(kiln_find_utfcpp)
  find_path(KILN_UTF8_INCLUDE_DIR utf8.h PATH_SUFFIXES utf8cpp)
  set(kiln_found ${KILN_UTF8_INCLUDE_DIR})
endmacro()

macro(kiln_find_xxhash)
  find_path(KILN_XXHASH_DIR xxhash.h)
  set(kiln_found ${KILN_XXHASH_DIR})
endmacro()
