#include "quantize/weights.h"

#include <cmath>
#include <numeric>

#include "kiln/base/similarity.h"
#include "support.h"

namespace kiln::test {
namespace {

LayerWeights Nearest(const Tensor& weights, const WeightFormat& format = {}) {
  return Must(QuantizeWeights({weights, Floats({weights.shape()[0]}, {})}, nullptr, format));
}

// Neighbouring pixels and channels are alike, as in a real map, and all lie well above zero.
Tensor SmoothMap(const Shape& shape) {
  std::vector<float> values = ToVector(Random({.shape = shape}, 0.2F));
  const float level = 5 + ToVector(Random({.shape = {1}}))[0];
  for (float& value : values) value += level;
  return Floats(shape, values);
}

}  // namespace

TEST_CASE("weights get a symmetric scale for each filter") {
  const Tensor weights = Nearest(Floats({3, 2}, {254, -100, 0.25, -127, 0, 0})).weights;
  CHECK(weights.type().quantization == Quantization{{2, 1, 1}, {0, 0, 0}});
  CHECK(ToVector(weights) == std::vector<float>{254, -100, 0, -127, 0, 0});
  CHECK(ToVector(Nearest(Floats({1, 2}, {32767, -100.2}), {.bits = 16}).weights) == std::vector<float>{32767, -100});
  ExpectError(QuantizeWeights({Floats({1, 1}, {NAN}), Floats({1}, {})}, nullptr, {}), {"NaN"});
}

TEST_CASE("weights are coarse enough that no input can overflow the accumulator") {
  const Tensor ones = Floats({1, 9216}, std::vector<float>(9216, 1));
  const Tensor weights = Nearest(ones, {.bits = 16, .accumulator_bits = 36}).weights;
  const std::span<const int16_t> levels = weights.values<int16_t>();
  CHECK(255 * std::accumulate(levels.begin(), levels.end(), int64_t{0}) < int64_t{1} << 35);
  ExpectClose(Dequantize(weights), ones, 1e-4);

  const Tensor full = Tensor::Of<int16_t>({9216}, std::vector<int16_t>(9216, 32767));
  CHECK_FALSE(FitsAccumulator(full.ViewAs({DType::kInt16, {1, 9216}, Quantization::PerTensor(1, 0)}), 36));
}

TEST_CASE("bias correction and compensated rounding each lower a layer's error on other samples") {
  const int64_t groups = GENERATE(1, 2, 8);
  const Shape shape = {1, 8, 6, 6};
  TestGraph g;
  Node& conv = g.Conv(g.In(shape), 16, Conv2D{Window::Square({3}), groups})->producer();
  std::vector<float> pruned = ToVector(*conv.input(1)->constant());
  for (size_t i = 0; i < pruned.size(); i += 7) pruned[i] = 0;
  const LayerWeights real{Floats(conv.input(1)->shape(), pruned), *conv.input(2)->constant()};
  InputMoments moments(conv, 100);
  for (size_t i = 0; i < 100; ++i) moments.Add(SmoothMap(shape), i);

  std::vector<Tensor> others(50);
  std::ranges::generate(others, [&] { return SmoothMap(shape); });
  const auto noise = [&](const WeightFormat& format) {
    const LayerWeights rounded = Must(QuantizeWeights(real, &moments, format));
    for (size_t i = 0; i < pruned.size(); i += 7) REQUIRE(rounded.weights.values<int8_t>()[i] == 0);
    Similarity total;
    for (const Tensor& input : others) {
      const auto run = [&](const LayerWeights& layer) {
        return ToVector(
            Must(conv.op().Evaluate(std::vector{input, layer.weights, layer.bias}, conv.result_types()))[0]);
      };
      total += Similarity::Of(run(rounded), run(real));
    }
    return total.noise;
  };
  const double corrected = noise({.compensate_rounding = false});
  CHECK(corrected < noise({.compensate_rounding = false, .correct_bias = false}) / 10);
  CHECK(noise({}) < corrected / 2);
}

}  // namespace kiln::test
