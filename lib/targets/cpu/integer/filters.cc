#include "targets/cpu/integer/filters.h"

#include <cmath>
#include <numeric>

#include "targets/cpu/integer/multipliers.h"

namespace kiln::cpu {
namespace {

using kernels::SumRange;
using Filter = Filters::Filter;

constexpr int64_t kNarrowSum = int64_t{1} << 29;

// The bias in units of `scale`. An int32 bias with this very scale keeps its value, which a float might not hold.
double BiasSteps(const Tensor& bias, const Tensor& real, int64_t filter, double scale) {
  const std::optional<Quantization>& stored = bias.type().quantization;
  const size_t index = stored ? filter % stored->scales.size() : 0;
  if (stored && bias.dtype() == DType::kInt32 && stored->zero_points[index] == 0 &&
      std::abs(stored->scales[index] / scale - 1) < 1e-6) {
    return bias.values<int32_t>()[filter];
  }
  return std::isnan(real.values<float>()[filter]) ? 0 : std::round(real.values<float>()[filter] / scale);
}

// Constants with a zeroed Requantizer table of `columns`, followed by `weight_bytes`.
struct PackedLayer {
  static StatusOr<PackedLayer> Of(int64_t columns, int64_t weight_bytes) {
    const TensorType type{DType::kUInt8, {kernels::Requantizer::Bytes(columns) + weight_bytes}};
    KILN_RETURN_IF_ERROR(Validate(type));
    return PackedLayer{Tensor(type), columns};
  }

  /// `missing` is the zero-point correction, which the kernel's products leave out. Adding it to the bias may wrap.
  void SetColumn(int64_t column, const Filter& filter, int64_t missing) {
    tensor.mutable_values<int32_t>()[column] = Narrow(filter.bias + missing);
    tensor.mutable_values<int32_t>()[columns + column] = filter.multiplier.value;
    tensor.mutable_values<int8_t>()[8 * columns + column] = static_cast<int8_t>(filter.multiplier.shift);
  }
  template <class T>
  std::span<T> weights() {
    return tensor.mutable_values<T>().subspan(kernels::Requantizer::Bytes(columns) / sizeof(T));
  }

  Tensor tensor;
  int64_t columns;
};

int64_t SumOf(const Filter& filter) {
  return std::accumulate(filter.weights.begin(), filter.weights.end(), int64_t{0});
}

}  // namespace

Filters::Filters(const Tensor& weights, const Tensor& bias, const TensorType& input, double result_scale)
    : input_zero(ZeroOf(input)) {
  const Quantization encoding = weights.type().quantization.value_or(Quantization::PerTensor(1, 0));
  const bool is_signed = weights.dtype() == DType::kInt8;
  weight_zero = encoding.zero_point() + (is_signed ? 0 : INT8_MIN);
  const auto [count, inputs, taps] = SplitAtAxis(weights.shape(), 1);
  const Tensor real_bias = Dequantize(bias);
  for (int64_t o = 0; o < count; ++o) {
    const double sum_scale = ScaleOf(input) * encoding.scales[o % encoding.scales.size()];
    // With tiny weights, a float bias may overflow an int32 at their scale. The weights then get a coarser scale.
    const double steps = std::clamp(BiasSteps(bias, real_bias, o, sum_scale), -1e300, 1e300);
    const bool fits =
        bias.dtype() == DType::kInt32 ? steps >= INT32_MIN && steps <= INT32_MAX : std::abs(steps) <= kNarrowSum;
    const double coarser = fits ? 1 : std::abs(steps) / (kNarrowSum / 2.0);
    Filter& filter =
        list.emplace_back(Filter{std::vector<int16_t>(inputs * taps), Narrow(std::llround(steps / coarser)),
                                 ToMultiplier(sum_scale / result_scale * coarser)});
    for (int64_t i = 0; i < inputs * taps; ++i) {
      const uint8_t byte = weights.bytes()[o * inputs * taps + i];
      const int weight = (is_signed ? static_cast<int8_t>(byte) : byte) - encoding.zero_point();
      filter.weights[i % taps * inputs + i / taps] =
          static_cast<int16_t>(fits ? weight : std::lround(weight / coarser));
    }
  }
}

SumRange Filters::AnalyzeSums(kernels::StoredRange range) {
  bool is_narrow = true;
  for (Filter& filter : list) {
    int64_t least = filter.bias, most = filter.bias;
    for (const int weight : filter.weights) {
      const auto [low, high] = std::minmax({weight * -input_zero, weight * (UINT8_MAX - input_zero)});
      least += low, most += high;
    }
    const auto result = [&](int64_t sum) { return range.Store(kernels::Rescale(Narrow(sum), filter.multiplier)); };
    if (filter.multiplier.value == 0 || (least >= INT32_MIN && most <= INT32_MAX && result(least) == result(most))) {
      constexpr kernels::Multiplier kQuarter = {1 << 30, -1};
      filter = {std::vector<int16_t>(filter.weights.size()), 4 * (result(least) - range.zero), kQuarter};
    } else if (least <= -kNarrowSum || most >= kNarrowSum || !kernels::Within(-29, -1, filter.multiplier.shift)) {
      is_narrow = false;
    }
  }
  if (!is_narrow) return SumRange::kWide;
  return range.zero == 0 && range.min == 0 && range.max == UINT8_MAX ? SumRange::kRectified : SumRange::kNarrow;
}

// With u an input and w a weight as int8, the kernel gives sum((u - offset) w) - weight_zero sum(u).
StatusOr<Tensor> Filters::PackTiles(const kernels::Tile& tile, int64_t groups) const {
  const int64_t outputs = std::ssize(list) / groups, group_columns = RoundUp(outputs, tile.channels);
  const int64_t depth = std::ssize(list[0].weights), padded_depth = tile.PaddedDepth(depth);
  KILN_ASSIGN_OR_RETURN(PackedLayer packed,
                        PackedLayer::Of(groups * group_columns, groups * group_columns * padded_depth));
  for (int64_t o = 0; o < std::ssize(list); ++o) {
    const int64_t column = o / outputs * group_columns + o % outputs, lane = column % tile.channels;
    packed.SetColumn(column, list[o],
                     (tile.input_offset - input_zero) * SumOf(list[o]) + tile.input_offset * depth * weight_zero);
    const std::span<int8_t> bytes =
        packed.weights<int8_t>().subspan((column - lane) * padded_depth + lane * tile.steps);
    for (int64_t i = 0; i < depth; ++i)
      bytes[i / tile.steps * tile.steps * tile.channels + i % tile.steps] =
          static_cast<int8_t>(list[o].weights[i] + weight_zero);
  }
  return packed.tensor;
}

StatusOr<Tensor> Filters::PackDepthwise() const {
  constexpr int64_t kLanes = kernels::kPatchChannels;
  const int64_t columns = RoundUp(std::ssize(list), kLanes), taps = std::ssize(list[0].weights);
  KILN_ASSIGN_OR_RETURN(PackedLayer packed, PackedLayer::Of(columns, 2 * columns * taps));
  for (int64_t o = 0; o < std::ssize(list); ++o) {
    packed.SetColumn(o, list[o], -input_zero * SumOf(list[o]));
    for (int64_t tap = 0; tap < taps; ++tap)
      packed.weights<int16_t>()[(o / kLanes * taps + tap) * kLanes + o % kLanes] = list[o].weights[tap];
  }
  return packed.tensor;
}

}  // namespace kiln::cpu
