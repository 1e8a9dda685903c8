# Builds the dependencies in KILN_BUILT from their pinned sources, static and hidden, under the names that their
# installed packages have. Only what Kiln links is compiled.
include(ExternalProject)
include(Unpack.cmake)

set(BUILD_SHARED_LIBS OFF)
set(BUILD_TESTING OFF)
set(CMAKE_C_EXTENSIONS ON)
set(CMAKE_COMPILE_WARNING_AS_ERROR OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS OFF)
set(CMAKE_POLICY_DEFAULT_CMP0063 NEW) # Static libraries heed the visibility presets.
set(CMAKE_POLICY_DEFAULT_CMP0077 NEW) # Their options heed the variables here.
set(CMAKE_WARN_DEPRECATED OFF)
add_compile_options(${KILN_NO_WARNINGS} "$<$<CONFIG:Release>:${KILN_OPTIMIZE_size}>")

function(kiln_add_headers target folder)
  add_library(${target} INTERFACE IMPORTED GLOBAL)
  target_include_directories(${target} INTERFACE ${folder})
endfunction()

# For a C library whose own CMake project would spend most of its time on tools, checks and install rules.
function(kiln_add_c_library target)
  cmake_parse_arguments(PARSE_ARGV 1 ARG "" "EXCEPT" "HEADERS;SOURCES")
  file(GLOB files ${ARG_SOURCES})
  if(ARG_EXCEPT)
    list(FILTER files EXCLUDE REGEX "/(${ARG_EXCEPT})\\.c$")
  endif()
  add_library(${target} STATIC ${files})
  target_include_directories(${target} SYSTEM PUBLIC ${ARG_HEADERS})
endfunction()

# kiln_add_generator(<target> <program> <version> <option>...)
#
# A code generator runs on this machine, so the machine's own compiler builds it, unless that version is installed.
function(kiln_add_generator target program version)
  find_program(path ${program} NO_CACHE NO_CMAKE_FIND_ROOT_PATH)
  if(path)
    execute_process(COMMAND ${path} --version OUTPUT_VARIABLE reply OUTPUT_STRIP_TRAILING_WHITESPACE)
  endif()
  add_executable(${target} IMPORTED GLOBAL)
  if(NOT reply MATCHES " ${version}$")
    set(folder ${PROJECT_BINARY_DIR}/generators)
    set(path ${folder}/${program})
    if(CMAKE_HOST_WIN32)
      string(APPEND path .exe)
    endif()
    ExternalProject_Add(kiln_${program} SOURCE_DIR ${source} INSTALL_COMMAND "" BUILD_BYPRODUCTS ${path}
      CMAKE_ARGS -D CMAKE_BUILD_TYPE=Debug -D CMAKE_CXX_FLAGS_DEBUG= -D CMAKE_RUNTIME_OUTPUT_DIRECTORY_DEBUG=${folder}
        -Wno-deprecated ${ARGN}
      BUILD_COMMAND ${CMAKE_COMMAND} --build . --config Debug --target ${program})
    add_dependencies(${target} kiln_${program})
  endif()
  set_target_properties(${target} PROPERTIES IMPORTED_LOCATION ${path})
endfunction()

foreach(name IN LISTS KILN_BUILT)
  kiln_unpack(${name})
  if(name STREQUAL "abseil")
    add_subdirectory(${source} ${name} EXCLUDE_FROM_ALL SYSTEM)
    if(APPLE AND CMAKE_CROSSCOMPILING) # Time zones need a framework of Apple's SDK, and nothing in Kiln looks one up.
      set_source_files_properties(${source}/absl/time/internal/cctz/src/time_zone_lookup.cc
        TARGET_DIRECTORY absl_time_zone PROPERTIES HEADER_FILE_ONLY ON)
      foreach(property LINK_LIBRARIES INTERFACE_LINK_LIBRARIES)
        get_target_property(libraries absl_time_zone ${property})
        list(FILTER libraries EXCLUDE REGEX CoreFoundation)
        set_target_properties(absl_time_zone PROPERTIES ${property} "${libraries}")
      endforeach()
    endif()

  elseif(name STREQUAL "benchmark")
    set(BENCHMARK_ENABLE_TESTING OFF)
    set(BENCHMARK_ENABLE_WERROR OFF)
    add_subdirectory(${source} ${name} EXCLUDE_FROM_ALL SYSTEM)

  elseif(name STREQUAL "catch2")
    add_subdirectory(${source} ${name} EXCLUDE_FROM_ALL SYSTEM)
    set_target_properties(Catch2 PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
    set(CMAKE_MODULE_PATH ${CMAKE_MODULE_PATH} ${source}/extras PARENT_SCOPE)

  elseif(name STREQUAL "cli11")
    kiln_add_headers(CLI11::CLI11 ${source}/include)

  elseif(name STREQUAL "flatbuffers")
    kiln_add_headers(flatbuffers::flatbuffers ${source}/include)
    kiln_add_generator(flatbuffers::flatc flatc 23.5.26 -D FLATBUFFERS_BUILD_TESTS=OFF -D FLATBUFFERS_BUILD_FLATLIB=OFF)

  elseif(name STREQUAL "jpeg") # It refuses to be a subdirectory. Its SIMD code, which gives the same pixels, needs NASM.
    set(folder ${CMAKE_CURRENT_BINARY_DIR}/jpeg)
    set(library ${folder}/libjpeg.a)
    if(MSVC)
      set(library ${folder}/jpeg-static.lib)
    endif()
    set(compiler C_COMPILER)
    if(CMAKE_TOOLCHAIN_FILE)
      set(compiler TOOLCHAIN_FILE)
    endif()
    foreach(variable ${compiler} C_FLAGS OSX_ARCHITECTURES OSX_DEPLOYMENT_TARGET
        C_VISIBILITY_PRESET POSITION_INDEPENDENT_CODE)
      list(APPEND inherited "-DCMAKE_${variable}:STRING=${CMAKE_${variable}}")
    endforeach()
    if(NOT CMAKE_MSVC_RUNTIME_LIBRARY OR CMAKE_MSVC_RUNTIME_LIBRARY MATCHES "DLL")
      list(APPEND inherited -DWITH_CRT_DLL:BOOL=ON)
    endif()
    ExternalProject_Add(kiln_jpeg_build SOURCE_DIR ${source} BINARY_DIR ${folder} INSTALL_COMMAND ""
      CMAKE_CACHE_ARGS ${inherited}
      CMAKE_ARGS -D CMAKE_BUILD_TYPE=MinSizeRel -D CMAKE_ARCHIVE_OUTPUT_DIRECTORY_MINSIZEREL=${folder}
        -D CMAKE_INSTALL_PREFIX=${folder} -D ENABLE_SHARED=OFF -D WITH_SIMD=OFF -D WITH_TESTS=OFF -D WITH_TOOLS=OFF -D WITH_TURBOJPEG=OFF
      BUILD_COMMAND ${CMAKE_COMMAND} --build . --config MinSizeRel --target jpeg-static BUILD_BYPRODUCTS ${library})
    file(MAKE_DIRECTORY ${folder})
    add_library(JPEG::JPEG STATIC IMPORTED GLOBAL)
    set_target_properties(JPEG::JPEG PROPERTIES IMPORTED_LOCATION ${library})
    target_include_directories(JPEG::JPEG INTERFACE ${source}/src ${folder})
    add_dependencies(JPEG::JPEG kiln_jpeg_build)

  elseif(name STREQUAL "json")
    kiln_add_headers(nlohmann_json::nlohmann_json ${source}/include)

  elseif(name STREQUAL "onnx")
    set(KILN_ONNX_PROTO ${source}/onnx/onnx.proto PARENT_SCOPE)

  elseif(name STREQUAL "png")
    configure_file(${source}/scripts/pnglibconf.h.prebuilt png/pnglibconf.h COPYONLY)
    kiln_add_c_library(kiln_png HEADERS ${source} ${CMAKE_CURRENT_BINARY_DIR}/png SOURCES ${source}/png*.c EXCEPT pngtest)
    target_compile_definitions(kiln_png PRIVATE PNG_ARM_NEON_OPT=0)
    target_link_libraries(kiln_png PRIVATE ZLIB::ZLIB)
    add_library(PNG::PNG ALIAS kiln_png)

  elseif(name STREQUAL "protobuf")
    set(options protobuf_BUILD_TESTS protobuf_INSTALL protobuf_MSVC_STATIC_RUNTIME protobuf_WITH_ZLIB)
    foreach(option IN LISTS options ITEMS protobuf_BUILD_PROTOC_BINARIES)
      set(${option} OFF)
    endforeach()
    add_subdirectory(${source} ${name} EXCLUDE_FROM_ALL SYSTEM)
    list(TRANSFORM options REPLACE ".+" "-D\\0=OFF")
    kiln_add_generator(protobuf::protoc protoc 3.21.12 ${options})

  elseif(name STREQUAL "utfcpp")
    set(KILN_UTF8_INCLUDE_DIR ${source}/source PARENT_SCOPE)

  elseif(name STREQUAL "webp")
    kiln_add_c_library(kiln_webp HEADERS ${source} ${source}/src SOURCES ${source}/src/*/*.c ${source}/sharpyuv/*.c)
    target_compile_definitions(kiln_webp PRIVATE WEBP_EXTERN=extern) # Or it is exported.

  elseif(name STREQUAL "xxhash")
    set(KILN_XXHASH_DIR ${source} PARENT_SCOPE)

  elseif(name STREQUAL "zlib")
    kiln_add_c_library(kiln_zlib HEADERS ${source} SOURCES ${source}/*.c EXCEPT "gz[a-z]+")
    add_library(ZLIB::ZLIB ALIAS kiln_zlib)
  endif()
endforeach()
