// Broadcasting binary arithmetic in float, on operands that are stored as floats or as quantised bytes.
#pragma once

#include <math.h>
#include <stddef.h>

#include "kernels/common/compiled_forms.h"
#include "kernels/common/loops.h"
#include "kernels/common/vector.h"

namespace kiln::kernels {

struct BinaryParams {
  static constexpr bool kInPlace = true;
  /// The innermost stride is 1 for the destination, and 0 or 1 for each source.
  Loops loops;
  BinaryOp op;
  Bounds clamp;

  bool IsSound() const {
    return loops.IsSound() && loops.stride[Loops::kOut][0] == 1 &&
           Within(0, 1, loops.stride[Loops::kA][0], loops.stride[Loops::kB][0]);
  }
  Loops& Rows() { return loops; }
  double Cycles() const { return kCyclesPerElement * loops.Iterations(); }
  void NeedForms(Forms& forms) const { forms.binary_ops |= Bit(op); }
};

template <BinaryOp kOp>
inline constexpr bool kHasBinary = (kForms.binary_ops & Bit(kOp)) != 0;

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
  const ptrdiff_t count = loops.size[0];
  const bool a_varies = loops.stride[Loops::kA][0] != 0;
  const bool b_varies = loops.stride[Loops::kB][0] != 0;
  const auto run = [&](const auto& function) {
    ForEachRun<V>(loops, [=](ptrdiff_t at_a, ptrdiff_t at_b, ptrdiff_t to) {
      const V first_a = storage[Loops::kA].Splat(a + at_a);
      const V first_b = storage[Loops::kB].Splat(b + at_b);
      ForEachVector<V>(count, [&](ptrdiff_t i, auto lanes) {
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

}  // namespace kiln::kernels
