#include "runtime/cpu/binding.h"

namespace kiln::cpu {
namespace {

using kernels::AxisParams;
using kernels::Element;

// The output's middle axis has `count` elements.
bool FitsAxes(const AxisParams& axes, const Step& step, int input_bytes, int32_t count, int output_bytes) {
  return std::min({axes.outer, count, axes.inner}) >= 1 &&
         Holds(step.inputs[0], axes.outer, axes.size, axes.inner, input_bytes) &&
         Holds(step.outputs[0], axes.outer, count, axes.inner, output_bytes);
}

bool FitsFloats(const AxisParams& axes, const Step& step) { return FitsAxes(axes, step, kFloat, axes.size, kFloat); }

Prepared Reduce(const Step& step, const KernelSet& set) {
  const auto p = Arguments<kernels::ReduceParams>(step, 1);
  if (!p || !IsSound(p->typed.element) || p->typed.op > kernels::ReduceOp::kMax) return std::nullopt;
  const Loops& loops = p->typed.loops;
  const int size = SizeOf(p->typed.element);
  if (!VisitsOnce(loops, Loops::kA, step.inputs[0], size) || loops.stride[Loops::kA][0] != 1 ||
      !StaysInside(loops, Loops::kOut, step.outputs[0], size) || !InnermostIsDenseOrFixed(loops, Loops::kOut) ||
      !Holds(step.outputs[0], p->output_count, size) || p->input_count < p->output_count) {
    return std::nullopt;
  }
  if (p->typed.element == Element::kFloat64) return Bind(kernels::Float64Reduce, *p);
  return p->typed.element == Element::kFloat32 ? Bind(set.reduce, *p) : Bind(kernels::IntegerReduce, *p);
}

Prepared Float64MatMul(const Step& step, const KernelSet&) {
  const auto p = Arguments<kernels::MatMulParams>(step, 2);
  const auto holds = [&](const Buffer& operand, int32_t batch_step, int32_t rows, int32_t columns) {
    return (batch_step == 0 || batch_step == int64_t{rows} * columns) &&
           Holds(operand, batch_step == 0 ? 1 : p->batches, rows, columns, kDouble);
  };
  const bool sound = p && std::min({p->batches, p->rows, p->depth, p->columns}) >= 1 &&
                     holds(step.inputs[0], p->a_step, p->rows, p->depth) &&
                     holds(step.inputs[1], p->b_step, p->depth, p->columns) &&
                     Holds(step.outputs[0], p->batches, p->rows, p->columns, kDouble);
  return sound ? Bind(kernels::Float64MatMul, *p) : std::nullopt;
}

// For a kernel that works on each line along the middle axis by itself.
template <class Params>
Prepared BindLines(void (*kernel)(const Params&, const float*, float*), const Params& params,
                   AxisParams& (*axes_of)(Params&)) {
  return Infallible([=](const StepBuffers& buffers) {
    Params whole = params;
    const AxisParams axes = axes_of(whole);
    const int64_t block = int64_t{axes.size} * axes.inner;
    InParts(buffers, axes.outer > 1 ? 1.0 * axes.outer * block : 0, [&](Part part) {
      const Interval blocks = part.Of(axes.outer);
      Params share = whole;
      axes_of(share).outer = blocks.size();
      kernel(share, In(buffers) + blocks.begin * block, Out(buffers) + blocks.begin * block);
    });
  });
}

Prepared Softmax(const Step& step, const KernelSet& set) {
  const auto p = Arguments<AxisParams>(step, 1);
  return p && FitsFloats(*p, step) ? BindLines(
                                         set.softmax, *p, +[](AxisParams& axes) -> AxisParams& { return axes; })
                                   : std::nullopt;
}

Prepared LayerNorm(const Step& step, const KernelSet& set) {
  const auto p = Arguments<kernels::LayerNormParams>(step, 1);
  return p && FitsFloats(p->axes, step)
             ? BindLines(
                   set.layer_norm, *p, +[](kernels::LayerNormParams& q) -> AxisParams& { return q.axes; })
             : std::nullopt;
}

Prepared Normalize(const Step& step, const KernelSet& set) {
  const auto p = Arguments<AxisParams>(step, 2);
  return p && FitsFloats(*p, step) && Holds(step.inputs[1], 2, p->size, kFloat) ? Bind(set.normalize, *p)
                                                                                : std::nullopt;
}

template <bool kQuantizes>
Prepared AlongAxis(const Step& step, const KernelSet&) {
  const auto p = Arguments<kernels::ScaleParams>(step, 3);
  if (!p || !IsSound(p->stored) || !Holds(step.inputs[1], p->axes.size, kFloat) ||
      !Holds(step.inputs[2], p->axes.size, 4) ||
      !FitsAxes(p->axes, step, kQuantizes ? kFloat : SizeOf(p->stored), p->axes.size,
                kQuantizes ? SizeOf(p->stored) : kFloat)) {
    return std::nullopt;
  }
  return kQuantizes ? Bind(kernels::QuantizeAlongAxis, *p) : Bind(kernels::DequantizeAlongAxis, *p);
}

// The indices follow the arguments, where they can be checked once. The weights are an input.
Prepared Resample(const Step& step, const KernelSet& set) {
  ByteReader reader(step.arguments);
  const auto p = reader.Read<kernels::ResampleParams>();
  auto indices = reader.ReadArray<int32_t>(int64_t{p.count} * p.taps);
  if (!reader.ok() || step.inputs.size() != 2 || !FitsAxes(p.axes, step, kFloat, p.count, kFloat) || p.taps < 1 ||
      !Holds(step.inputs[1], p.count, p.taps, kFloat) || std::ranges::min(indices) < 0 ||
      std::ranges::max(indices) >= p.axes.size) {
    return std::nullopt;
  }
  return Infallible([p, list = std::move(indices), kernel = set.resample](const StepBuffers& buffers) {
    const int64_t rows = int64_t{p.axes.outer} * p.count;
    InParts(buffers, 1.0 * rows * p.axes.inner * p.taps * kCyclesPerElement,
            [&](Part part) { kernel(p, In(buffers, 0), list.data(), In(buffers, 1), Out(buffers), part.Of(rows)); });
  });
}

Prepared Gather(const Step& step, const KernelSet&) {
  const auto p = Arguments<kernels::GatherParams>(step, 2);
  const bool sound = p && (p->index == Element::kInt32 || p->index == Element::kInt64) &&
                     FitsAxes(p->axes, step, 1, p->count, 1) && Holds(step.inputs[1], p->count, SizeOf(p->index));
  return sound ? Bind(kernels::Gather, *p, "an index is outside its axis") : std::nullopt;
}

Prepared TopIndices(const Step& step, const KernelSet&) {
  const auto p = Arguments<kernels::TopIndicesParams>(step, 1);
  const bool sound =
      p && IsSound(p->element) && p->count <= p->axes.size && FitsAxes(p->axes, step, SizeOf(p->element), p->count, 8);
  return sound ? Bind(kernels::TopIndices, *p) : std::nullopt;
}

}  // namespace

KernelTable AxisKernels() {
  return {
      {"dequantize_along_axis", AlongAxis<false>},
      {"float64_matmul", Float64MatMul},
      {"gather", Gather},
      {"layer_norm", LayerNorm},
      {"normalize", Normalize},
      {"quantize_along_axis", AlongAxis<true>},
      {"reduce", Reduce},
      {"resample", Resample},
      {"softmax", Softmax},
      {"top_indices", TopIndices},
  };
}

}  // namespace kiln::cpu
