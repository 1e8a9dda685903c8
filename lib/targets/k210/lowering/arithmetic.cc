#include "targets/k210/lowering/arithmetic.h"

#include <cmath>

#include "targets/k210/lowering/lines.h"
#include "targets/k210/lowering/matchers.h"
#include "targets/k210/lowering/placement.h"

namespace kiln::k210::lowering {
namespace {

// a * (channel `first`) + b * (channel `second`). A filter has one gain, so b / a is approximated by a ratio of two
// 8-bit weights, typically to one part in 10000.
Filter WeightedSum(int64_t first, double a, int64_t second, double b, int64_t largest_weight = 127) {
  if (std::abs(a) < std::abs(b)) return WeightedSum(second, b, first, a, largest_weight);
  const double ratio = std::abs(b / a);
  const auto error = [&](int64_t weight) {
    const auto large = static_cast<double>(weight);
    return std::abs(std::round(ratio * large) / large - ratio);
  };
  int64_t best = 1;
  for (int64_t weight = 2; weight <= largest_weight; ++weight) {
    if (error(weight) < error(best) - 1e-12) best = weight;
  }
  const double gain =
      (std::abs(a) + std::abs(b)) / static_cast<double>(best + std::llround(ratio * static_cast<double>(best)));
  return {{Tap::At(first, 0, 0, a < 0 ? -best : best),
           Tap::At(second, 0, 0, std::llround(b / std::abs(a) * static_cast<double>(best)))},
          gain};
}

constexpr int64_t kMiddleLevel = 128;

// For the quarter-square product: (a + b)² / 256 and (a - b)² / 256, where a and b are the operands' bytes less 128.
// The activation table should have no falling slope, so each square takes two planes, one for each sign of its
// argument.
Stencil QuarterSquares() {
  const auto square = [](std::vector<float> values) {
    for (float& x : values) x = x > 0 ? x * x / 256 : 0;
    return values;
  };
  static const auto kSquare = std::make_shared<const Curve>(Curve::Fit(square, {1, 0}, {-256, 256}));
  Stencil stencil{.curve = kSquare, .zero = kMiddleLevel};
  for (const auto& [a, b] : {std::pair{1, 1}, {-1, -1}, {1, -1}, {-1, 1}})
    stencil.filters.push_back({{Tap::At(0, 0, 0, a), Tap::At(1, 0, 0, b)}});
  return stencil;
}

// The quarter-square product, ab = ((a + b)² - (a - b)²) / 4. The operands and their squares take six times the memory
// of one map, so large maps go a few channels at a time.
StatusOr<Map> Multiply(Sequence& sequence, Maps maps, const Stencil& total) {
  constexpr int64_t kPartBytes = 128 << 10;
  const int64_t channels = maps[0].channels();
  const int64_t size = RoundUp(CeilDiv(channels, CeilDiv(maps[0].canvas.Shape(channels).ram_bytes(), kPartBytes)), 4);
  std::vector<Map> parts;
  for (int64_t first = 0; first < channels; first += size) {
    const int64_t count = std::min(size, channels - first);
    KILN_ASSIGN_OR_RETURN(const Map both, Concatenate(sequence, std::array{maps[0].Channels(first, count),
                                                                           maps[1].Channels(first, count)}));
    KILN_ASSIGN_OR_RETURN(const Map squares, Mix(sequence, both, 2, QuarterSquares()));
    KILN_ASSIGN_OR_RETURN(Map all, Stack(sequence, std::array{both, squares}));
    KILN_ASSIGN_OR_RETURN(parts.emplace_back(), Mix(sequence, std::move(all), 6, total));
  }
  return Concatenate(sequence, parts);
}

}  // namespace

// The operands keep their own encodings: the scales go into the weights, and the zero points into the bias.
Operation OfSum(NodeRef<Binary> sum) {
  const Epilogue epilogue(sum, sum->clamp);
  const Encoding a = Encoding::Of(sum.input(0));
  const Encoding b = Encoding::Of(sum.input(1));
  Filter filter =
      sum->kind == Binary::Kind::kSub ? WeightedSum(0, a.scale, 1, -b.scale) : WeightedSum(0, a.scale, 1, b.scale, 255);
  for (const Tap& tap : filter.taps) filter.bias -= filter.gain * tap.weight * (tap.channel == 0 ? a : b).zero_point;
  return {{sum.input(0), sum.input(1)},
          epilogue.result(),
          Windows({}, sum.result()),
          [mix = epilogue.After({filter}, 0)](Sequence& sequence, Maps maps, const Sweeps&) -> StatusOr<Map> {
            KILN_ASSIGN_OR_RETURN(Map both, Stack(sequence, maps));
            return Mix(sequence, std::move(both), 2, mix);
          }};
}

Operation OfProduct(NodeRef<Binary> product) {
  const Epilogue epilogue(product, product->clamp);
  Value* map = product.input(0);
  Value* other = product.input(1);
  if (map->shape() != product.result()->shape()) std::swap(map, other);
  // With a' = a - 128, p = 128 - a's zero point, and b' and q likewise, the product is a'b' + q a' + p b' + pq. The
  // taps read a, b and the four planes of QuarterSquares.
  const Encoding a = Encoding::Of(map);
  const Encoding b = Encoding::Of(other);
  const int64_t p = kMiddleLevel - a.zero_point;
  const int64_t q = kMiddleLevel - b.zero_point;
  Filter total{.gain = a.scale * b.scale};
  total.bias = total.gain * static_cast<double>(p * q - kMiddleLevel * (p + q));
  for (const int64_t weight : std::initializer_list<int64_t>{q, p, kProductsPerSquare, kProductsPerSquare,
                                                             -kProductsPerSquare, -kProductsPerSquare}) {
    total.taps.push_back(Tap::At(std::ssize(total.taps), 0, 0, weight));
  }
  Operation operation{{map},
                      epilogue.result(),
                      Windows({}, product.result()),
                      [mix = epilogue.After({total}, 0)](Sequence& sequence, Maps maps, const Sweeps&) {
                        return Multiply(sequence, maps, mix);
                      }};
  (other->shape() == map->shape() ? operation.operands.emplace_back() : operation.gate) = other;
  return operation;
}

// A layer's channels share one activation table, so per-channel slopes take two layers: relu(x) - slope * relu(-x).
Operation OfPRelu(NodeRef<Binary> prelu, std::span<const float> slopes) {
  const Epilogue epilogue(prelu, prelu->clamp);
  const Encoding in = Encoding::Of(prelu.input());
  Stencil halves{.curve = std::make_shared<const Curve>(Curve::Ramp({1, 0})), .zero = in.zero_point};
  std::vector<Filter> filters;
  for (int64_t c = 0; c < std::ssize(slopes); ++c) {
    for (const int64_t sign : {1, -1}) halves.filters.push_back({{Tap::At(c, 0, 0, sign)}});
    filters.push_back(WeightedSum(2 * c, in.scale, 2 * c + 1, -slopes[c] * in.scale));
  }
  return {{prelu.input()},
          epilogue.result(),
          Windows({}, prelu.result()),
          [halves, mix = epilogue.After(std::move(filters), 0)](Sequence& sequence, Maps maps,
                                                                const Sweeps& sweeps) -> StatusOr<Map> {
            KILN_ASSIGN_OR_RETURN(Map both, Convolve(sequence, maps[0], halves, sweeps));
            return Convolve(sequence, std::move(both), mix, sweeps);
          }};
}

}  // namespace kiln::k210::lowering
