#include "runtime/cpu/binding.h"

namespace kiln::cpu {
namespace {

using kernels::BinaryOp;
using Conversion = kernels::Quantized<int32_t, 1>;

bool FitsLoops(const Loops& loops, const Step& step, int input_bytes, int output_bytes) {
  return StaysInside(loops, Loops::kA, step.inputs[0], input_bytes) &&
         StaysInside(loops, Loops::kB, step.inputs[1], input_bytes) &&
         VisitsOnce(loops, Loops::kOut, step.outputs[0], output_bytes);
}

bool FitsBinary(const kernels::BinaryParams& p, const Step& step, int element) {
  return p.op <= BinaryOp::kPow && FitsLoops(p.loops, step, element, element) && p.loops.stride[Loops::kOut][0] == 1 &&
         InnermostIsDenseOrFixed(p.loops, Loops::kA) && InnermostIsDenseOrFixed(p.loops, Loops::kB);
}

bool FitsCount(int32_t count, const Step& step, int input_bytes, int output_bytes) {
  return Holds(step.inputs[0], count, input_bytes) && Holds(step.outputs[0], count, output_bytes);
}

template <class Params, class T>
Prepared BindBinary(void (*kernel)(const Params&, const T*, const T*, T*), const Params& params) {
  return Infallible([=](const StepBuffers& buffers) {
    Params whole = params;
    InParts(buffers, Iterations(Plain(whole).loops) * kCyclesPerElement, [&](Part part) {
      Params share = whole;
      if (NarrowLoops(Plain(share).loops, part)) kernel(share, In<T>(buffers, 0), In<T>(buffers, 1), Out<T>(buffers));
    });
  });
}

// For a kernel that maps each of `count` elements to one.
template <class Params, class From, class To>
Prepared BindMap(void (*kernel)(const Params&, const From*, To*), const Params& params, int32_t Params::* count) {
  return Infallible([=](const StepBuffers& buffers) {
    InParts(buffers, params.*count * kCyclesPerElement, [&](Part part) {
      const Interval elements = part.Of(params.*count, kAlignment);
      Params share = params;
      share.*count = elements.size();
      kernel(share, In<From>(buffers) + elements.begin, Out<To>(buffers) + elements.begin);
    });
  });
}

Prepared Binary(const Step& step, const KernelSet& set) {
  const auto p = Arguments<kernels::BinaryParams>(step, 2);
  return p && FitsBinary(*p, step, kFloat) ? BindBinary(set.binary, *p) : std::nullopt;
}

Prepared QuantizedBinary(const Step& step, const KernelSet& set) {
  using Params = kernels::Quantized<kernels::BinaryParams, 2>;
  const auto p = Arguments<Params>(step, 2);
  return p && IsSound(*p) && FitsBinary(p->params, step, 1) ? BindBinary(set.quantized_binary, *p) : std::nullopt;
}

Prepared IntegerBinary(const Step& step, const KernelSet&) {
  const auto p = Arguments<kernels::TypedParams<BinaryOp>>(step, 2);
  const bool sound = p && p->op <= BinaryOp::kRemainder && IsSound(p->element) &&
                     FitsLoops(p->loops, step, SizeOf(p->element), SizeOf(p->element));
  return sound ? Bind(kernels::IntegerBinary, *p, "an integer is divided by zero") : std::nullopt;
}

Prepared Float64Binary(const Step& step, const KernelSet&) {
  const auto p = Arguments<kernels::TypedParams<BinaryOp>>(step, 2);
  return p && FitsLoops(p->loops, step, kDouble, kDouble) ? Bind(kernels::Float64Binary, *p) : std::nullopt;
}

Prepared Float64Unary(const Step& step, const KernelSet&) {
  const auto p = Arguments<kernels::UnaryParams>(step, 1);
  return p && FitsCount(p->count, step, kDouble, kDouble) ? Bind(kernels::Float64Unary, *p) : std::nullopt;
}

Prepared Compare(const Step& step, const KernelSet&) {
  const auto p = Arguments<kernels::TypedParams<kernels::CompareOp>>(step, 2);
  const bool sound = p && p->op <= kernels::CompareOp::kLessOrEqual && IsSound(p->element) &&
                     FitsLoops(p->loops, step, SizeOf(p->element), 1);
  return sound ? Bind(kernels::Compare, *p) : std::nullopt;
}

// Inputs: the mask, and a source for each of two masked copies.
Prepared Select(const Step& step, const KernelSet&) {
  const auto p = Arguments<std::array<kernels::MaskedCopyParams, 2>>(step, 3);
  if (!p) return std::nullopt;
  for (size_t i = 0; i < p->size(); ++i) {
    const auto& [loops, size, when] = (*p)[i];
    if (!IsElementSize(size) || !StaysInside(loops, Loops::kA, step.inputs[0], 1) ||
        !StaysInside(loops, Loops::kB, step.inputs[1 + i], size) ||
        !VisitsOnce(loops, Loops::kOut, step.outputs[0], size)) {
      return std::nullopt;
    }
  }
  return Infallible([copies = *p](const StepBuffers& buffers) {
    for (size_t i = 0; i < copies.size(); ++i)
      MaskedCopy(copies[i], buffers.inputs[0], buffers.inputs[1 + i], buffers.outputs[0]);
  });
}

// One copy for each input, in order. There may be one more input before those, which is where the output is already.
Prepared Copy(const Step& step, const KernelSet& set) {
  const size_t count = step.arguments.size() / sizeof(kernels::CopyParams);
  const size_t first = step.inputs.size() > count && step.inputs[0] == step.outputs[0] ? 1 : 0;
  if (step.arguments.size() != (step.inputs.size() - first) * sizeof(kernels::CopyParams)) return std::nullopt;
  auto copies = ByteReader(step.arguments).ReadArray<kernels::CopyParams>(count);
  for (size_t i = 0; i < count; ++i) {
    const auto& [loops, size] = copies[i];
    if (!IsElementSize(size) || !StaysInside(loops, Loops::kA, step.inputs[first + i], size) ||
        !VisitsOnce(loops, Loops::kOut, step.outputs[0], size)) {
      return std::nullopt;
    }
  }
  return Infallible([list = std::move(copies), first, kernel = set.copy](const StepBuffers& buffers) {
    for (size_t i = 0; i < list.size(); ++i) {
      InParts(buffers, Iterations(list[i].loops) * kCyclesPerElement, [&](Part part) {
        kernels::CopyParams share = list[i];
        if (NarrowLoops(share.loops, part)) kernel(share, buffers.inputs[first + i], buffers.outputs[0]);
      });
    }
  });
}

Prepared FlipSign(const Step& step, const KernelSet& set) {
  const auto count = Arguments<int32_t>(step, 1);
  return count && FitsCount(*count, step, 1, 1) ? Bind(set.flip_sign, *count) : std::nullopt;
}

Prepared Unary(const Step& step, const KernelSet& set) {
  const auto p = Arguments<kernels::UnaryParams>(step, 1);
  const bool sound =
      p && static_cast<size_t>(p->op) < std::size(kernels::kUnaryNames) && FitsCount(p->count, step, kFloat, kFloat);
  return sound ? BindMap(set.unary, *p, &kernels::UnaryParams::count) : std::nullopt;
}

Prepared LookUp(const Step& step, const KernelSet&) {
  const auto count = Arguments<int32_t>(step, 2);
  return count && FitsCount(*count, step, 1, 1) && Holds(step.inputs[1], 256) ? Bind(kernels::LookUp, *count)
                                                                              : std::nullopt;
}

Prepared Cast(const Step& step, const KernelSet&) {
  const auto p = Arguments<kernels::CastParams>(step, 1);
  const bool sound =
      p && IsSound(p->from) && IsSound(p->to) && FitsCount(p->count, step, SizeOf(p->from), SizeOf(p->to));
  return sound ? Bind(kernels::Cast, *p) : std::nullopt;
}

Prepared Dequantize(const Step& step, const KernelSet& set) {
  const auto p = Arguments<Conversion>(step, 1);
  return p && IsSound(*p) && FitsCount(p->params, step, 1, kFloat) ? BindMap(set.dequantize, *p, &Conversion::params)
                                                                   : std::nullopt;
}

Prepared Quantize(const Step& step, const KernelSet& set) {
  const auto p = Arguments<Conversion>(step, 1);
  return p && IsSound(*p) && FitsCount(p->params, step, kFloat, 1) ? BindMap(set.quantize, *p, &Conversion::params)
                                                                   : std::nullopt;
}

}  // namespace

KernelTable ElementwiseKernels() {
  return {
      {"binary", Binary},
      {"cast", Cast},
      {"compare", Compare},
      {"copy", Copy},
      {"dequantize", Dequantize},
      {"flip_sign", FlipSign},
      {"float64_binary", Float64Binary},
      {"float64_unary", Float64Unary},
      {"integer_binary", IntegerBinary},
      {"look_up", LookUp},
      {"quantize", Quantize},
      {"quantized_binary", QuantizedBinary},
      {"select", Select},
      {"unary", Unary},
  };
}

}  // namespace kiln::cpu
