find_package(Catch2 REQUIRED)
include(Catch)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cc)
add_executable(kiln_tests support.cc ${sources})
add_subdirectory(kernels)
target_include_directories(kiln_tests PRIVATE . ${PROJECT_SOURCE_DIR}/lib)
target_include_directories(kiln_tests SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/lib/import)
target_link_libraries(kiln_tests PRIVATE
  kiln::compiler kiln::shared Catch2::Catch2WithMain
  nlohmann_json::nlohmann_json protobuf::libprotobuf-lite PNG::PNG JPEG::JPEG kiln_webp ZLIB::ZLIB ${CMAKE_DL_LIBS})
# The time goes into the library, so optimising the tests themselves would only slow the build.
target_compile_options(kiln_tests PRIVATE -O0)
target_compile_definitions(kiln_tests PRIVATE
  KILN_COMMAND="$<TARGET_FILE:kiln_command>"
  KILN_CXX="${CMAKE_CXX_COMPILER}"
  KILN_DETECTORS_DIR="${PROJECT_SOURCE_DIR}/examples/detectors"
  KILN_RELEASED_DIR="${CMAKE_CURRENT_SOURCE_DIR}/released"
  KILN_ONNX_PASSING_CASES="${CMAKE_CURRENT_SOURCE_DIR}/import/onnx/passing_cases.txt"
  KILN_DEMO_DIR="${PROJECT_SOURCE_DIR}/examples/demo"
  KILN_DOCS_DIR="${PROJECT_SOURCE_DIR}/docs")
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=")
  target_compile_definitions(kiln_tests PRIVATE KILN_SANITIZED)
endif()
kiln_unity_by_folder(kiln_tests)
add_dependencies(kiln_tests kiln_command kiln_ncc)
catch_discover_tests(kiln_tests PROPERTIES SKIP_REGULAR_EXPRESSION "SKIPPED: ")

# It replaces operator new, so it is a program of its own.
add_executable(kiln_allocation_failures capi/allocation_failures.cc)
target_include_directories(kiln_allocation_failures PRIVATE .)
target_link_libraries(kiln_allocation_failures PRIVATE kiln::shared)
add_test(NAME "a failed allocation is an error, and a run makes none"
  COMMAND kiln_allocation_failures ${PROJECT_SOURCE_DIR}/examples/demo)

# Without libFuzzer it only replays files.
add_executable(kiln_fuzz fuzz/fuzz.cc)
target_link_libraries(kiln_fuzz PRIVATE kiln::compiler)
target_include_directories(kiln_fuzz SYSTEM PRIVATE ${KILN_XXHASH_DIR})
if(CMAKE_CXX_FLAGS MATCHES "fuzzer-no-link")
  target_compile_definitions(kiln_fuzz PRIVATE KILN_LIBFUZZER)
  target_link_options(kiln_fuzz PRIVATE -fsanitize=fuzzer)
endif()
file(GLOB findings CONFIGURE_DEPENDS fuzz/findings/*)
if(findings)
  add_test(NAME "what fuzzing found is handled" COMMAND kiln_fuzz ${findings})
endif()

find_package(ONNX REQUIRED)
add_executable(kiln_onnx_host capi/onnx_host.cc)
set(onnx_libraries onnx onnx_proto)
if(TARGET ONNX::onnx) # Newer packages give them a namespace.
  list(TRANSFORM onnx_libraries PREPEND ONNX::)
endif()
target_link_libraries(kiln_onnx_host PRIVATE kiln::shared ${onnx_libraries} protobuf::libprotobuf)
add_test(NAME "a host with its own libonnx compiles an ONNX model"
  COMMAND kiln_onnx_host ${PROJECT_SOURCE_DIR}/examples/demo/model.onnx)

if(KILN_BUILD_EXAMPLES)
  add_test(NAME "examples build and run against the installed package"
    COMMAND ${CMAKE_COMMAND}
      -D BUILD=${PROJECT_BINARY_DIR} -D EXAMPLES=${PROJECT_SOURCE_DIR}/examples -D WORK=${CMAKE_CURRENT_BINARY_DIR}/install
      -D GENERATOR=${CMAKE_GENERATOR} -D CXX=${CMAKE_CXX_COMPILER} -D C_FLAGS=${CMAKE_C_FLAGS} -D CXX_FLAGS=${CMAKE_CXX_FLAGS}
      -P ${CMAKE_CURRENT_SOURCE_DIR}/install_test.cmake)
endif()
