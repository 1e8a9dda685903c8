#pragma once

#include <math.h>
#include <stddef.h>

#include "kernels/common/reduce_params.h"
#include "kernels/common/reduction.h"

namespace kiln::kernels {

template <class V, class Combine>
void ReduceWith(const ReduceParams& params, const float* input, float* output, float identity, const Combine& combine) {
  const Loops& loops = params.loops;
  const V start = V::Splat(identity);
  ForEachVector<V>(params.output_count, [&](ptrdiff_t i, auto lanes) { lanes.Store(output + i, start); });
  if (loops.stride[Loops::kOut][0] == 0) {
    return ForEachRun<V>(loops, [&](ptrdiff_t from, ptrdiff_t, ptrdiff_t to) {
      const V total = TotalOfRun(loops.size[0], start, combine,
                                 [&](ptrdiff_t i, auto lanes) { return lanes.Load(input + from + i); });
      combine(total, V::Splat(output[to])).StoreFirst(output + to, 1);
    });
  }
  // Where the next loop is reduced, as in a mean over pixels, its accumulator stays in registers.
  const bool next_is_reduced = loops.stride[Loops::kOut][1] == 0;
  const ptrdiff_t rows = next_is_reduced ? loops.size[1] : 1;
  const ptrdiff_t step = loops.stride[Loops::kA][1];
  ForEachOuterIndex<V>(loops, next_is_reduced ? 2 : 1, [&](ptrdiff_t from, ptrdiff_t, ptrdiff_t to) {
    ForEachVector<V>(loops.size[0], [&](ptrdiff_t i, auto lanes) {
      const V total = TotalInBlocks(rows, 2 * 256, start, combine, [&](ptrdiff_t first, ptrdiff_t count) {
        const auto row = [&](ptrdiff_t r) { return lanes.Load(input + from + i + (first + r) * step); };
        V even = start, odd = start;
        for (ptrdiff_t r = 0; r + 1 < count; r += 2) {
          even = combine(row(r), even);
          odd = combine(row(r + 1), odd);
        }
        if (count % 2 != 0) even = combine(row(count - 1), even);
        return combine(odd, even);
      });
      lanes.Store(output + to + i, combine(total, lanes.Load(output + to + i)));
    });
  });
}

struct Reduce : ReduceParams {
  static constexpr const char* kName = "reduce";
  KILN_FIELDS(loops, op, input_count, output_count)

  template <class List>
  void Operands(List& list) const {
    ListOperands(list, kFloatSize);
  }

  template <class V>
  void Run(const float* input, float* output) const {
    if (op == ReduceOp::kMax)
      return ReduceWith<V>(*this, input, output, -INFINITY, [](V x, V total) { return V::Max(x, total); });
    if (op == ReduceOp::kMin)
      return ReduceWith<V>(*this, input, output, INFINITY, [](V x, V total) { return V::Min(x, total); });
    if (op == ReduceOp::kProduct) return ReduceWith<V>(*this, input, output, 1, [](V x, V total) { return x * total; });
    ReduceWith<V>(*this, input, output, 0, [](V x, V total) { return x + total; });
    const int count = input_count / output_count;
    if (op != ReduceOp::kMean) return;
    ForEachVector<V>(output_count, [&](ptrdiff_t i, auto lanes) {
      lanes.Store(output + i, lanes.Load(output + i) / V::Splat(static_cast<float>(count)));
    });
  }
};

}  // namespace kiln::kernels
