// Float reductions along an axis. They also run inside quantised networks, between conversions, so they must give the
// same bits on every instruction set: no multiply and add are fused, and the order of summation is fixed.
#pragma once

#include <stddef.h>

#include "kernels/common/axes.h"
#include "kernels/common/vector.h"

namespace kiln::kernels {

/// Reduces term(offset, lanes) over `count` elements, and broadcasts the result. There are 16 accumulators, whatever
/// the vector's width.
template <class V, class Combine, class Term>
V TotalOfBlock(ptrdiff_t first, ptrdiff_t count, V identity, const Combine& combine, const Term& term) {
  constexpr int kVectors = 16 / V::kLanes;
  V totals[kVectors];
  for (V& total : totals) total = identity;
  ForEachVector<V>(count, [&](ptrdiff_t i, auto lanes) {
    V& total = totals[i / V::kLanes % kVectors];
    total = combine(lanes.Keep(term(first + i, lanes), identity), total);
  });
  for (int left = kVectors; left > 1; left /= 2) {
    for (int v = 0; v < left; v += 2) {
      totals[v / 2] = combine(V::Evens(totals[v], totals[v + 1]), V::Odds(totals[v], totals[v + 1]));
    }
  }
  V total = totals[0];
  for (int left = V::kLanes; left > 1; left /= 2) total = combine(V::Evens(total, total), V::Odds(total, total));
  return total;
}

template <class V, class Combine, class Term>
V TotalOfRun(ptrdiff_t size, V identity, const Combine& combine, const Term& term) {
  return TotalInBlocks(size, 16 * 256, identity, combine, [&](ptrdiff_t first, ptrdiff_t count) {
    return TotalOfBlock(first, count, identity, combine, term);
  });
}

/// A line along the reduced axis, whose elements are contiguous.
template <class V>
struct DenseLine {
  ptrdiff_t size;

  /// Calls body(offset, lanes) for the elements.
  template <class Body>
  void ForEach(const Body& body) const {
    ForEachVector<V>(size, body);
  }
  /// Reduces term(offset, lanes) over the elements.
  template <class Combine, class Term>
  V Total(V identity, const Combine& combine, const Term& term) const {
    return TotalOfRun(size, identity, combine, term);
  }
};

/// The same interface for several strided lines, one in each lane.
template <class V>
struct ParallelLines {
  ptrdiff_t size, step;
  FirstLanes<V> lanes;

  template <class Body>
  void ForEach(const Body& body) const {
    for (ptrdiff_t i = 0; i < size; ++i) body(i * step, lanes);
  }
  template <class Combine, class Term>
  V Total(V identity, const Combine& combine, const Term& term) const {
    return TotalInBlocks(size, 256, identity, combine, [&](ptrdiff_t first, ptrdiff_t count) {
      V total = identity;
      for (ptrdiff_t i = first; i < first + count; ++i) total = combine(term(i * step, lanes), total);
      return total;
    });
  }
};

/// Calls body(input, output, lines) to cover the lines along the middle axis.
template <class V, class Body>
void ForEachLine(const Axes& axes, const float* input, float* output, const Body& body) {
  constexpr int kShortLine = 8;
  const ptrdiff_t size = axes.size, inner = axes.inner;
  if (inner == 1 && size <= kShortLine) {  // Short lines would leave most lanes idle, so each gets a lane instead.
    for (ptrdiff_t first = 0; first < axes.outer; first += V::kLanes) {
      const int count = static_cast<int>(Least<ptrdiff_t>(V::kLanes, axes.outer - first));
      float block[kShortLine * V::kLanes];
      for (ptrdiff_t i = 0; i < size; ++i) {
        for (int line = 0; line < count; ++line) block[i * V::kLanes + line] = input[(first + line) * size + i];
      }
      body(block, block, ParallelLines<V>{size, V::kLanes, {count}});
      for (ptrdiff_t i = 0; i < size; ++i) {
        for (int line = 0; line < count; ++line) output[(first + line) * size + i] = block[i * V::kLanes + line];
      }
    }
    return;
  }
  for (int outer = 0; outer < axes.outer; ++outer, input += size * inner, output += size * inner) {
    if (inner == 1) body(input, output, DenseLine<V>{size});
    for (ptrdiff_t i = 0; inner > 1 && i < inner; i += V::kLanes) {
      body(input + i, output + i,
           ParallelLines<V>{size, inner, {static_cast<int>(Least<ptrdiff_t>(V::kLanes, inner - i))}});
    }
  }
}

}  // namespace kiln::kernels
