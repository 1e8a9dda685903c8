#include "support.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <random>

#include "kiln/base/file.h"
#include "kiln/base/system.h"
#include "kiln/base/text.h"
#include "quantize/weights.h"

namespace kiln::test {
namespace {

std::mt19937& Generator() {
  static std::mt19937 generator;
  static std::string seeded_for;
  if (const std::string test = Catch::getResultCapture().getCurrentTestName(); test != seeded_for) {
    generator.seed();
    seeded_for = test;
  }
  return generator;
}

}  // namespace

void Must(const Status& status) {
  if (!status.ok()) FAIL(Message(status));
}

void ExpectError(const Status& status, const std::vector<std::string>& parts) {
  REQUIRE_FALSE(status.ok());
  for (const std::string& part : parts) CHECK_THAT(Message(status), Catch::Contains(part));
}

std::vector<float> ToVector(const Tensor& tensor) {
  const Tensor real = CastTo(Dequantize(tensor), DType::kFloat32);
  return {real.values<float>().begin(), real.values<float>().end()};
}

Tensor Random(const TensorType& type, float scale) {
  const bool pixels = type.dtype == DType::kUInt8;
  std::uniform_real_distribution<float> distribution(pixels ? 0 : -scale, pixels ? 256 : scale);
  std::mt19937& generator = Generator();
  Tensor tensor(TensorType{.shape = type.shape});
  std::ranges::generate(tensor.mutable_values<float>(), [&] { return distribution(generator); });
  return CastTo(tensor, type.dtype).ViewAs(type);
}

int64_t RandomInt(int64_t low, int64_t high) { return std::uniform_int_distribution(low, high)(Generator()); }

std::vector<Tensor> RandomInputs(const Graph& graph) {
  std::vector<Tensor> inputs;
  for (const TensorInfo& input : InputInfo(graph)) inputs.push_back(Random(input.type));
  return inputs;
}

void ExpectClose(const Tensor& actual, const Tensor& expected, double tolerance) {
  REQUIRE(actual.shape() == expected.shape());
  REQUIRE(actual.dtype() == expected.dtype());
  const std::vector<float> got = ToVector(actual);
  const std::vector<float> want = ToVector(expected);
  double magnitude = 0;
  double error = 0;
  for (size_t i = 0; i < want.size(); ++i) {
    if (std::isfinite(want[i])) magnitude = std::max<double>(magnitude, std::abs(want[i]));
    if (got[i] == want[i] || (std::isnan(got[i]) && std::isnan(want[i]))) continue;
    error = std::isnan(got[i] - want[i]) ? INFINITY : std::max<double>(error, std::abs(got[i] - want[i]));
  }
  REQUIRE(error <= tolerance * magnitude);
}

void ExpectClose(Tensors actual, Tensors expected, double tolerance) {
  REQUIRE(actual.size() == expected.size());
  for (size_t output = 0; output < actual.size(); ++output) {
    CAPTURE(output);
    ExpectClose(actual[output], expected[output], tolerance);
  }
}

Value* TestGraph::In(Shape shape, Layout layout) {
  return Must(graph.AddInput(Formatted("x%d", graph.inputs().size()), {.shape = std::move(shape)}, layout));
}

Value* TestGraph::Add(Op op, const std::vector<Value*>& inputs, std::string name) {
  return Must(graph.Add(std::move(op), inputs, std::move(name)));
}

Value* TestGraph::Conv(Value* input, int64_t outputs, Conv2D conv, std::string name) {
  const Shape shape = {outputs, input->shape()[1] / conv.groups, conv.window.y.size, conv.window.x.size};
  Value* weights = RandomConst(shape, std::sqrt(3.0F / static_cast<float>(shape[1] * shape[2] * shape[3])));
  return Add(conv, {input, weights, RandomConst({outputs}, 0.3F)}, std::move(name));
}

Value* TestGraph::Rounded(Value* value, float scale, int32_t zero_point, DType dtype) {
  Must(graph.SetEncoding(value, dtype, Quantization::PerTensor(scale, zero_point)));
  return value;
}

Value* TestGraph::QuantizedConv(Value* input, int64_t outputs, Conv2D conv, float scale) {
  Value* result = Conv(input, outputs, conv);
  Node& node = result->producer();
  const LayerWeights real{*node.input(1)->constant(), *node.input(2)->constant()};
  graph.SetInput({&node, 1}, Const(Must(QuantizeWeights(real, nullptr, {})).weights));
  return Rounded(result, scale, static_cast<int32_t>(RandomInt(-50, 50)));
}

void TestGraph::Out(Value* value, Layout layout) {
  Must(graph.AddOutput(Formatted("y%d", graph.outputs().size()), value, layout));
}

std::string OpsOf(const Graph& graph) {
  std::vector<std::string> ops;
  for (const Node* node : graph.order()) {
    if (NeedsDevice(*node)) ops.emplace_back(node->op().name());
  }
  return Join(ops, " ");
}

std::string StepsOf(const NetInfo& info) {
  std::vector<std::string> steps(info.steps.size());
  std::ranges::transform(info.steps, steps.begin(), [](const StepInfo& step) { return step.device + ":" + step.op; });
  return Join(steps, " ");
}

ByteView Seed(ByteView file) {
  if (const char* folder = std::getenv("KILN_FUZZ_SEEDS"); folder != nullptr && file.size() < 30'000) {
    Must(WriteFile(Formatted("%s/%x", folder, std::hash<std::string_view>()(AsText(file))), file));
  }
  return file;
}

std::vector<Tensor> RunFile(ByteView file, Tensors inputs, const LoadOptions& options) {
  return Must(Must(Must(Program::Load(Seed(file), options)).CreateSession()).Run(inputs));
}

CompileHooks CalibrateOn(std::vector<std::vector<Tensor>> samples) {
  CompileHooks hooks{.sample_count = samples.size()};
  hooks.sample = [all = std::move(samples)](size_t index) { return all[index]; };
  return hooks;
}

CompileOptions Options(const std::vector<std::pair<std::string, std::string>>& settings) {
  CompileOptions options;
  for (const auto& [key, value] : settings) Must(options.Set(key, value));
  return options;
}

std::optional<std::string> TestData() {
  const char* path = std::getenv("KILN_TEST_DATA");
  if (path != nullptr && *path != '\0') return path;
  std::cout << "SKIPPED: KILN_TEST_DATA is not set\n";
  return std::nullopt;
}

std::string Demo(const std::string& name) { return KILN_DEMO_DIR "/" + name; }

bool MakeLink(const std::string& target, const std::string& link) {
  namespace fs = std::filesystem;
  std::error_code error;
  if (fs::is_directory(NativePath(link).parent_path() / NativePath(target))) {
    fs::create_directory_symlink(NativePath(target), NativePath(link), error);
  } else {
    fs::create_symlink(NativePath(target), NativePath(link), error);
  }
#ifndef _WIN32
  REQUIRE_FALSE(error);
#endif
  return fs::is_symlink(NativePath(link), error);
}

TempDir::TempDir() {
  do {
    path_ = std::filesystem::temp_directory_path() / NativePath(Formatted("kiln 测试ñ-%x", std::random_device()()));
  } while (!std::filesystem::create_directory(path_));
}

TempDir::~TempDir() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TempDir::Write(const std::string& name, ByteView bytes) const {
  std::filesystem::create_directories(Native(name).parent_path());
  Must(WriteFile(*this / name, Seed(bytes)));
  return *this / name;
}

std::string TempDir::WriteWithHole(const std::string& name, ByteView head, int64_t offset, ByteView tail) const {
  const os::File file = os::Open(Native(name), os::Access::kWrite);
  REQUIRE(std::fwrite(head.data(), 1, head.size(), file.get()) == head.size());
  REQUIRE(os::Seek(file.get(), offset));
  REQUIRE(std::fwrite(tail.data(), 1, tail.size(), file.get()) == tail.size());
  return *this / name;
}

std::vector<std::string> TempDir::List() const {
  std::vector<std::string> names;
  for (const auto& entry : std::filesystem::directory_iterator(path_)) names.push_back(Utf8(entry.path().filename()));
  std::ranges::sort(names);
  return names;
}

}  // namespace kiln::test
