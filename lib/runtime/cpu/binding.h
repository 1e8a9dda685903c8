// Binds the steps of the CPU to kernels. The kernels check nothing, so each step's arguments are checked against its
// buffers here, once. The checks count in doubles, which cannot overflow and are exact at any size that could pass.
#pragma once

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>

#include "kernels/images.h"
#include "kernels/kernel_set.h"
#include "kernels/typed.h"
#include "kiln/runtime/executor.h"
#include "runtime/cpu/cost.h"
#include "runtime/cpu/parallel.h"

namespace kiln::cpu {

using kernels::KernelSet;
using kernels::Loops;

/// Absent if the step's arguments do not fit its buffers. The step is known to have one output.
using Prepared = std::optional<StepFunction>;
using KernelTable = std::map<std::string_view, Prepared (*)(const Step&, const KernelSet&)>;

KernelTable WindowKernels();
KernelTable ElementwiseKernels();
KernelTable AxisKernels();
/// These count their outputs themselves.
KernelTable PipelineKernels();
Prepared Bands(const Step& step, const KernelSet& set);

inline constexpr int kFloat = sizeof(float), kDouble = sizeof(double);

template <class T = float>
const T* In(const StepBuffers& buffers, size_t index = 0) {
  return reinterpret_cast<const T*>(buffers.inputs[index]);
}
template <class T = float>
T* Out(const StepBuffers& buffers) {
  return reinterpret_cast<T*>(buffers.outputs[0]);
}

/// Whether the buffer's size in bytes is the product of the sizes, none of which is negative.
template <class... Sizes>
bool Holds(const Buffer& buffer, Sizes... sizes) {
  return buffer.bytes <= kMaxTensorBytes && ((sizes >= 0) && ...) &&
         (static_cast<double>(sizes) * ...) == static_cast<double>(buffer.bytes);
}

inline bool StaysInside(const Loops& loops, Loops::Operand operand, const Buffer& buffer, int element_bytes) {
  double low = loops.first[operand];
  double high = low;
  for (int loop = 0; loop < kernels::kMaxLoops; ++loop) {
    if (loops.size[loop] < 1) return false;
    const double travel = (loops.size[loop] - 1.0) * loops.stride[operand][loop];
    (travel < 0 ? low : high) += travel;
  }
  return buffer.offset % element_bytes == 0 && low >= 0 &&
         (high + 1) * element_bytes <= static_cast<double>(buffer.bytes);
}

/// For the operand that has an element for each iteration. This keeps a step's time in proportion to its buffers.
inline bool VisitsOnce(const Loops& loops, Loops::Operand operand, const Buffer& buffer, int element_bytes) {
  return StaysInside(loops, operand, buffer, element_bytes) &&
         Iterations(loops) * element_bytes <= static_cast<double>(std::min(buffer.bytes, kMaxTensorBytes));
}

inline bool InnermostIsDenseOrFixed(const Loops& loops, Loops::Operand operand) {
  return loops.stride[operand][0] == 0 || loops.stride[operand][0] == 1;
}

inline bool IsElementSize(int bytes) { return bytes == 1 || bytes == 2 || bytes == 4 || bytes == 8; }
/// After this, the sizes in packing.h cannot overflow.
bool IsSound(const kernels::ConvParams& p);
inline bool IsSound(kernels::Element element) { return element <= kernels::Element::kFloat64; }
inline bool IsSound(const kernels::ByteEncoding& encoding) {
  return encoding.zero_point >= 0 && encoding.zero_point <= UINT8_MAX;
}
template <class Params, int kInputs>
bool IsSound(const kernels::Quantized<Params, kInputs>& q) {
  return IsSound(q.output) &&
         std::ranges::all_of(q.inputs, [](const kernels::ByteEncoding& input) { return IsSound(input); });
}

/// A step's arguments, if it has the right size of them and from `inputs` to `inputs + optional_inputs` inputs.
template <class Params>
std::optional<Params> Arguments(const Step& step, size_t inputs, size_t optional_inputs = 0) {
  if (step.arguments.size() != sizeof(Params) || step.inputs.size() < inputs ||
      step.inputs.size() > inputs + optional_inputs) {
    return std::nullopt;
  }
  return ByteReader(step.arguments).Read<Params>();
}

template <class Body>
Prepared Infallible(Body body) {
  return [body = std::move(body)](const StepBuffers& buffers) {
    body(buffers);
    return OkStatus();
  };
}

/// For a kernel that takes its arguments, then each input, then the output. If it returns a bool, false is `failure`.
template <class Result, class Params, class... Pointers>
Prepared Bind(Result (*kernel)(Params, Pointers...), const std::remove_cvref_t<Params>& params,
              std::string_view failure = {}) {
  return [=](const StepBuffers& buffers) {
    const auto call = [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      const auto address = [&]<class Pointer>(size_t index, Pointer) {
        if constexpr (std::is_const_v<std::remove_pointer_t<Pointer>>) {
          return reinterpret_cast<Pointer>(buffers.inputs[index]);
        } else {
          return reinterpret_cast<Pointer>(buffers.outputs[0]);
        }
      };
      return kernel(params, address(kIndex, Pointers{})...);
    };
    if constexpr (std::is_void_v<Result>) {
      call(std::index_sequence_for<Pointers...>());
      return OkStatus();
    } else {
      return call(std::index_sequence_for<Pointers...>()) ? OkStatus() : Invalid("%s", failure);
    }
  };
}

}  // namespace kiln::cpu
