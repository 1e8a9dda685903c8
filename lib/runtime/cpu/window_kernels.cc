#include "kernels/packing.h"
#include "runtime/cpu/binding.h"

namespace kiln::cpu {
namespace {

using kernels::ConvMethod;
using kernels::ConvParams;
using kernels::kPanelWidth;
using kernels::WindowAxis;

using cpu::IsSound;

bool IsSound(const WindowAxis& axis) {
  const double reach = 1.0 * axis.output * axis.stride + 1.0 * axis.size * axis.dilation + axis.pad_before + axis.input;
  return std::min({axis.output, axis.size, axis.stride, axis.dilation}) >= 1 &&
         std::min(axis.input, axis.pad_before) >= 0 && reach <= INT32_MAX - kernels::kBatchPixels;
}

bool IsSound(const kernels::WindowParams& window) {
  return IsSound(window.y) && IsSound(window.x) && window.batch >= 1;
}

bool HoldsOutputs(const Buffer& buffer, const kernels::WindowParams& window, int channels, int element) {
  return Holds(buffer, window.batch, window.y.output, window.x.output, channels, element);
}

int ElementSize(const ConvParams& p) { return p.quantized != 0 ? 1 : kFloat; }

bool SuitsItsMethod(const ConvParams& p) {
  const auto is_plain = [](const WindowAxis& axis) { return axis.size == 3 && axis.stride == 1 && axis.dilation == 1; };
  if (p.method == ConvMethod::kDirect) return p.quantized == 0 || p.input.channel == 1;
  if (p.groups != 1 || p.input.channel != 1) return false;
  if (p.method == ConvMethod::kDepthwise) {
    return p.group_inputs == p.group_outputs &&
           (p.quantized == 0 || p.bytes.weight_terms == 1 || p.bytes.weight_terms == 2);
  }
  return IsWinograd(p) && p.quantized == 0 && is_plain(p.window.y) && is_plain(p.window.x) && p.winograd_tiles >= 1 &&
         p.winograd_tiles <= kernels::kWinogradTiles;
}

bool HoldsInputs(double elements, const ConvParams& p) {
  const auto& [first, image, row, pixel, channel] = p.input;
  const kernels::WindowParams& window = p.window;
  if (std::min({first, image, row, pixel, channel}) < 0 || elements > kMaxTensorBytes) return false;
  if (window.y.input == 0 || window.x.input == 0) return true;
  return first + (window.batch - 1.0) * image + (window.y.input - 1.0) * row + (window.x.input - 1.0) * pixel +
             (1.0 * p.groups * p.group_inputs - 1) * channel <
         elements;
}

double Elements(const Buffer& buffer, int element) { return std::floor(static_cast<double>(buffer.bytes) / element); }

void ConvolvePart(kernels::ConvKernel kernel, const ConvParams& p, const kernels::ConvOperands& buffers, Part part) {
  // Rows keep a thread near what it wrote in the last step. Channels are for maps too short to share evenly.
  const int granule = RowGranule(p);
  const int64_t height = RoundUp(p.window.y.output, granule);
  const auto waste = [&](int64_t items) { return 1.0 * RoundUp(items, part.count) / items; };
  const bool by_rows =
      part.count == 1 ||
      waste(p.window.batch * height / granule) <= 1.15 * waste(CeilDiv(p.group_outputs, kPanelWidth)) ||
      (IsWinograd(p) && height / granule >= part.count);
  const Interval channels = by_rows ? Interval{0, p.group_outputs} : part.Of(p.group_outputs, kPanelWidth);
  if (channels.size() == 0) return;
  ForEachImage((by_rows ? part : Part{0, 1, nullptr}).Of(p.window.batch * height, granule), Narrow(height),
               [&](std::ptrdiff_t image, Interval rows) {
                 rows.end = std::min(rows.end, p.window.y.output);
                 kernel(p, OperandsAt(p, buffers, image, rows.begin), {rows, channels});
               });
}

// Inputs: the earlier parts of a concat if there are any, which lie where the output does; the map; the constants; and
// the residual if there is one.
Prepared Conv(const Step& step, const KernelSet& set) {
  const auto p = Arguments<ConvParams>(step, 2, 2);
  if (!p || !IsSound(*p)) return std::nullopt;
  const size_t map = p->first_output > 0 ? 1 : 0;
  const int residual_channels = p->epilogue.residual_channels;
  if (step.inputs.size() != map + 2 + (residual_channels > 0) || (map == 1 && step.inputs[0] != step.outputs[0]) ||
      !HoldsInputs(Elements(step.inputs[map], ElementSize(*p)), *p) ||
      !Holds(step.inputs[map + 1], ConstantBytes(*p)) ||
      !HoldsOutputs(step.outputs[0], p->window, p->output_channels, ElementSize(*p)) ||
      (residual_channels > 0 && !HoldsOutputs(step.inputs.back(), p->window, residual_channels, ElementSize(*p))) ||
      step.scratch.bytes != ScratchBytes(*p)) {
    return std::nullopt;
  }
  return Infallible([params = *p, map, kernel = set.For(*p), cycles = Cycles(*p)](const StepBuffers& buffers) {
    InParts(buffers, cycles, [&](Part part) {
      ConvolvePart(
          kernel, params,
          {buffers.inputs[map], buffers.inputs[map + 1], buffers.inputs.back(), buffers.outputs[0], part.scratch},
          part);
    });
  });
}

// Inputs: the map, weights and optionally a bias. The scratch takes the packed constants.
Prepared UnpackedConv(const Step& step, const KernelSet& set) {
  const auto p = Arguments<kernels::UnpackedConvParams>(step, 2, 1);
  if (!p || p->repeats < 1 || !IsSound(p->conv) ||
      std::min({p->output_stride, p->input_stride, p->tap_stride, p->input_step, p->weights_step}) < 0) {
    return std::nullopt;
  }
  const ConvParams& conv = p->conv;
  const double outputs = 1.0 * conv.groups * conv.group_outputs;
  const double taps = 1.0 * conv.window.y.size * conv.window.x.size;
  const double last_weight = (p->repeats - 1.0) * p->weights_step + (outputs - 1) * p->output_stride +
                             (conv.group_inputs - 1.0) * p->input_stride + (taps - 1) * p->tap_stride;
  const bool has_bias = step.inputs.size() == 3;
  if (conv.method != ConvMethod::kDirect || conv.quantized != 0 || conv.epilogue.residual_channels != 0 ||
      conv.output_channels != outputs || conv.input.first != 0 ||
      !HoldsInputs(Elements(step.inputs[0], kFloat) - (p->repeats - 1.0) * p->input_step, conv) ||
      !Holds(step.outputs[0], p->repeats, conv.window.batch, conv.window.y.output, conv.window.x.output, outputs,
             kFloat) ||
      !Holds(step.inputs[1], last_weight + 1, kFloat) || !Holds(step.scratch, ConstantBytes(conv)) ||
      (has_bias && !Holds(step.inputs[2], outputs, kFloat))) {
    return std::nullopt;
  }
  // Each thread packs for itself the weights that its rows need.
  return Infallible([params = *p, has_bias, kernel = set.For(conv)](const StepBuffers& buffers) {
    const kernels::WindowParams& window = params.conv.window;
    InParts(buffers, Cycles(params.conv) * params.repeats, [&](Part part) {
      ConvolveUnpacked(kernel, params, In(buffers), In(buffers, 1), has_bias ? In(buffers, 2) : nullptr, Out(buffers),
                       reinterpret_cast<float*>(part.scratch),
                       part.Of(int64_t{params.repeats} * window.batch * window.y.output));
    });
  });
}

template <class Params, class T>
Prepared BindPool(const Step& step, const Params& params, const kernels::PoolParams& pool,
                  void (*kernel)(const Params&, const T*, T*, Interval)) {
  const kernels::WindowParams& window = pool.window;
  if (!IsSound(window) || pool.channels < 1 || !HoldsOutputs(step.outputs[0], window, pool.channels, sizeof(T)) ||
      !Holds(step.inputs[0], window.batch, window.y.input, window.x.input, pool.channels, int{sizeof(T)})) {
    return std::nullopt;
  }
  const int64_t rows = int64_t{window.batch} * window.y.output;
  return Infallible([=, cycles = rows > 1 ? Cycles(pool) : 0](const StepBuffers& buffers) {
    InParts(buffers, cycles,
            [&](Part part) { PoolImages(kernel, params, In<T>(buffers), Out<T>(buffers), part.Of(rows)); });
  });
}

Prepared Pool(const Step& step, const KernelSet& set) {
  const auto p = Arguments<kernels::PoolParams>(step, 1);
  return p ? BindPool(step, *p, *p, set.pool) : std::nullopt;
}

Prepared QuantizedPool(const Step& step, const KernelSet& set) {
  const auto p = Arguments<kernels::Quantized<kernels::PoolParams, 1>>(step, 1);
  return p && IsSound(*p) ? BindPool(step, *p, p->params, set.quantized_pool) : std::nullopt;
}

}  // namespace

bool IsSound(const ConvParams& p) {
  const double depth =
      1.0 * p.window.y.size * p.window.x.size * (p.method == ConvMethod::kDepthwise ? 1 : p.group_inputs);
  const double outputs = 1.0 * p.groups * p.group_outputs;
  const kernels::Requantization& q = p.bytes;
  const auto [least_zero, most_zero] = std::minmax<int64_t>(
      {q.input_zero, int64_t{q.weight_zero} - INT8_MIN, q.result_zero, q.residual_zero, q.output_zero});
  return IsSound(p.window) && std::min({p.groups, p.group_inputs, p.group_outputs}) >= 1 && SuitsItsMethod(p) &&
         depth * outputs <= kMaxTensorBytes && (p.quantized == 0 || depth <= kernels::kMaxQuantizedDepth) &&
         least_zero >= 0 && most_zero <= UINT8_MAX && std::min(p.first_output, p.epilogue.residual_channels) >= 0 &&
         p.first_output + outputs <= p.output_channels;
}

KernelTable WindowKernels() {
  return {
      {"bands", Bands},
      {"conv", Conv},
      {"pool", Pool},
      {"quantized_pool", QuantizedPool},
      {"unpacked_conv", UnpackedConv},
  };
}

}  // namespace kiln::cpu
