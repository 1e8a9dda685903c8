#include <cmath>

#include "kernels/packing.h"
#include "runtime/cpu/binding.h"

namespace kiln::cpu {
namespace {

using kernels::ConvParams;
using kernels::kPanelWidth;

bool FitsInt32(const kernels::WindowAxis& axis) {
  const double reach = 1.0 * axis.output * axis.stride + 1.0 * axis.size * axis.dilation + axis.pad_before + axis.input;
  return std::min({axis.output, axis.size, axis.stride, axis.dilation}) >= 1 &&
         std::min(axis.input, axis.pad_before) >= 0 && reach <= INT32_MAX;
}

// The sizes are of one pixel, in bytes.
bool FitsWindow(const kernels::WindowParams& window, const Buffer& input, double input_pixel, const Buffer& output,
                double output_pixel) {
  return FitsInt32(window.y) && FitsInt32(window.x) && window.batch >= 1 && std::min(input_pixel, output_pixel) >= 1 &&
         Holds(input, window.batch, window.y.input, window.x.input, input_pixel) &&
         Holds(output, window.batch, window.y.output, window.x.output, output_pixel);
}

bool FitsConv(const ConvParams& p, bool depthwise, const Buffer& input, const Buffer& output, double element) {
  return p.groups >= 1 && (!depthwise || (p.groups == 1 && p.group_inputs == p.group_outputs)) &&
         FitsWindow(p.window, input, element * p.groups * p.group_inputs, output, element * p.groups * p.group_outputs);
}

double Depth(const ConvParams& p, bool depthwise) {
  return 1.0 * p.window.y.size * p.window.x.size * (depthwise ? 1 : p.group_inputs);
}

bool HoldsPanels(const Buffer& buffer, const ConvParams& p, double panel_bytes) {
  return Holds(buffer, p.groups, CeilDiv(p.group_outputs, kPanelWidth), panel_bytes);
}

double FloatPanelBytes(const ConvParams& p, bool depthwise) { return (Depth(p, depthwise) + 1) * kPanelWidth * kFloat; }

// Inputs: the map, packed weights and optionally a residual.
template <bool kDepthwise>
Prepared Conv(const Step& step, const KernelSet& set) {
  const auto p = Arguments<ConvParams>(step, 2, 1);
  const bool has_residual = step.inputs.size() == 3;
  if (!p || !FitsConv(*p, kDepthwise, step.inputs[0], step.outputs[0], kFloat) ||
      !HoldsPanels(step.inputs[1], *p, FloatPanelBytes(*p, kDepthwise)) ||
      (has_residual && step.inputs[2].bytes != step.outputs[0].bytes)) {
    return std::nullopt;
  }
  return Infallible(
      [params = *p, has_residual, kernel = kDepthwise ? set.depthwise : set.conv](const StepBuffers& buffers) {
        kernel(params, In(buffers, 0), In(buffers, 1), has_residual ? In(buffers, 2) : nullptr, Out(buffers));
      });
}

// Inputs: the map, weights and optionally a bias. The scratch takes the packed weights.
Prepared UnpackedConv(const Step& step, const KernelSet& set) {
  const auto p = Arguments<kernels::UnpackedConvParams>(step, 2, 1);
  if (!p || p->repeats < 1 ||
      std::min({p->output_stride, p->input_stride, p->tap_stride, p->input_step, p->weights_step}) < 0) {
    return std::nullopt;
  }
  const ConvParams& conv = p->conv;
  const int64_t input_end = step.inputs[0].bytes / kFloat - int64_t{p->repeats - 1} * p->input_step;
  const Buffer one_input{.bytes = std::max<int64_t>(input_end, -1) * kFloat};
  const Buffer one_output{.bytes = step.outputs[0].bytes / p->repeats};
  const double outputs = 1.0 * conv.groups * conv.group_outputs;
  const double last_weight = (p->repeats - 1.0) * p->weights_step + (outputs - 1) * p->output_stride +
                             (conv.group_inputs - 1.0) * p->input_stride + (Depth(conv, true) - 1) * p->tap_stride;
  const bool has_bias = step.inputs.size() == 3;
  if (!FitsConv(conv, false, one_input, one_output, kFloat) || !Holds(step.inputs[1], last_weight + 1, kFloat) ||
      !HoldsPanels(step.scratch, conv, FloatPanelBytes(conv, false)) ||
      (has_bias && !Holds(step.inputs[2], outputs, kFloat))) {
    return std::nullopt;
  }
  return Infallible(
      [params = *p, has_bias, output_step = one_output.bytes / kFloat, kernel = set.conv](const StepBuffers& buffers) {
        auto* packed = reinterpret_cast<float*>(buffers.scratch);
        for (int64_t i = 0; i < params.repeats; ++i) {
          if (i == 0 || params.weights_step != 0) {
            PackWeights(params, params.conv.group_inputs, In(buffers, 1) + i * params.weights_step,
                        has_bias ? In(buffers, 2) : nullptr, packed);
          }
          kernel(params.conv, In(buffers, 0) + i * params.input_step, packed, nullptr, Out(buffers) + i * output_step);
        }
      });
}

template <bool kDepthwise>
Prepared QuantizedConv(const Step& step, const KernelSet& set) {
  const auto p = Arguments<kernels::QuantizedConvParams>(step, 2);
  if (!p || !IsSound(p->input) || !IsSound(p->output) || !IsSound(kernels::ByteEncoding{1, p->weight_zero_point, 0}) ||
      !FitsConv(p->conv, kDepthwise, step.inputs[0], step.outputs[0], 1)) {
    return std::nullopt;
  }
  const double depth = kDepthwise ? Depth(p->conv, true) : 2 * std::ceil(Depth(p->conv, false) / 2);
  if (depth > kernels::kMaxQuantizedDepth ||
      !HoldsPanels(step.inputs[1], p->conv, kernels::kPanelHeaderBytes + depth * kPanelWidth)) {
    return std::nullopt;
  }
  if (kDepthwise) return Bind(set.quantized_depthwise, *p);
  if (!Holds(step.scratch, kernels::kGatheredPixels, depth, 2)) return std::nullopt;
  return Infallible([params = *p, kernel = set.quantized_conv](const StepBuffers& buffers) {
    kernel(params, buffers.inputs[0], buffers.inputs[1], buffers.outputs[0],
           reinterpret_cast<int16_t*>(buffers.scratch));
  });
}

bool FitsPool(const kernels::PoolParams& p, const Step& step, double element) {
  return FitsWindow(p.window, step.inputs[0], element * p.channels, step.outputs[0], element * p.channels);
}

Prepared Pool(const Step& step, const KernelSet& set) {
  const auto p = Arguments<kernels::PoolParams>(step, 1);
  return p && FitsPool(*p, step, kFloat) ? Bind(set.pool, *p) : std::nullopt;
}

Prepared QuantizedPool(const Step& step, const KernelSet& set) {
  const auto p = Arguments<kernels::Quantized<kernels::PoolParams, 1>>(step, 1);
  return p && IsSound(*p) && FitsPool(p->params, step, 1) ? Bind(set.quantized_pool, *p) : std::nullopt;
}

}  // namespace

KernelTable WindowKernels() {
  return {
      {"conv", Conv<false>},
      {"depthwise", Conv<true>},
      {"pool", Pool},
      {"quantized_conv", QuantizedConv<false>},
      {"quantized_depthwise", QuantizedConv<true>},
      {"quantized_pool", QuantizedPool},
      {"unpacked_conv", UnpackedConv},
  };
}

}  // namespace kiln::cpu
