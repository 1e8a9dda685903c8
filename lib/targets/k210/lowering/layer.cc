#include "targets/k210/lowering/layer.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace kiln::k210::lowering {
namespace {

constexpr int64_t kMaxLoads = 64;
// The vendor loads at most 30 KiB of weights at a time, and a load must take less than half of the weight buffer. Both
// limits double for 16-bit weights, so here they count weights.
constexpr int64_t kLoadBytes = 30720;
constexpr int64_t kHalfBufferBytes = 36864;

constexpr int kMaxNormShift = 15;
constexpr double kMaxNormMultiplier = (1 << 21) - 1;  // As in the vendor's tables, which leave two bits unused.
constexpr double kMaxNormAddend = INT32_MAX;
constexpr double kMaxNormResult = static_cast<double>(int64_t{1} << 34);  // Half the 36-bit range, for rounding.

int64_t MostChannelsPerLoad(const KpuConfig& config) {
  const int64_t filter = config.filter_size();
  // In the buffer, a 1x1 filter takes 9 places for every 8 weights.
  const int64_t buffered = config.kernel == 1 ? 9 * CeilDiv(filter, 8) : filter;
  return std::min(kLoadBytes / filter, (kHalfBufferBytes - 1) / buffered);
}

// Stores the weights unsigned, with one zero point. The correction registers then make the accumulator exactly Σ weight
// * (byte - pad value).
Status SetWeights(const LayerPlan& plan, KpuLayer& layer) {
  KpuConfig& config = layer.config;
  const int64_t side = config.kernel;
  std::vector<int32_t> weights(config.output_channels * config.filter_size());
  for (int64_t o = 0; o < config.output_channels; ++o) {
    for (const Tap& tap : plan.filters[o].taps) {
      const int64_t row = (config.depthwise ? 0 : tap.channel) * side + tap.offset[0] + side / 2;
      weights[o * config.filter_size() + row * side + tap.offset[1] + side / 2] += tap.weight;
    }
  }
  const auto [least, most] = std::ranges::minmax(weights);
  const int64_t largest = (int64_t{1} << (8 * config.weight_bytes)) - 1;
  const int64_t zero = std::min(std::max<int64_t>(largest / 2 + 1, -least), largest - most);
  if (zero + least < 0 || zero > largest) return InternalError("weights from %d to %d do not fit", least, most);
  for (const int32_t weight : weights) layer.weights.push_back(static_cast<uint16_t>(weight + zero));

  // The vendor writes zero points shifted as far as their 24 bits allow.
  config.shift_x = zero == 0 ? 0 : 23 - 8 * config.weight_bytes;
  config.arg_x = -(zero << config.shift_x);
  config.shift_w = config.pad_value == 0 ? 0 : 15;
  config.arg_w = -(config.pad_value << config.shift_w);
  config.arg_add = side * side * config.pad_value * zero;
  return OkStatus();
}

// A filter's requantisation, which the hardware calls batch norm, measured from the curve's first piece. A filter whose
// whole range lies on a flat end of the curve becomes a constant.
struct Affine {
  double gain, bias, swing;

  Affine(const Filter& filter, const Curve& curve)
      : gain(filter.gain), bias(filter.bias - curve.pieces.front().start), swing(filter.Swing()) {
    if (swing > 0 && bias + swing >= 0 && bias - swing <= curve.span()) return;
    gain = swing = 0;
    bias = std::clamp(bias, -curve.span(), 2 * curve.span());
  }

  double FinestResolution() const {
    return std::min(
        {kMaxNormMultiplier / gain, kMaxNormAddend / std::abs(bias), kMaxNormResult / (swing + std::abs(bias))});
  }

  BatchNormEntry Entry(double units) const {
    int shift = kMaxNormShift;
    while (shift > 0 && std::ldexp(gain * units, shift) > kMaxNormMultiplier) --shift;
    // The shift rounds down, which loses half a unit on average.
    return {std::llround(std::ldexp(gain * units, shift)), shift,
            static_cast<int64_t>(std::floor(bias * units + 0.999))};
  }
};

// The fixed-point scale of the table's input. It starts as the curve's own, is doubled while the multipliers have too
// few bits (16-bit weights have small gains), and is halved until the multipliers, addends and results fit.
StatusOr<double> ChooseResolution(const Curve& curve, std::span<const Affine> filters) {
  double finest = curve.FinestResolution();
  double largest_gain = 0;
  for (const Affine& filter : filters) {
    finest = std::min(finest, filter.FinestResolution());
    largest_gain = std::max(largest_gain, filter.gain);
  }
  double units = curve.resolution;
  while (largest_gain > 0 && largest_gain * units < 2 && 2 * units * curve.span() < kMaxNormAddend) units *= 2;
  while (units >= finest && units > curve.resolution / 128) units /= 2;
  if (units < finest) return units;
  return Unsupported(
      "its calibrated output range is too narrow for the KPU's arithmetic; calibrate on typical samples");
}

}  // namespace

double Filter::Swing() const {
  int64_t magnitude = 0;
  for (const Tap& tap : taps) magnitude += std::abs(tap.weight);
  return gain * 255 * static_cast<double>(magnitude);
}

int64_t ChannelsPerLoad(const KpuConfig& config) {
  const int64_t most = MostChannelsPerLoad(config);
  if (config.depthwise || most >= config.output_channels) return config.output_channels;
  // Where the vendor's models load in several parts, each is a multiple of 256 bytes.
  const int64_t aligned = most - most % (256 / std::gcd<int64_t>(config.filter_size() * config.weight_bytes, 256));
  return aligned * kMaxLoads >= config.output_channels ? aligned : most;
}

int64_t MostOutputChannels(const KpuConfig& config) {
  return config.depthwise ? kMaxChannels : std::min(kMaxChannels, kMaxLoads * MostChannelsPerLoad(config));
}

StatusOr<KpuLayer> BuildLayer(const LayerPlan& plan) {
  KpuLayer layer{plan.config};
  KILN_RETURN_IF_ERROR(SetWeights(plan, layer));
  std::vector<Affine> filters;
  for (const Filter& filter : plan.filters) filters.emplace_back(filter, *plan.curve);
  KILN_ASSIGN_OR_RETURN(const double units, ChooseResolution(*plan.curve, filters));
  for (const Affine& filter : filters) layer.batch_norm.push_back(filter.Entry(units));
  layer.activation = plan.curve->Tabulate(units);
  return layer;
}

}  // namespace kiln::k210::lowering
