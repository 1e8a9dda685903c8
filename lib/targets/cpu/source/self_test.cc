#include "targets/cpu/source/self_test.h"

#include <cmath>
#include <random>
#include <set>

#include "kiln/runtime/kiln_file.h"
#include "kiln/runtime/program.h"
#include "source/literals.h"
#include "targets/cpu/source/footprint.h"

namespace kiln::cpu {
namespace {

// The length is a prime, so that the rows of a feature map differ.
constexpr int64_t kPatternLength = 251, kMostCompared = 256;

// Noise of a random amplitude for real values, and zeros for indices and flags.
Tensor PatternFor(const TensorInfo& input, std::mt19937& random) {
  if (input.default_value) return *input.default_value;
  Tensor pattern({input.type.dtype, {std::min(input.type.element_count(), kPatternLength)}});
  if (!input.type.quantization && !IsFloat(input.type.dtype) && input.type.dtype != DType::kUInt8) return pattern;
  const int64_t reach = 127 >> random() % 4;
  const double centre =
      input.type.quantization && input.type.has_one_scale() ? input.type.quantization->zero_point() : 0;
  Tensor real({DType::kFloat64, pattern.shape()});
  for (double& x : real.mutable_values<double>()) {
    const auto noise = static_cast<double>(static_cast<int64_t>(random() % (2 * reach + 1)) - reach);
    x = IsFloat(input.type.dtype) ? noise / 128 : centre + 2 * noise;
  }
  return CastTo(real, input.type.dtype);
}

Tensor Repeated(const Tensor& pattern, const TensorType& type) {
  Tensor whole(type);
  for (size_t i = 0; i < whole.bytes().size(); ++i)
    whole.mutable_bytes()[i] = pattern.bytes()[i % pattern.bytes().size()];
  return whole;
}

// The test takes the input whose outputs have the most of these, since a saturated output would hide most faults.
size_t DistinctValues(Tensors outputs) {
  std::set<double> values;
  for (const Tensor& output : outputs) {
    const Tensor numbers = CastTo(output, DType::kFloat64);
    for (const double x : numbers.values<double>().first(std::min(output.size(), kMostCompared))) {
      if (!std::isnan(x)) values.insert(x);
    }
  }
  return values.size();
}

// Floats round differently with and without fused multiply-adds, and that can move a quantised value too.
std::string Comparison(const Port& port, const Tensor& output, bool is_exact) {
  const int64_t stride = std::max<int64_t>(output.size() / kMostCompared, 1),
                count = std::min(output.size(), kMostCompared);
  const Tensor sample = ReadStrided(output.ViewAs({output.dtype(), output.shape()}), {count}, {stride});
  std::string type(port.element()), tolerance = !is_exact && output.type().quantization ? "2" : "0";
  if (output.dtype() == DType::kFloat32 && is_exact) {
    type = "uint32_t", tolerance = "0U";
  } else if (IsFloat(output.dtype())) {
    float largest = 0;
    for (const Tensor real = CastTo(sample, DType::kFloat32); const float x : real.values<float>())
      largest = std::isfinite(x) ? std::max(largest, std::abs(x)) : largest;
    tolerance = FloatLiteral(largest / 100);
  }
  return Formatted("  is_right = is_right && kiln_model::IsAsExpected<%s>(%s, %d, %s, %d, %s);\n", type,
                   AddressOf(port.buffer), stride, StringLiteral(AsText(sample.bytes())), count, tolerance);
}

}  // namespace

StatusOr<SelfTest> SelfTest::Of(const Plan& plan) {
  constexpr int kTries = 16;
  KILN_ASSIGN_OR_RETURN(const Program program, Program::Load(WriteKilnFile(plan), {.instruction_set = "portable"}));
  KILN_ASSIGN_OR_RETURN(Session session, program.CreateSession());
  std::mt19937 random;  // NOLINT(bugprone-random-generator-seed): a model always gets the same test.
  StatusOr<SelfTest> best = Unsupported(
      "--self-test needs a random input that the network accepts, and every one tried failed; leave it out");
  for (int i = 0; i < kTries; ++i) {
    SelfTest test;
    std::vector<Tensor> inputs;
    for (const TensorInfo& input : plan.info.inputs)
      inputs.push_back(Repeated(test.patterns.emplace_back(PatternFor(input, random)), input.type));
    session.ResetState();
    StatusOr<std::vector<Tensor>> outputs = session.Run(inputs);
    if (!outputs.ok() || (best.ok() && DistinctValues(*outputs) <= DistinctValues(best->outputs))) continue;
    test.outputs = *std::move(outputs);
    best = std::move(test);
    if (DistinctValues(best->outputs) >= kMostCompared / 4) break;
  }
  return best;
}

std::string SelfTest::EntryPoint(const Plan& plan, const Interface& interface) const {
  const std::string reset = plan.state.empty() ? "" : "  kiln_model::ResetState(m);\n";
  std::string text = interface.Named(
      "\nint $net_self_test(void* arena) {\n  if (const int error = kiln_model::Check(arena)) return error;\n"
      "  const kiln_model::Memory m = kiln_model::MemoryOf(arena);\n" +
      reset);
  for (size_t i = 0; i < patterns.size(); ++i) {
    const Buffer& buffer = interface.inputs[i].buffer;
    text += Formatted("  kiln_model::FillWithPattern(%s, %d, %s, %d);\n", AddressOf(buffer), buffer.bytes,
                      StringLiteral(AsText(patterns[i].bytes())), patterns[i].bytes().size());
  }
  text += "  bool is_right = kiln_model::RunSteps(m);\n";
  for (size_t i = 0; i < outputs.size(); ++i) text += Comparison(interface.outputs[i], outputs[i], IsIntegerOnly(plan));
  return text + reset + interface.Named("  return is_right ? $NET_OK : $NET_SELF_TEST_FAILED;\n}\n");
}

}  // namespace kiln::cpu
