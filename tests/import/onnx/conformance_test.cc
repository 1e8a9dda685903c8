// ONNX's own node tests, from Debian's libonnx-testdata. A case may be refused, but never wrong.
#include <algorithm>
#include <cmath>
#include <fstream>
#include <iterator>
#include <set>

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

// Those of ONNX's own test runner.
constexpr double kRelativeTolerance = 1e-3;
constexpr double kAbsoluteTolerance = 1e-7;

StatusOr<Tensor> ReadData(const fs::path& folder, std::string_view role, size_t index) {
  KILN_ASSIGN_OR_RETURN(const Bytes bytes, ReadFile(Utf8(folder / Formatted("test_data_set_0/%s_%d.pb", role, index))));
  kiln_onnx::TensorProto proto;
  if (!proto.ParseFromString(std::string(AsText(bytes)))) return Invalid("it is not a tensor");
  onnx_import::DataFolder none;
  return onnx_import::ReadTensor(proto, none);
}

bool Matches(const Tensor& actual, const Tensor& expected) {
  if (actual.type() != expected.type() || !IsFloat(expected.dtype())) return actual == expected;
  return std::ranges::equal(CastTo(actual, DType::kFloat64).values<double>(),
                            CastTo(expected, DType::kFloat64).values<double>(), [](double got, double want) {
                              if (!std::isfinite(want)) return got == want || (std::isnan(got) && std::isnan(want));
                              return std::abs(got - want) <= kAbsoluteTolerance + kRelativeTolerance * std::abs(want);
                            });
}

// Those with a count are cut to it, and the counts, which come last, are dropped.
std::vector<Tensor> OwnOutputs(const std::vector<TensorInfo>& infos, std::vector<Tensor> outputs) {
  outputs = UsedParts(infos, std::move(outputs));
  outputs.resize(infos.size() -
                 std::ranges::count_if(infos, [](const TensorInfo& info) { return !info.count.empty(); }));
  return outputs;
}

void CheckOutputs(const fs::path& folder, Tensors outputs) {
  CHECK_FALSE(fs::exists(folder / Formatted("test_data_set_0/output_%d.pb", outputs.size())));
  for (size_t output = 0; output < outputs.size(); ++output) {
    CAPTURE(output);
    CHECK(Matches(outputs[output], Must(ReadData(folder, "output", output))));
  }
}

// False if the case is refused.
bool RunCase(const fs::path& folder) {
  const auto known_input = [&](size_t index) -> std::optional<Tensor> {
    const StatusOr<Tensor> tensor = ReadData(folder, "input", index);
    return tensor.ok() ? std::optional(*tensor) : std::nullopt;
  };
  const StatusOr<Graph> graph = ImportModel(Must(ReadFile(Utf8(folder / "model.onnx"))), {.known_input = known_input});
  if (!graph.ok()) {
    CHECK_THAT(Message(graph.status()), Catch::Contains("node '") || Catch::StartsWith("input '"));
    return false;
  }
  std::vector<Tensor> inputs(graph->inputs().size());
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = Must(ReadData(folder, "input", i));

  const StatusOr<Artifact> artifact = Compile(graph->Clone());
  INFO("on the CPU: " << artifact.status());
  CHECK(artifact.ok());
  if (!artifact.ok()) return false;
  CheckOutputs(folder, OwnOutputs(artifact->info.outputs, Must(Evaluate(*graph, inputs))));
  CheckOutputs(folder, OwnOutputs(artifact->info.outputs, RunFile(artifact->bytes, inputs)));
  return true;
}

}  // namespace

TEST_CASE("ONNX's node tests pass if they are listed, and are refused by name if not") {
  if (!fs::exists(kCases)) {
    std::puts("SKIPPED: libonnx-testdata is not installed");
    return;
  }
  std::ifstream list(KILN_ONNX_PASSING_CASES);
  std::set<std::string> listed{std::istream_iterator<std::string>(list), {}};
  for (const fs::directory_entry& entry : fs::directory_iterator(kCases)) {
    const std::string name = Utf8(entry.path().filename());
    CAPTURE(name);
    const bool ran = RunCase(entry.path());
    const bool is_listed = listed.erase(name) > 0;
    CHECK(ran == is_listed);
  }
  CHECK(listed.empty());
}

}  // namespace kiln::test
