set(generated ${CMAKE_CURRENT_BINARY_DIR})

# A private package name and the lite runtime keep these classes from colliding with a host program's own ONNX.
file(READ ${KILN_ONNX_PROTO} proto)
string(REGEX REPLACE "\noption optimize_for[^\n]*" "" proto "${proto}")
string(REPLACE "\npackage onnx;" "\npackage kiln_onnx;\noption optimize_for = LITE_RUNTIME;" proto "${proto}")
file(CONFIGURE OUTPUT kiln_onnx.proto CONTENT "@proto@" @ONLY)
add_custom_command(
  OUTPUT kiln_onnx.pb.cc kiln_onnx.pb.h
  COMMAND protobuf::protoc --cpp_out=. kiln_onnx.proto
  DEPENDS ${generated}/kiln_onnx.proto protobuf::protoc)
set_source_files_properties(${generated}/kiln_onnx.pb.cc PROPERTIES COMPILE_OPTIONS ${KILN_NO_WARNINGS})

add_custom_command(
  OUTPUT tflite_generated.h
  COMMAND flatbuffers::flatc --cpp --scoped-enums ${CMAKE_CURRENT_SOURCE_DIR}/tflite/tflite.fbs
  DEPENDS tflite/tflite.fbs flatbuffers::flatc)

kiln_add_layer(import USES ir LINKS protobuf::libprotobuf-lite ZLIB::ZLIB OPTIMIZE cold)
target_sources(kiln_import PRIVATE ${generated}/kiln_onnx.pb.cc ${generated}/tflite_generated.h)
# Reading a FlatBuffer needs only the headers, once FlexBuffers is told not to ask the library for a locale.
target_compile_definitions(kiln_import PRIVATE FLATBUFFERS_LOCALE_INDEPENDENT=0)
target_include_directories(kiln_import SYSTEM PRIVATE
  ${generated} $<TARGET_PROPERTY:flatbuffers::flatbuffers,INTERFACE_INCLUDE_DIRECTORIES>)
