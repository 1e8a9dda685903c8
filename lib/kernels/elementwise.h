// Each of these may write over an input of the same size as its output.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "kernels/vector.h"

namespace kiln::kernels {

template <class V, class Function>
void BinaryLoops(const BinaryParams& params, const float* a, const float* b, float* output, const Function& function) {
  const Loops& loops = params.loops;
  const Clamper<V> clamp(params.clamp);
  const bool a_varies = loops.stride[Loops::kA][0] != 0;
  const bool b_varies = loops.stride[Loops::kB][0] != 0;
  ForEachOuterIndex<V>(loops, 1, [&](std::ptrdiff_t at_a, std::ptrdiff_t at_b, std::ptrdiff_t to) {
    const V first_a = V::Splat(a[at_a]);
    const V first_b = V::Splat(b[at_b]);
    ForEachVector<V>(loops.size[0], [&](std::ptrdiff_t i, auto lanes) {
      const V x = a_varies ? lanes.Load(a + at_a + i) : first_a;
      const V y = b_varies ? lanes.Load(b + at_b + i) : first_b;
      lanes.Store(output + to + i, clamp(function(x, y)));
    });
  });
}

template <class V>
void Binary(const BinaryParams& params, const float* a, const float* b, float* output) {
  const auto run = [&](const auto& function) { BinaryLoops<V>(params, a, b, output, function); };
  switch (params.op) {
    case BinaryOp::kAdd:
      return run([](V x, V y) { return x + y; });
    case BinaryOp::kSub:
      return run([](V x, V y) { return x - y; });
    case BinaryOp::kMul:
      return run([](V x, V y) { return x * y; });
    case BinaryOp::kDiv:
      return run([](V x, V y) { return x / y; });
    case BinaryOp::kMin:
      return run([](V x, V y) { return V::IfNan(x, V::Min(x, y)); });
    case BinaryOp::kMax:
      return run([](V x, V y) { return V::IfNan(x, V::Max(x, y)); });
  }
}

template <class V>
void Unary(const UnaryParams& params, const float* input, float* output) {
  const auto run = [&, count = params.count](const auto& function) {
    for (int i = 0; i < count; ++i) output[i] = function(input[i]);
  };
  switch (params.op) {
    case UnaryOp::kClamp:
      return ForEachVector<V>(params.count, [&, clamp = Clamper<V>(params.clamp)](std::ptrdiff_t i, auto lanes) {
        lanes.Store(output + i, clamp(lanes.Load(input + i)));
      });
    case UnaryOp::kAbs:
      return run([](float x) { return fabsf(x); });
    case UnaryOp::kNeg:
      return run([](float x) { return -x; });
    case UnaryOp::kExp:
      return run([](float x) { return expf(x); });
    case UnaryOp::kLog:
      return run([](float x) { return logf(x); });
    case UnaryOp::kSqrt:
      return run([](float x) { return sqrtf(x); });
    case UnaryOp::kSigmoid:
      return run([](float x) { return 1 / (1 + expf(-x)); });
    case UnaryOp::kTanh:
      return run([](float x) { return tanhf(x); });
  }
}

/// (input - mean) * factor along the middle axis. `table` holds the means and then the factors.
template <class V>
void Normalize(const AxisParams& params, const float* input, const float* table, float* output) {
  for (int outer = 0; outer < params.outer; ++outer) {
    for (int channel = 0; channel < params.size; ++channel) {
      const float mean = table[channel];
      const float factor = table[params.size + channel];
      for (int i = 0; i < params.inner; ++i) *output++ = (*input++ - mean) * factor;
    }
  }
}

template <class V>
void Dequantize(const DequantizeParams& params, const uint8_t* input, float* output) {
  const DequantizeParams local = params;  // A store through `output` could otherwise change them.
  for (int i = 0; i < local.count; ++i) output[i] = local.scale * static_cast<float>(input[i] - local.zero_point);
}

}  // namespace kiln::kernels
