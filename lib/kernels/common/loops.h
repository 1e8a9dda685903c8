// Strided loop nests over two sources and a destination.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/common/definition.h"

namespace kiln::kernels {

inline constexpr int kMaxLoops = 8;

/// Nested loops, innermost first.
struct Loops {
  enum Operand : uint8_t { kA, kB, kOut, kOperands };
  int32_t size[kMaxLoops] = {1, 1, 1, 1, 1, 1, 1, 1};
  int32_t stride[kOperands][kMaxLoops] = {};
  int32_t first[kOperands] = {};
  KILN_FIELDS(size, stride, first)

  // These count in doubles, which cannot overflow and are exact at any size that fits a buffer.

  double Iterations() const {
    double count = 1;
    for (const int32_t length : size) count *= length;
    return count;
  }

  /// The elements from an operand's start up to the last that the loops touch.
  double Extent(Operand operand) const { return Farthest(operand, 1) + 1; }

  /// The operand `dense` must have an element for each iteration, which bounds a step's time by the size of its
  /// buffers.
  bool IsSound(Operand dense = kOut) const {
    for (const int32_t length : size) {
      if (length < 1) return false;
    }
    return AtLeast(0, Farthest(kA, -1), Farthest(kB, -1), Farthest(kOut, -1)) && Iterations() <= Extent(dense);
  }

  /// Implements Operands for a kernel with two sources.
  template <class List>
  void ListOperands(List& list, int source_bytes, int result_bytes) const {
    list.Input("a", source_bytes, Extent(kA));
    list.Input("b", source_bytes, Extent(kB));
    list.Output("output", result_bytes, Extent(kOut));
  }

  double Farthest(Operand operand, double direction) const {
    double offset = first[operand];
    for (int loop = 0; loop < kMaxLoops; ++loop) {
      if (direction * stride[operand][loop] > 0) offset += (size[loop] - 1.0) * stride[operand][loop];
    }
    return offset;
  }
};

/// An index of some outer loops, with the operands' offsets there.
struct OuterIndex {
  [[gnu::always_inline]] explicit OuterIndex(const Loops& loops)
      : offset{loops.first[0], loops.first[1], loops.first[2]} {}

  ptrdiff_t offset[Loops::kOperands];  // NOLINT(modernize-use-default-member-init): it depends on the loops.
  int32_t index[kMaxLoops] = {};
  bool done = false;
};

/// Steps to the next index of the loops from `first_loop` outwards, like an odometer.
[[gnu::noinline, maybe_unused]] static void Advance(OuterIndex& at, const Loops& loops, int first_loop) {
  for (int loop = first_loop; loop < kMaxLoops; ++loop) {
    const bool wraps = ++at.index[loop] == loops.size[loop];
    const ptrdiff_t steps = wraps ? 1 - loops.size[loop] : 1;
    for (int operand = 0; operand < Loops::kOperands; ++operand)
      at.offset[operand] += steps * loops.stride[operand][loop];
    if (!wraps) return;
    at.index[loop] = 0;
  }
  at.done = true;
}

/// Calls body(a, b, out) with the offsets at each of those indices.
template <class V, class Body>
void ForEachOuterIndex(const Loops& loops, int first_loop, const Body& body) {
  for (OuterIndex at(loops); !at.done; Advance(at, loops, first_loop))
    body(at.offset[Loops::kA], at.offset[Loops::kB], at.offset[Loops::kOut]);
}

/// The same for each run of the innermost loop. Runs are often short, so the loop around them stays in registers.
template <class V, class Body>
void ForEachRun(const Loops& loops, const Body& body) {
  const ptrdiff_t a_step = loops.stride[Loops::kA][1];
  const ptrdiff_t b_step = loops.stride[Loops::kB][1];
  const ptrdiff_t out_step = loops.stride[Loops::kOut][1];
  ForEachOuterIndex<V>(loops, 2, [&](ptrdiff_t a, ptrdiff_t b, ptrdiff_t out) {
    for (int left = loops.size[1]; left > 0; --left, a += a_step, b += b_step, out += out_step) body(a, b, out);
  });
}

}  // namespace kiln::kernels
