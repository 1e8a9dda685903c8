// Arithmetic that the v3 and v4 runtimes have in common.
#pragma once

#include <algorithm>
#include <cmath>

#include "runtime/k210/kmodel_v4.h"
#include "runtime/k210/operation.h"

namespace kiln::k210 {

using Operands = std::span<const Tensor>;

inline TensorType Floats(Shape shape) { return {DType::kFloat32, std::move(shape)}; }
inline TensorType Levels(Shape shape) { return {DType::kUInt8, std::move(shape)}; }

inline uint8_t Saturate(int64_t value) { return static_cast<uint8_t>(std::clamp<int64_t>(value, 0, 255)); }
/// Halves round away from zero.
inline uint8_t RoundToLevel(float level) {
  const auto halves = static_cast<int>(2 * (level > 0 ? std::min(level, 255.0F) : 0));
  return static_cast<uint8_t>((halves + 1) / 2);
}

/// Applies a function to each element of the one input.
template <class From, class Function>
Compute Map(Function function) {
  return [function](Operands inputs, Tensor& result) {
    using To = std::invoke_result_t<Function, From>;
    std::ranges::transform(inputs[0].values<From>(), result.mutable_values<To>().begin(), function);
  };
}

/// The result is the inputs end to end.
void CopyBytes(Operands inputs, Tensor& result);

/// As Transposed, which also takes deferred and narrow weights, and would link their code into the runtime-only
/// library.
Tensor PermuteAxes(const Tensor& input, const Permutation& permutation);

/// e / Σe, with e = exp((x - largest) * beta).
void Softmax(std::span<const float> row, float largest, float beta, std::span<float> result);

/// On the last two axes. The source index is min(floor(i * ratio), size - 1), with the product in float32.
void ResizeNearest(Operands inputs, Tensor& result);

inline float Combine(v4::ReduceOp op, float total, float x) {
  return op == v4::ReduceOp::kMin ? std::min(total, x) : op == v4::ReduceOp::kMax ? std::max(total, x) : total + x;
}

/// Whether the decoder may go on: sizes, strides and dilations are positive and not absurd.
bool CheckWindow(const v4::Window& window, Decoder& decoder);

/// For one tap of a window on NCHW maps, calls visit(input pixel, output pixel, count) for each row of outputs at which
/// the tap lies inside the input. Along a row the input advances by the window's stride.
template <class Visit>
void ForEachRowOfTap(const v4::Window& w, int64_t ky, int64_t kx, const Shape& input, const Shape& output,
                     const Visit& visit) {
  const auto inside = [](int64_t shift, int64_t stride, int64_t in, int64_t out) {
    return std::pair(CeilDiv(std::max<int64_t>(-shift, 0), stride),
                     std::min(out, CeilDiv(std::max<int64_t>(in - shift, 0), stride)));
  };
  const int64_t dy = ky * w.dilation_y - w.pad_top;
  const int64_t dx = kx * w.dilation_x - w.pad_left;
  const auto [top, bottom] = inside(dy, w.stride_y, input[2], output[2]);
  const auto [left, right] = inside(dx, w.stride_x, input[3], output[3]);
  for (int64_t y = top; y < bottom && left < right; ++y) {
    visit((y * w.stride_y + dy) * input[3] + left * w.stride_x + dx, y * output[3] + left, right - left);
  }
}

/// Pools NCHW floats. Taps outside the map are skipped, and do not count towards a mean.
void ReduceWindows(v4::ReduceOp op, float initial, const v4::Window& window, const Tensor& input, Tensor& result);

}  // namespace kiln::k210
