#include "runtime/k210/routines.h"

namespace kiln::k210 {

void CopyBytes(Operands inputs, Tensor& result) {
  auto to = result.mutable_bytes().begin();
  for (const Tensor& input : inputs) to = std::ranges::copy(input.bytes(), to).out;
}

Tensor PermuteAxes(const Tensor& input, const Permutation& permutation) {
  return ReadStrided(input, Permute(input.shape(), permutation), Permute(Strides(input.shape()), permutation));
}

void Softmax(std::span<const float> row, float largest, float beta, std::span<float> result) {
  float sum = 0;
  for (size_t i = 0; i < row.size(); ++i) sum += result[i] = std::exp((row[i] - largest) * beta);
  for (float& x : result.first(row.size())) x /= sum;
}

void ResizeNearest(Operands inputs, Tensor& result) {
  const Shape& from = inputs[0].shape();
  const Shape& to = result.shape();
  const auto sources = [&](size_t axis) {
    const float ratio = static_cast<float>(from[axis]) / static_cast<float>(to[axis]);
    std::vector<int64_t> indices(to[axis]);
    for (int64_t i = 0; i < to[axis]; ++i) {
      indices[i] = std::min(static_cast<int64_t>(static_cast<float>(i) * ratio), from[axis] - 1);
    }
    return indices;
  };
  const std::vector<int64_t> rows = sources(2);
  const std::vector<int64_t> columns = sources(3);
  VisitDType(result.dtype(), [&]<class T>(T) {
    T* out = result.mutable_values<T>().data();
    for (int64_t plane = 0; plane < to[0] * to[1]; ++plane) {
      for (const int64_t y : rows) {
        const T* row = &inputs[0].values<T>()[(plane * from[2] + y) * from[3]];
        for (const int64_t x : columns) *out++ = row[x];
      }
    }
  });
}

bool CheckWindow(const v4::Window& w, Decoder& decoder) {
  constexpr int32_t kLargestWindow = 1 << 12;
  return decoder.Require(std::min({w.size_y, w.size_x, w.stride_y, w.stride_x, w.dilation_y, w.dilation_x}) >= 1 &&
                             std::max(w.size_y, w.size_x) <= kLargestWindow,
                         "its window's size, stride or dilation is out of range");
}

void ReduceWindows(v4::ReduceOp op, float initial, const v4::Window& window, const Tensor& input, Tensor& result) {
  const Shape& in = input.shape();
  const Shape& out = result.shape();
  const std::span<float> totals = result.mutable_values<float>();
  std::ranges::fill(totals, initial);
  std::vector<float> counts(out[2] * out[3]);
  for (int64_t ky = 0; ky < window.size_y; ++ky) {
    for (int64_t kx = 0; kx < window.size_x; ++kx) {
      ForEachRowOfTap(window, ky, kx, in, out, [&](int64_t from, int64_t to, int64_t count) {
        for (int64_t i = 0; i < count; ++i) ++counts[to + i];
        for (int64_t plane = 0; plane < out[0] * out[1]; ++plane) {
          const float* x = &input.values<float>()[plane * in[2] * in[3] + from];
          float* total = &totals[plane * out[2] * out[3] + to];
          for (int64_t i = 0; i < count; ++i) total[i] = Combine(op, total[i], x[i * window.stride_x]);
        }
      });
    }
  }
  for (size_t i = 0; op == v4::ReduceOp::kMean && i < totals.size(); ++i) totals[i] /= counts[i % counts.size()];
}

}  // namespace kiln::k210
