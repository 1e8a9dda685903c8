include(Catch)

# Generated source is built with GCC's command line, for the system and processor that the tests run on.
if(MSVC)
  find_program(KILN_TEST_CXX g++ REQUIRED)
elseif(NOT KILN_TEST_CXX)
  set(KILN_TEST_CXX ${CMAKE_CXX_COMPILER})
endif()
set(native_flag -march=native)
if(CMAKE_CROSSCOMPILING_EMULATOR MATCHES "^qemu") # A program under Wine needs no help to start another.
  list(JOIN CMAKE_CROSSCOMPILING_EMULATOR " " emulator)
  set(native_flag -march=armv8.2-a+dotprod)
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cc)
add_executable(kiln_tests support.cc ${sources})
add_subdirectory(kernels)
target_include_directories(kiln_tests PRIVATE . ${PROJECT_SOURCE_DIR}/lib)
target_include_directories(kiln_tests SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/lib/import
  $<TARGET_PROPERTY:flatbuffers::flatbuffers,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(kiln_tests PRIVATE
  kiln::compiler kiln::shared Catch2::Catch2WithMain
  nlohmann_json::nlohmann_json protobuf::libprotobuf-lite PNG::PNG JPEG::JPEG kiln_webp ZLIB::ZLIB kiln_test_system)
# The time goes into the library, so optimising the tests themselves would only slow the build.
target_compile_options(kiln_tests PRIVATE $<IF:$<BOOL:${MSVC}>,/Od,-O0>)
target_compile_definitions(kiln_tests PRIVATE
  KILN_COMMAND="$<TARGET_FILE:kiln_command>"
  KILN_NCC="$<TARGET_FILE:kiln_ncc>"
  KILN_CXX="${KILN_TEST_CXX}"
  KILN_NATIVE_FLAG="${native_flag}"
  KILN_EMULATOR="${emulator}"
  KILN_DETECTORS_DIR="${PROJECT_SOURCE_DIR}/examples/detectors"
  KILN_RELEASED_DIR="${CMAKE_CURRENT_SOURCE_DIR}/released"
  KILN_ONNX_PASSING_CASES="${CMAKE_CURRENT_SOURCE_DIR}/import/onnx/passing_cases.txt"
  KILN_DEMO_DIR="${PROJECT_SOURCE_DIR}/examples/demo"
  KILN_DOCS_DIR="${PROJECT_SOURCE_DIR}/docs")
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize=" OR emulator)
  target_compile_definitions(kiln_tests PRIVATE KILN_SLOWED)
endif()
kiln_unity_by_folder(kiln_tests)
add_dependencies(kiln_tests kiln_command kiln_ncc)
catch_discover_tests(kiln_tests PROPERTIES SKIP_REGULAR_EXPRESSION "SKIPPED: ")

# It replaces operator new, so it is a program of its own. A library with its own C++ runtime would not see that.
add_executable(kiln_allocation_failures capi/allocation_failures.cc)
target_include_directories(kiln_allocation_failures PRIVATE .)
target_link_libraries(kiln_allocation_failures PRIVATE kiln::capi)
add_test(NAME "a failed allocation is an error, and a run makes none"
  COMMAND kiln_allocation_failures ${PROJECT_SOURCE_DIR}/examples/demo)

if(NOT WIN32)
  add_subdirectory(fuzz)
endif()

if(KILN_HOLDS_DEPENDENCIES)
  return() # The rest are of a Kiln that shares the machine's protobuf.
endif()

find_package(ONNX QUIET)
if(ONNX_FOUND)
  add_executable(kiln_onnx_host capi/onnx_host.cc)
  set(onnx_libraries onnx onnx_proto)
  if(TARGET ONNX::onnx) # Newer packages give them a namespace.
    list(TRANSFORM onnx_libraries PREPEND ONNX::)
  endif()
  target_link_libraries(kiln_onnx_host PRIVATE kiln::shared ${onnx_libraries} protobuf::libprotobuf)
  add_test(NAME "a host with its own libonnx compiles an ONNX model"
    COMMAND kiln_onnx_host ${PROJECT_SOURCE_DIR}/examples/demo/model.onnx)
endif()

if(KILN_BUILD_EXAMPLES)
  add_test(NAME "examples build and run against the installed package"
    COMMAND ${CMAKE_COMMAND}
      -D BUILD=${PROJECT_BINARY_DIR} -D EXAMPLES=${PROJECT_SOURCE_DIR}/examples -D WORK=${CMAKE_CURRENT_BINARY_DIR}/install
      -D GENERATOR=${CMAKE_GENERATOR} -D CXX=${CMAKE_CXX_COMPILER} -D C_FLAGS=${CMAKE_C_FLAGS} -D CXX_FLAGS=${CMAKE_CXX_FLAGS}
      -P ${CMAKE_CURRENT_SOURCE_DIR}/install_test.cmake)
endif()
