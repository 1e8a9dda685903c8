// A host that uses libonnx and protobuf itself, before and after Kiln imports the same model.
//
//   onnx_host MODEL
#include <cstdio>
#include <fstream>

#include <onnx/onnx_pb.h>

#include <kiln.h>

int main(int argc, char** argv) {
  onnx::ModelProto model;
  std::ifstream file(argc == 2 ? argv[1] : "", std::ios::binary);
  if (!model.ParseFromIstream(&file)) return 2;
  const std::string bytes = model.SerializeAsString();

  kiln_artifact* artifact = nullptr;
  kiln_error* error = kiln_compile_memory(bytes.data(), bytes.size(), nullptr, nullptr, &artifact);
  std::puts(kiln_error_get_message(error));
  const bool compiled = kiln_artifact_get_size(artifact) > 0;
  kiln_error_destroy(error);
  kiln_artifact_destroy(artifact);
  return compiled && model.ParseFromString(bytes) && model.graph().node_size() > 0 ? 0 : 1;
}
