#include "targets/k210/kpu_conv.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kiln::k210 {
namespace {

constexpr int64_t kMaxLoads = 64;
constexpr int64_t kLoadBytes = 30720;
constexpr int64_t kHalfBufferBytes = 36864;
constexpr int32_t kWeightZeroPoint = 128;

// The activation's slope. With an odd multiplier above 512, a rounding tie can happen only where the output saturates,
// so the vendor's three host models, which break ties differently, agree.
constexpr int64_t kSlopeMultiplier = 1025;
constexpr int64_t kSlopeShift = 20;
constexpr double kUnitsPerLevel = static_cast<double>(1 << kSlopeShift) / kSlopeMultiplier;

constexpr double kMaxNormMultiplier = (1 << 21) - 1;  // As in the vendor's tables, which leave two bits unused.
constexpr double kMaxNormAddend = INT32_MAX;
constexpr double kMaxNormResult = static_cast<double>(int64_t{1} << 34);  // Half the 36-bit range, for rounding.

Conv2D AsConv2D(const KpuConv& conv, const Shape& weights) {
  const WindowAxis axis{conv.kernel, conv.subsample ? 2 : 1, 1, conv.kernel / 2, conv.kernel / 2};
  return {Window::Square(axis), conv.depthwise && !weights.empty() ? weights[0] : 1, conv.clamp};
}

// Flat, then one ramp from level `low` at v = 0 to level `high`, then flat. Neighbours agree at each breakpoint, so it
// does not matter whether the hardware compares with > or >=.
ActivationTable Ramp(int64_t low, int64_t high) {
  ActivationTable table;
  table[0] = {.start = -(int64_t{1} << 35), .bias = low};
  table[1] = {0, kSlopeMultiplier, kSlopeShift, low};
  const int64_t end = std::max<int64_t>(std::llround(static_cast<double>(high - low) * kUnitsPerLevel), 1);
  for (int64_t i = 2; i < std::ssize(table); ++i) table[i] = {.start = end + i - 2, .bias = high};
  return table;
}

// v = gain * sum + offset, for sums of magnitude up to `largest_sum`.
StatusOr<BatchNormEntry> FitBatchNorm(double gain, double offset, double largest_sum) {
  const double swing = gain * largest_sum;
  constexpr double kRampEnd = 256 * kUnitsPerLevel;
  if (swing == 0 || offset + swing < 0 || offset - swing > kRampEnd) {  // The output is constant.
    return BatchNormEntry{.addend = std::llround(std::clamp(offset, -1.0, kRampEnd))};
  }
  if (!(gain <= kMaxNormMultiplier && std::abs(offset) < kMaxNormAddend && swing + std::abs(offset) < kMaxNormResult)) {
    return Unsupported(
        "its calibrated output range is too narrow for the KPU's arithmetic; calibrate on typical samples");
  }
  int shift = 15;
  while (std::ldexp(gain, shift) > kMaxNormMultiplier) --shift;
  // The shift rounds down, which loses half a unit on average.
  return BatchNormEntry{std::llround(std::ldexp(gain, shift)), shift, std::llround(offset + 0.5)};
}

}  // namespace

uint8_t Encoding::Level(double real) const {
  return static_cast<uint8_t>(std::fmin(std::fmax(std::round(real / scale) + zero_point, 0), 255));
}

StatusOr<TensorType> KpuConv::InferType(Types inputs) const {
  return AsConv2D(*this, inputs[1].shape).InferType(inputs);
}

void KpuConv::Evaluate(Tensors inputs, Tensor& result) const {
  AsConv2D(*this, inputs[1].shape()).Evaluate(inputs, result);
}

std::optional<KpuConfig> KpuConv::Configure(const MapShape& input, int64_t output_channels) const {
  // None of the vendor's models has a 1x1 that is depthwise or whose channels are not a multiple of 8. A 3x3 with one
  // live tap is ordinary, and takes no longer.
  const bool ordinary_1x1 = kernel == 1 && !depthwise && input.channels % 8 == 0;
  KpuConfig config{.input = input,
                   .output_channels = output_channels,
                   .kernel = ordinary_1x1 ? 1 : 3,
                   .depthwise = depthwise,
                   .pool = subsample ? PoolType::kTopLeft2 : PoolType::kNone,
                   .channels_per_load = output_channels};
  if (depthwise) return config;

  // In the weight buffer a 1x1 filter takes 9 bytes for every 8.
  const int64_t filter = config.filter_size();
  const int64_t buffered = ordinary_1x1 ? filter / 8 * 9 : filter;
  const int64_t most = std::min({output_channels, kLoadBytes / filter, (kHalfBufferBytes - 1) / buffered});
  // Where the vendor's models load in several parts, each is a multiple of 256 bytes.
  const int64_t aligned = most - most % (256 / std::gcd<int64_t>(filter, 256));
  const bool can_align = most < output_channels && aligned * kMaxLoads >= output_channels;
  config.channels_per_load = can_align ? aligned : most;
  return config.loads() <= kMaxLoads ? std::optional(config) : std::nullopt;
}

StatusOr<KpuLayer> BuildKpuLayer(NodeRef<KpuConv> conv) {
  const Tensor& weights = *conv.weights()->constant();
  const std::optional<Quantization>& weight_scales = weights.type().quantization;
  const std::optional<KpuConfig> shapes = conv->Configure(ToMapShape(conv.input()->shape()), weights.shape()[0]);
  if (!shapes || !weight_scales || weights.dtype() != DType::kInt8) return InternalError("it is not a legal KPU layer");
  const Encoding in = Encoding::Of(conv.input());
  const Encoding out = Encoding::Of(conv.result());
  const int64_t low = out.Level(conv->clamp.min);
  KpuLayer layer{.config = *shapes, .activation = Ramp(low, out.Level(conv->clamp.max))};

  // These make the hardware's sum exactly Σ(x - zero point)(w - zero point). The vendor writes them shifted by 15 too.
  KpuConfig& config = layer.config;
  const int64_t taps = config.kernel * config.kernel;
  config.pad_value = in.zero_point;
  config.shift_x = 15;
  config.arg_x = -(int64_t{kWeightZeroPoint} << config.shift_x);
  config.shift_w = in.zero_point == 0 ? 0 : 15;
  config.arg_w = -(int64_t{in.zero_point} << config.shift_w);
  config.arg_add = taps * in.zero_point * kWeightZeroPoint;

  const std::span<const int8_t> stored = weights.values<int8_t>();
  const bool widened = config.kernel != conv->kernel;
  layer.weights.assign(config.output_channels * config.filter_size(), kWeightZeroPoint);
  for (size_t i = 0; i < stored.size(); ++i) layer.weights[widened ? i * taps + taps / 2 : i] += stored[i];

  const Tensor bias = Dequantize(*conv.bias()->constant());
  const int64_t per_filter = weights.size() / config.output_channels;
  for (int64_t o = 0; o < config.output_channels; ++o) {
    double magnitude = 0;
    for (const int8_t weight : stored.subspan(o * per_filter, per_filter)) magnitude += std::abs(weight);
    const double levels_per_sum = in.scale * weight_scales->scales[weight_scales->per_axis() ? o : 0] / out.scale;
    const double bias_level = bias.values<float>()[o] / out.scale + static_cast<double>(out.zero_point - low);
    KILN_ASSIGN_OR_RETURN(layer.batch_norm.emplace_back(),
                          FitBatchNorm(levels_per_sum * kUnitsPerLevel, bias_level * kUnitsPerLevel, 255 * magnitude));
  }
  return layer;
}

}  // namespace kiln::k210
