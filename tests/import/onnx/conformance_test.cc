// ONNX's own node tests, from Debian's libonnx-testdata. A case may be refused, but never wrong.
#include <algorithm>

#include <kiln_onnx.pb.h>

#include "import/onnx/tensors.h"
#include "kiln/base/file.h"
#include "kiln/import/import.h"
#include "kiln/ir/evaluate.h"
#include "support.h"

namespace kiln::test {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kCases = "/usr/share/libonnx-testdata/data/node";
constexpr double kTolerance = 1e-5;

template <class Proto>
Proto ReadProto(const fs::path& path) {
  Proto proto;
  proto.ParseFromString(std::string(AsText(Must(ReadFile(path)))));
  return proto;
}

kiln_onnx::TensorProto ReadData(const fs::path& folder, std::string_view role, int index) {
  return ReadProto<kiln_onnx::TensorProto>(folder / StrFormat("test_data_set_0/%s_%d.pb", role, index));
}

// Whether the case was compiled and run. With `freeze`, every input after the first becomes a constant, as the weights,
// shapes and bounds of a real model are.
bool RunCase(const fs::path& folder, bool freeze) {
  auto model = ReadProto<kiln_onnx::ModelProto>(folder / "model.onnx");
  const int variable_inputs = freeze ? std::min(model.graph().input_size(), 1) : model.graph().input_size();
  for (int i = variable_inputs; i < model.graph().input_size(); ++i) {
    kiln_onnx::TensorProto& constant = *model.mutable_graph()->add_initializer() = ReadData(folder, "input", i);
    constant.set_name(model.graph().input(i).name());
  }
  const StatusOr<Graph> graph = ImportModel(AsBytes(model.SerializeAsString()));
  REQUIRE_FALSE(absl::IsInternal(graph.status()));
  if (!graph.ok()) return false;

  std::vector<Tensor> inputs(variable_inputs), expected(model.graph().output_size());
  for (int i = 0; i < std::ssize(inputs); ++i) inputs[i] = Must(onnx_import::ReadTensor(ReadData(folder, "input", i)));
  for (int i = 0; i < std::ssize(expected); ++i)
    expected[i] = Must(onnx_import::ReadTensor(ReadData(folder, "output", i)));
  ExpectClose(Must(Evaluate(*graph, inputs)), expected, kTolerance);

  const StatusOr<Artifact> artifact = Compile(graph->Clone());
  if (absl::IsUnimplemented(artifact.status())) return false;
  ExpectClose(RunFile(Must(artifact).bytes, inputs), expected, kTolerance);
  return true;
}

}  // namespace

TEST_CASE("ONNX's node tests pass or are refused") {
  if (!fs::exists(kCases)) {
    std::puts("SKIPPED: libonnx-testdata is not installed");
    return;
  }
  int passed = 0;
  for (const fs::directory_entry& entry : fs::directory_iterator(kCases)) {
    INFO(entry.path());
    passed += RunCase(entry.path(), false) || RunCase(entry.path(), true) ? 1 : 0;
  }
  CHECK(passed >= 205);
}

}  // namespace kiln::test
