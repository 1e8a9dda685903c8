#include "targets/cpu/quantized_conv.h"

#include <algorithm>
#include <cmath>

#include "kernels/packing.h"

namespace kiln::cpu {
namespace {

using kernels::kPanelWidth;

// Weights [O, inputs, taps...] as the quantised panels of params.h. Places without a weight hold the zero point.
Tensor PackPanels(const Node& node, const kernels::QuantizedConvParams& params, bool depthwise, int64_t panel_depth) {
  const Tensor& weights = *node.input(1)->constant();
  const Tensor bias = Dequantize(*node.input(2)->constant());
  const std::vector<float> scales = weights.type().quantization.value_or(Quantization{}).scales;
  const int64_t inputs = weights.shape()[1];
  const int64_t taps = weights.size() / weights.shape()[0] / inputs;
  const int64_t group_outputs = params.conv.group_outputs;
  const int64_t panels = CeilDiv(group_outputs, kPanelWidth);
  const int64_t panel_bytes = kernels::kPanelHeaderBytes + panel_depth * kPanelWidth;
  const int32_t flip = FlipOf(weights.dtype());

  Tensor packed(TensorType{DType::kUInt8, {params.conv.groups * panels, panel_bytes}});
  for (int64_t panel = 0; panel < packed.shape()[0]; ++panel) {
    const std::span<uint8_t> bytes = packed.mutable_bytes().subspan(panel * panel_bytes, panel_bytes);
    std::ranges::fill(bytes.subspan(kernels::kPanelHeaderBytes), params.weight_zero_point);
  }
  const uint8_t* weight = weights.bytes().data();
  for (int64_t filter = 0; filter < weights.shape()[0]; ++filter) {
    const int64_t lane = filter % group_outputs % kPanelWidth;
    uint8_t* panel =
        &packed.mutable_bytes()[(filter / group_outputs * panels + filter % group_outputs / kPanelWidth) * panel_bytes];
    auto* header = reinterpret_cast<float*>(panel);
    header[lane] =
        static_cast<float>(double{params.input.scale} * scales[filter % scales.size()] / params.output.scale);
    header[kPanelWidth + lane] = bias.values<float>()[filter] / params.output.scale;
    for (int64_t input = 0; input < inputs; ++input) {
      for (int64_t tap = 0; tap < taps; ++tap) {
        const int64_t k = tap * inputs + input;
        const int64_t place = depthwise ? k * kPanelWidth + lane : (k / 2 * kPanelWidth + lane) * 2 + k % 2;
        panel[kernels::kPanelHeaderBytes + place] = *weight++ ^ flip;
      }
    }
  }
  return packed;
}

}  // namespace

bool HasQuantizedConvForm(const Node& node) {
  const TensorType& weights = node.input(1)->type();
  if (node.inputs().size() != 3 || !HasConstantWeights(node) || !MayBeBytes(node.input()->type()) ||
      !MayBeBytes(node.result()->type()) || weights.element_count() / weights.shape[0] > kernels::kMaxQuantizedDepth) {
    return false;
  }
  if (!weights.quantization) return true;
  const auto [least, most] = std::ranges::minmax(weights.quantization->zero_points);
  return SizeOf(weights.dtype) == 1 && least == most &&
         (!weights.quantization->per_axis() || weights.quantization->axis == 0);
}

StatusOr<Layer> QuantizedConvLayer(const Node& node, const kernels::ConvParams& params, bool depthwise) {
  const TensorType& weights = node.input(1)->type();
  kernels::QuantizedConvParams quantized{params, ToByteEncoding(node.input()->type()),
                                         ToByteEncoding(node.result()->type()), ToByteEncoding(weights).zero_point};
  quantized.conv.clamp = {params.clamp.min / quantized.output.scale, params.clamp.max / quantized.output.scale};
  const int64_t depth = RoundUp(weights.element_count() / weights.shape[0], depthwise ? 1 : 2);
  return Layer{.kernel = depthwise ? "quantized_depthwise" : "quantized_conv",
               .arguments = ToBytes(quantized),
               .inputs = {node.input(), PackPanels(node, quantized, depthwise, depth)},
               .scratch_bytes = depthwise ? 0 : kernels::kGatheredPixels * depth * SizeOf(DType::kInt16)};
}

}  // namespace kiln::cpu
