#include "targets/cpu/conv_method.h"

#include <cmath>

#include "kernels/packing.h"

namespace kiln::cpu {
namespace {

using kernels::ConvMethod;
using kernels::kPanelWidth;

// In multiply-adds of kPanelWidth floats, which take about a cycle each.
double Cost(ConvMethod method, const Shape& result, int64_t inputs) {
  const double panels = CeilDiv(result[3], kPanelWidth / 2) / 2.0;
  const int64_t tile = kernels::RowGranule({.method = method});
  const int64_t tiles = CeilDiv(result[1], tile) * CeilDiv(result[2], tile);
  const int64_t positions = tile == 1 ? 9 : (tile + 2) * (tile + 2);
  // A panel's row of weights arrives from the last cache in about the time of four multiply-adds.
  const double products = 1.0 * positions * inputs * panels * (RoundUp(tiles, 4) + 4);
  if (method == ConvMethod::kDirect) return products;
  const int64_t vectors = CeilDiv(inputs, kPanelWidth) + CeilDiv(result[3], kPanelWidth);
  return products + 6.0 * positions * tiles * vectors;
}

}  // namespace

ConvMethod ChooseMethod(const ConvNhwc& conv, const TensorType& weights) {
  const auto& [y, x] = conv.layer.window;
  if (conv.layer.IsDepthwise(weights.shape)) return ConvMethod::kDepthwise;
  const auto is_plain = [](const WindowAxis& axis) { return axis.size == 3 && axis.stride == 1 && axis.dilation == 1; };
  if (weights.quantization || conv.layer.groups != 1 || !is_plain(y) || !is_plain(x)) return ConvMethod::kDirect;
  return std::ranges::min(
      {ConvMethod::kDirect, ConvMethod::kWinograd2, ConvMethod::kWinograd4}, {},
      [&](ConvMethod method) { return Cost(method, conv.ResultShape(weights.shape), weights.shape[1]); });
}

bool SuitsWinograd(const Tensor& weights) {
  const std::span<const float> values = weights.values<float>();
  return weights.type().byte_size() < kMaxTensorBytes / 8 &&  // So that the transformed ones fit a tensor too.
         std::ranges::all_of(
             values, [](float weight) { return std::isfinite(weight); }) &&
         std::ranges::any_of(values, [](float weight) { return weight != std::trunc(weight); });
}

void AvoidWinograd(Schedule& schedule) {
  for (auto& [layer, results, info] : schedule.layers) {
    if (info.device != kCpu.name || layer.kernel != "conv") continue;
    auto params = ByteReader(layer.arguments).Read<kernels::ConvParams>();
    if (!IsWinograd(params)) continue;
    params.method = ConvMethod::kDirect;
    params.winograd_tiles = 0;
    layer.arguments = ToBytes(params);
    layer.scratch_bytes = ScratchBytes(params);
  }
}

}  // namespace kiln::cpu
