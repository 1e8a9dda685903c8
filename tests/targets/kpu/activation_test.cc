// Activation tables, against the functions that they stand for and the three ways in which the vendor evaluates them.
#include "targets/k210/lowering/curve.h"
#include "targets/kpu/kpu_support.h"

namespace kiln::test {
namespace {

using k210::lowering::Curve;

// The vendor's first host model rounds ties up and compares with >=. Its later ones round to even and compare with >.
int64_t Lookup(const k210::ActivationTable& table, int64_t v, bool ties_up, bool inclusive) {
  size_t index = table.size() - 1;
  while (index > 0 && v + (inclusive ? 1 : 0) <= table[index].start) --index;
  const k210::ActivationSegment& segment = table[index];
  const double exact =
      std::ldexp(static_cast<double>((v - segment.start) * segment.multiplier), -static_cast<int>(segment.shift));
  return std::clamp<int64_t>(
      static_cast<int64_t>(ties_up ? std::floor(exact + 0.5) : std::nearbyint(exact)) + segment.bias, 0, 255);
}

struct Activation {
  std::string name;
  std::function<double(double)> function;
  Range results;
  double largest_error;  // In levels. Rounding alone gives 0.5.
};

double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

}  // namespace

TEST_CASE("kpu: fitted tables follow their functions, whichever way ties are rounded") {
  const auto silu = [](double x) { return x * Sigmoid(x); };
  const Activation activation = GENERATE_REF(values<Activation>({
      {"leaky ReLU", [](double x) { return x < 0 ? 0.1 * x : x; }, {-1, 9}, 0.6},
      {"very leaky ReLU", [](double x) { return x < 0 ? 0.01 * x : x; }, {-0.1, 9}, 0.6},
      {"sigmoid", Sigmoid, {0, 1}, 1.6},
      {"tanh", [](double x) { return std::tanh(x); }, {-1, 1}, 1.6},
      {"SiLU", silu, {-0.28, 8}, 1.6},
      {"SiLU of a wide range", silu, {-0.28, 60}, 1},
      {"hard-swish", [](double x) { return x * std::clamp(x / 6 + 0.5, 0.0, 1.0); }, {-0.375, 12}, 1.6},
  }));
  INFO(activation.name);
  const double scale = (activation.results.max - activation.results.min) / 255;
  const k210::Encoding encoding{scale, static_cast<int32_t>(std::lround(-activation.results.min / scale))};
  const auto apply = [&](std::vector<float> values) {
    for (float& value : values) value = static_cast<float>(activation.function(value));
    return values;
  };
  const Curve curve = Curve::Fit(apply, encoding, {-30000, 50000});
  const k210::ActivationTable table = curve.Tabulate(curve.resolution);

  double largest_error = 0;
  int64_t ties = 0;
  int64_t boundaries = 0;
  const int64_t end = table.back().start;
  for (int64_t v = -1000; v < end + 1000; ++v) {
    const int64_t level = Lookup(table, v, false, false);
    ties += level != Lookup(table, v, true, false) ? 1 : 0;
    // Only where a dip steps down can the comparison matter.
    boundaries += level < Lookup(table, v, false, true) ? 1 : 0;
    const double exact =
        activation.function(curve.pieces[0].start + static_cast<double>(v) / curve.resolution) / scale +
        encoding.zero_point;
    largest_error = std::max(largest_error, std::abs(static_cast<double>(level) - std::clamp(exact, 0.0, 255.0)));
  }
  CHECK(ties == 0);
  CHECK(boundaries == 0);
  CHECK(largest_error < activation.largest_error);
  for (size_t i = 1; i < table.size(); ++i) {
    CHECK(table[i - 1].start < table[i].start);
    CHECK((table[i].multiplier == 0 ||
           (table[i].multiplier % 2 == 1 && table[i].multiplier >= 513 && table[i].shift <= 31)));
  }
}

TEST_CASE("kpu: a clamp's table does not depend on how ties and breakpoints are treated") {
  const Curve curve = Curve::Ramp({0.01, 30}, {0.25, 1});
  const k210::ActivationTable table = curve.Tabulate(curve.resolution);
  int64_t disagreements = 0;
  for (int64_t v = -10; v < table.back().start + 10; ++v)
    disagreements += Lookup(table, v, false, false) != Lookup(table, v, true, true) ? 1 : 0;
  CHECK(disagreements == 0);
  CHECK(Lookup(table, -10, false, false) == 55);
  CHECK(Lookup(table, 1 << 30, false, false) == 130);
}

TEST_CASE("kpu: an activation is part of the layer before it, or one layer by itself") {
  using enum Unary::Kind;
  const int kind = GENERATE(range(0, 7));
  const bool alone = GENERATE(false, true);
  TestGraph g;
  Value* x = g.Add(Conv2D{}, {g.In({1, 8, 12, 12}), g.RandomConst({8, 8, 1, 1}, 2), g.RandomConst({8})});
  if (alone) g.Out(x);
  if (kind < 6) {
    x = g.Add(Unary{std::array{kSigmoid, kTanh, kSilu, kHardSwish, kGelu, kSoftplus}[kind]}, {x});
  } else {
    x = g.Add(Binary{Binary::Kind::kPRelu}, {x, g.Const(Floats({1, 1, 1, 1}, {0.1F}))});
  }
  g.Out(g.Conv(x, 8, Same(1)));
  const KpuRun run(g.graph);
  CHECK(run.layers.size() == (alone ? 3 : 2));
  CHECK(run.Against(run.quantized).rms < kStep);
  CHECK(run.Against(g.graph).rms < 2 * kStep);
}

TEST_CASE("kpu: a quantised model's x * sigmoid(x) is one table") {
  TestGraph g;
  Value* x = g.QuantizedConv(g.Rounded(g.Add(Convert{}, {g.In({1, 3, 12, 12})}), 1.0F / 128), 8, Same(3), 1.0F / 32);
  Value* gate = g.Rounded(g.Add(Unary{Unary::Kind::kSigmoid}, {x}), 1.0F / 256, -128);
  g.Out(g.Rounded(g.Add(Binary{Binary::Kind::kMul}, {x, gate}), 1.0F / 64, -100));
  const KpuRun run(g.graph);
  CHECK(run.layers.size() == 2);
  const std::vector<float> expected = ToVector(Must(Evaluate(g.graph, run.inputs))[0]);
  ExpectClose(run.simulated[0], Tensor::Of(run.simulated[0].shape(), expected), 4.0 / 64);
}

TEST_CASE("kpu: channels that are small after SiLU get tables of their own") {
  const bool has_depthwise = GENERATE(false, true);
  constexpr int64_t kChannels = 32;
  TestGraph g;
  // Every other channel is 16 times smaller, and counts 16 times more in the last layer.
  Tensor first = Random({.shape = {kChannels, 3, 3, 3}}, 4);
  Tensor last = Random({.shape = {8, kChannels, 1, 1}});
  for (int64_t i = 0; i < first.size(); ++i) first.mutable_values<float>()[i] /= i / 27 % 2 == 0 ? 16 : 1;
  for (int64_t i = 0; i < last.size(); ++i) last.mutable_values<float>()[i] *= i % 2 == 0 ? 16 : 1;
  const auto silu = [&](Value* value) { return g.Add(Unary{Unary::Kind::kSilu}, {value}); };
  const auto zeros = [&](int64_t count) { return g.Const(Tensor(TensorType{.shape = {count}})); };
  Value* x = silu(g.Add(Same(3), {g.In({1, 3, 40, 20}), g.Const(first), zeros(kChannels)}));
  if (has_depthwise) x = silu(g.Add(Same(3, 1, kChannels), {x, g.RandomConst({kChannels, 1, 3, 3}), zeros(kChannels)}));
  g.Out(g.Add(Same(1), {x, g.Const(last), zeros(8)}));

  const KpuRun grouped(g.graph);
  const KpuRun plain(g.graph, Options({{"skip-method", "equalization"}}), grouped.inputs);
  CHECK(grouped.stays_on_kpu);
  CHECK(grouped.Against(g.graph).rms < plain.Against(g.graph).rms / 2);
  CHECK(grouped.artifact.bytes.size() < plain.artifact.bytes.size() + 30000);
}

TEST_CASE("kpu: a rescale stays fused when a constant before its layer is quantised") {
  TestGraph g;
  Value* x = g.Add(Unary{Unary::Kind::kGelu}, {g.Conv(g.In({1, 8, 12, 12}), 8, Same(3))});
  x = g.Sum(x, g.RandomConst({1, 8, 1, 12}));
  x = g.Add(Same(3, 1, 8), {x, g.RandomConst({8, 1, 3, 3}, 0.3F), g.RandomConst({8})});
  g.Out(g.Conv(g.Add(Unary{Unary::Kind::kTanh}, {x}), 8, Same(1)));
  const KpuRun run(g.graph);
  CHECK(run.Against(g.graph).rms < 2 * kStep);
}

}  // namespace kiln::test
