#include "kernels/packing.h"
#include "runtime/cpu/binding.h"

namespace kiln::cpu {
namespace {

using kernels::ConvMethod;
using kernels::ConvParams;
using kernels::kPanelWidth;
using kernels::WindowAxis;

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
  return IsWinograd(p) && p.quantized == 0 && is_plain(p.window.y) && is_plain(p.window.x);
}

// After this, the sizes in packing.h cannot overflow.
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

double Cycles(const ConvParams& p) {
  const double per_step = p.method == ConvMethod::kWinograd4 ? 0.1 : IsWinograd(p) || p.quantized != 0 ? 0.3 : 1;
  const double pixels = 1.0 * p.window.batch * p.window.y.output * p.window.x.output;
  return (pixels + 2) * static_cast<double>(TableColumns(p)) / kPanelWidth *
         (static_cast<double>(PanelSteps(p)) * per_step + 4);
}

// A step's inputs are the earlier parts of a concat if there are any, which lie where the output does; the map; the
// constants of each convolution; and the last one's residual if it has one.
class ConvStep {
 public:
  static std::optional<ConvStep> Check(const Step& step, std::span<const ConvParams> convs, const KernelSet& set) {
    const ConvParams& last = convs.back();
    const size_t map = last.first_output > 0 ? 1 : 0;
    const bool has_residual = last.epilogue.residual_channels > 0;
    const auto is_sound = [](const ConvParams& p) { return IsSound(p); };
    if (!std::ranges::all_of(convs, is_sound) || step.inputs.size() != map + 1 + convs.size() + has_residual ||
        (map == 1 && step.inputs[0] != step.outputs[0]) ||
        !HoldsInputs(Elements(step.inputs[map], ElementSize(convs[0])), convs[0]) ||
        !HoldsOutputs(step.outputs[0], last.window, last.output_channels, ElementSize(last)) ||
        (has_residual &&
         !HoldsOutputs(step.inputs.back(), last.window, last.epilogue.residual_channels, ElementSize(last)))) {
      return std::nullopt;
    }
    for (size_t i = 0; i < convs.size(); ++i) {
      if (!Holds(step.inputs[map + 1 + i], ConstantBytes(convs[i]))) return std::nullopt;
    }
    return ConvStep(map, set.For(convs.front()), set.For(last));
  }

  void Run(const ConvParams& p, const StepBuffers& buffers, Part part) const {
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
                 [&](int64_t image, Interval rows) {
                   rows.end = std::min(rows.end, p.window.y.output);
                   first_(p,
                          Writing(p, buffers, image, rows.begin,
                                  {Input(p, buffers, image), buffers.inputs[map_ + 1], nullptr, nullptr, part.scratch}),
                          {rows, channels});
                 });
  }

  void Run(const kernels::BandedConvParams& p, const StepBuffers& buffers, Part part) const {
    const int height = p.first.window.y.output;
    uint8_t* const band = part.scratch;
    uint8_t* const scratch = band + BandBytes(p);
    ForEachImage(part.Of(int64_t{p.first.window.batch} * height), height, [&](int64_t image, Interval rows) {
      for (int row = rows.begin, count = 0; row < rows.end; row += count) {
        count = std::min(p.band_rows, rows.end - row);
        first_(p.first, {Input(p.first, buffers, image), buffers.inputs[map_ + 1], nullptr, band, scratch},
               {{row, row + count}, {0, p.first.group_outputs}});
        last_(p.second,
              Writing(p.second, buffers, image, row, {band, buffers.inputs[map_ + 2], nullptr, nullptr, scratch}),
              {{0, count}, {0, p.second.group_outputs}});
      }
    });
  }

 private:
  ConvStep(size_t map, kernels::ConvKernel first, kernels::ConvKernel last) : map_(map), first_(first), last_(last) {}

  const uint8_t* Input(const ConvParams& p, const StepBuffers& buffers, int64_t image) const {
    return buffers.inputs[map_] + (p.input.first + image * p.input.image) * ElementSize(p);
  }

  // The operands, with the residual and the output at a row.
  static kernels::ConvOperands Writing(const ConvParams& p, const StepBuffers& buffers, int64_t image, int row,
                                       kernels::ConvOperands operands) {
    const int64_t pixel = (image * p.window.y.output + row) * p.window.x.output;
    operands.residual = buffers.inputs.back() + pixel * p.epilogue.residual_channels * ElementSize(p);
    operands.output = buffers.outputs[0] + (pixel * p.output_channels + p.first_output) * ElementSize(p);
    return operands;
  }

  size_t map_;
  kernels::ConvKernel first_, last_;
};

template <class Params>
Prepared BindConv(const Step& step, const Params& params, const std::optional<ConvStep>& conv, double cycles) {
  if (!conv || step.scratch.bytes != ScratchBytes(params)) return std::nullopt;
  return Infallible([params, conv = *conv, cycles](const StepBuffers& buffers) {
    InParts(buffers, cycles, [&](Part part) { conv.Run(params, buffers, part); });
  });
}

Prepared Conv(const Step& step, const KernelSet& set) {
  const auto p = Arguments<ConvParams>(step, 2, 2);
  return p && IsSound(*p) ? BindConv(step, *p, ConvStep::Check(step, {&*p, 1}, set), Cycles(*p)) : std::nullopt;
}

Prepared BandedConv(const Step& step, const KernelSet& set) {
  const auto p = Arguments<kernels::BandedConvParams>(step, 3, 2);
  if (!p || !IsSound(p->first) || !IsSound(p->second)) return std::nullopt;
  const auto& [first, second, band_rows] = *p;
  const auto follows = [](const WindowAxis& axis, const WindowAxis& before) {
    return axis.input == before.output && axis.output == axis.input && axis.size == 1 && axis.stride == 1 &&
           axis.pad_before == 0;
  };
  const double channels = first.output_channels;
  const bool fits = follows(second.window.y, first.window.y) && follows(second.window.x, first.window.x) &&
                    second.window.batch == first.window.batch && ElementSize(first) == ElementSize(second) &&
                    !IsWinograd(first) && first.first_output == 0 && first.epilogue.residual_channels == 0 &&
                    1.0 * second.groups * second.group_inputs == channels && second.input.channel == 1 &&
                    second.input.pixel == channels && second.input.row == channels * first.window.x.output &&
                    band_rows >= 1 && 1.0 * band_rows * second.input.row <= kMaxTensorBytes;
  return fits
             ? BindConv(step, *p, ConvStep::Check(step, std::array{first, second}, set), Cycles(first) + Cycles(second))
             : std::nullopt;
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
    const ConvParams& one = params.conv;
    const int height = one.window.y.output;
    InParts(buffers, Cycles(one) * params.repeats, [&](Part part) {
      auto* const packed = reinterpret_cast<float*>(part.scratch);
      const float* weights = nullptr;
      ForEachImage(
          part.Of(int64_t{params.repeats} * one.window.batch * height), height, [&](int64_t image, Interval rows) {
            const int64_t repeat = image / one.window.batch;
            if (const float* needed = In(buffers, 1) + repeat * params.weights_step;
                std::exchange(weights, needed) != needed) {
              PackRow(one, has_bias ? In(buffers, 2) : nullptr, packed);
              PackPanels(one, weights, params.output_stride, params.input_stride, params.tap_stride,
                         packed + TableSize(one));
            }
            const float* input = In(buffers) + repeat * params.input_step + image % one.window.batch * one.input.image;
            float* output = Out(buffers) + (image * height + rows.begin) * one.window.x.output * one.output_channels;
            kernel(one, {input, packed, nullptr, output, nullptr}, {rows, {0, one.group_outputs}});
          });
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
  const double cycles = Elements(step.outputs[0], sizeof(T)) * window.y.size * window.x.size * kCyclesPerElement;
  return Infallible([=, channels = int64_t{pool.channels}](const StepBuffers& buffers) {
    const int height = window.y.output;
    InParts(buffers, window.batch * height > 1 ? cycles : 0, [&](Part part) {
      ForEachImage(part.Of(int64_t{window.batch} * height), height, [&](int64_t image, Interval rows) {
        kernel(params, In<T>(buffers) + image * window.y.input * window.x.input * channels,
               Out<T>(buffers) + (image * height + rows.begin) * window.x.output * channels, rows);
      });
    });
  });
}

Prepared Pool(const Step& step, const KernelSet& set) {
  const auto p = Arguments<kernels::PoolParams>(step, 1);
  return p ? BindPool(step, *p, *p, set.pool) : std::nullopt;
}

Prepared QuantizedPool(const Step& step, const KernelSet& set) {
  const auto p = Arguments<kernels::Quantized<kernels::PoolParams, 1>>(step, 1);
  return p && cpu::IsSound(*p) ? BindPool(step, *p, p->params, set.quantized_pool) : std::nullopt;
}

}  // namespace

KernelTable WindowKernels() {
  return {
      {"banded_conv", BandedConv},     {"conv", Conv}, {"pool", Pool}, {"quantized_pool", QuantizedPool},
      {"unpacked_conv", UnpackedConv},
  };
}

}  // namespace kiln::cpu
