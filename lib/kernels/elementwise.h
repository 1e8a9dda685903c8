// Each of these may write over an input of the same size as its output.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "kernels/functions.h"
#include "kernels/vector.h"

namespace kiln::kernels {

template <class V, class Function>
[[gnu::noinline]] V EachLane(V a, V b, const Function& function) {
  float x[V::kLanes], y[V::kLanes];
  a.Store(x);
  b.Store(y);
  for (int i = 0; i < V::kLanes; ++i) x[i] = function(x[i], y[i]);
  return V::Load(x);
}

template <class V, class Storage, class T>
[[gnu::flatten]] void BinaryIn(const Storage (&storage)[3], const BinaryParams& params, const T* a, const T* b,
                               T* output) {
  const Loops& loops = params.loops;
  const Clamper<V> clamp(params.clamp);
  const std::ptrdiff_t count = loops.size[0];
  const bool a_varies = loops.stride[Loops::kA][0] != 0;
  const bool b_varies = loops.stride[Loops::kB][0] != 0;
  const auto run = [&](const auto& function) {
    ForEachRun<V>(loops, [=](std::ptrdiff_t at_a, std::ptrdiff_t at_b, std::ptrdiff_t to) {
      const V first_a = storage[Loops::kA].Splat(a + at_a);
      const V first_b = storage[Loops::kB].Splat(b + at_b);
      ForEachVector<V>(count, [&](std::ptrdiff_t i, auto lanes) {
        const V x = a_varies ? storage[Loops::kA].Load(a + at_a + i, lanes) : first_a;
        const V y = b_varies ? storage[Loops::kB].Load(b + at_b + i, lanes) : first_b;
        storage[Loops::kOut].Store(output + to + i, clamp(function(x, y)), lanes);
      });
    });
  };
  const BinaryOp op = params.op;
  if (kHasBinary<BinaryOp::kAdd> && op == BinaryOp::kAdd) run([](V x, V y) { return x + y; });
  if (kHasBinary<BinaryOp::kSub> && op == BinaryOp::kSub) run([](V x, V y) { return x - y; });
  if (kHasBinary<BinaryOp::kMul> && op == BinaryOp::kMul) run([](V x, V y) { return x * y; });
  if (kHasBinary<BinaryOp::kDiv> && op == BinaryOp::kDiv) run([](V x, V y) { return x / y; });
  if (kHasBinary<BinaryOp::kMin> && op == BinaryOp::kMin) run([](V x, V y) { return V::IfNan(x, V::Min(x, y)); });
  if (kHasBinary<BinaryOp::kMax> && op == BinaryOp::kMax) run([](V x, V y) { return V::IfNan(x, V::Max(x, y)); });
  if (kHasBinary<BinaryOp::kPRelu> && op == BinaryOp::kPRelu) run([](V x, V y) { return V::IfNegative(x, x * y, x); });
  if (kHasBinary<BinaryOp::kRemainder> && op == BinaryOp::kRemainder)
    run([](V x, V y) { return EachLane(x, y, fmodf); });
  if (kHasBinary<BinaryOp::kPow> && op == BinaryOp::kPow) run([](V x, V y) { return EachLane(x, y, powf); });
}

template <class V>
void Binary(const BinaryParams& params, const float* a, const float* b, float* output) {
  const FloatStorage<V> storage[3] = {};
  BinaryIn<V>(storage, params, a, b, output);
}

template <class V>
void QuantizedBinary(const Quantized<BinaryParams, 2>& q, const uint8_t* a, const uint8_t* b, uint8_t* output) {
  const ByteStorage<V> storage[] = {ByteStorage<V>(q.inputs[0]), ByteStorage<V>(q.inputs[1]), ByteStorage<V>(q.output)};
  BinaryIn<V>(storage, q.params, a, b, output);
}

template <class V>
[[gnu::flatten]] void Unary(const UnaryParams& params, const float* input, float* output) {
  const auto vectors = [&](const auto& function) {
    ForEachVector<V>(params.count,
                     [&](std::ptrdiff_t i, auto lanes) { lanes.Store(output + i, function(lanes.Load(input + i))); });
  };
  if (params.op == UnaryOp::kClamp) return vectors(Clamper<V>(params.clamp));
  if (kHasUnary<UnaryOp::kExp> && params.op == UnaryOp::kExp)
    return vectors([](V x) { return Functions<V>::GradualExp(x); });
  if (IsActivation(params.op)) return Functions<V>::WithActivation(params.op, vectors);
  float (*function)(float) = nullptr;
  const auto offer = [&](UnaryOp op, float (*scalar)(float)) {
    if ((kForms.unary_ops & Bit(op)) != 0 && op == params.op) function = scalar;
  };
  offer(UnaryOp::kAbs, fabsf);
  offer(UnaryOp::kNeg, [](float x) { return -x; });
  offer(UnaryOp::kSign, [](float x) { return x > 0 ? 1 : x < 0 ? -1 : x; });
  offer(UnaryOp::kFloor, floorf);
  offer(UnaryOp::kCeil, ceilf);
  offer(UnaryOp::kRound, nearbyintf);
  offer(UnaryOp::kLog, logf);
  offer(UnaryOp::kSqrt, sqrtf);
  offer(UnaryOp::kErf, erff);
  offer(UnaryOp::kSin, sinf);
  offer(UnaryOp::kCos, cosf);
  offer(UnaryOp::kTan, tanf);
  offer(UnaryOp::kAsin, asinf);
  offer(UnaryOp::kAcos, acosf);
  offer(UnaryOp::kAtan, atanf);
  offer(UnaryOp::kSinh, sinhf);
  offer(UnaryOp::kCosh, coshf);
  offer(UnaryOp::kAsinh, asinhf);
  offer(UnaryOp::kAcosh, acoshf);
  offer(UnaryOp::kAtanh, atanhf);
  offer(UnaryOp::kSoftplus, [](float x) { return (x > 0 ? x : 0) + log1pf(expf(-fabsf(x))); });
  for (int i = 0; function != nullptr && i < params.count; ++i) output[i] = function(input[i]);
}

/// (input - mean) * factor along the middle axis. `table` holds the means and then the factors.
template <class V>
void Normalize(const AxisParams& params, const float* input, const float* table, float* output) {
  constexpr int kMostColours = 4;
  const std::ptrdiff_t size = params.size;
  if (params.inner == 1 && size <= kMostColours) {  // Interleaved colours repeat after `size` vectors.
    float means[kMostColours * V::kLanes], factors[kMostColours * V::kLanes];
    for (int i = 0; i < size * V::kLanes; ++i) means[i] = table[i % size];
    for (int i = 0; i < size * V::kLanes; ++i) factors[i] = table[size + i % size];
    std::ptrdiff_t phase = 0;
    return ForEachVector<V>(params.outer * size, [&](std::ptrdiff_t i, auto lanes) {
      lanes.Store(output + i, (lanes.Load(input + i) - V::Load(means + phase)) * V::Load(factors + phase));
      phase = phase + V::kLanes == size * V::kLanes ? 0 : phase + V::kLanes;
    });
  }
  for (std::ptrdiff_t plane = 0; plane < params.outer * size; ++plane, input += params.inner, output += params.inner) {
    const V mean = V::Splat(table[plane % size]), factor = V::Splat(table[size + plane % size]);
    ForEachVector<V>(params.inner, [&](std::ptrdiff_t i, auto lanes) {
      lanes.Store(output + i, (lanes.Load(input + i) - mean) * factor);
    });
  }
}

/// Between int8 and the uint8 that is 128 more.
template <class V>
void FlipSign(int32_t count, const uint8_t* input, uint8_t* output) {
  for (int i = 0; i < count; ++i) output[i] = input[i] ^ 0x80;
}

template <class V>
void Dequantize(const Quantized<int32_t, 1>& count, const uint8_t* input, float* output) {
  const ByteStorage<V> storage(count.inputs[0]);
  ForEachVector<V>(count.params,
                   [&](std::ptrdiff_t i, auto lanes) { lanes.Store(output + i, storage.Load(input + i, lanes)); });
}

template <class V>
void Quantize(const Quantized<int32_t, 1>& count, const float* input, uint8_t* output) {
  const ByteStorage<V> storage(count.output);
  ForEachVector<V>(count.params,
                   [&](std::ptrdiff_t i, auto lanes) { storage.Store(output + i, lanes.Load(input + i), lanes); });
}

}  // namespace kiln::kernels
