// Kernels that combine real values along axes. They also serve quantised networks, between conversions, so they give
// the same bits on every instruction set: no multiply and add are fused, and sums have one order.
#pragma once

#include <cmath>
#include <cstddef>

#include "kernels/functions.h"
#include "kernels/vector.h"

namespace kiln::kernels {

/// Combines what term(offset, lanes) gives for `count` elements, into every lane. There are always 16 running totals.
template <class V, class Combine, class Term>
V TotalOfBlock(std::ptrdiff_t first, std::ptrdiff_t count, V identity, const Combine& combine, const Term& term) {
  constexpr int kVectors = 16 / V::kLanes;
  V totals[kVectors];
  for (V& total : totals) total = identity;
  ForEachVector<V>(count, [&](std::ptrdiff_t i, auto lanes) {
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
V TotalOfRun(std::ptrdiff_t size, V identity, const Combine& combine, const Term& term) {
  return TotalInBlocks(size, 16 * 256, identity, combine, [&](std::ptrdiff_t first, std::ptrdiff_t count) {
    return TotalOfBlock(first, count, identity, combine, term);
  });
}

template <class V, class Combine>
void ReduceWith(const ReduceParams& params, const float* input, float* output, float identity, const Combine& combine) {
  const Loops& loops = params.typed.loops;
  const V start = V::Splat(identity);
  ForEachVector<V>(params.output_count, [&](std::ptrdiff_t i, auto lanes) { lanes.Store(output + i, start); });
  if (loops.stride[Loops::kOut][0] == 0) {
    return ForEachRun<V>(loops, [&](std::ptrdiff_t from, std::ptrdiff_t, std::ptrdiff_t to) {
      const V total = TotalOfRun(loops.size[0], start, combine,
                                 [&](std::ptrdiff_t i, auto lanes) { return lanes.Load(input + from + i); });
      combine(total, V::Splat(output[to])).StoreFirst(output + to, 1);
    });
  }
  // Where the next loop is reduced, as in a mean over pixels, its total stays in registers.
  const bool next_is_reduced = loops.stride[Loops::kOut][1] == 0;
  const std::ptrdiff_t rows = next_is_reduced ? loops.size[1] : 1;
  const std::ptrdiff_t step = loops.stride[Loops::kA][1];
  ForEachOuterIndex<V>(loops, next_is_reduced ? 2 : 1, [&](std::ptrdiff_t from, std::ptrdiff_t, std::ptrdiff_t to) {
    ForEachVector<V>(loops.size[0], [&](std::ptrdiff_t i, auto lanes) {
      const V total = TotalInBlocks(rows, 2 * 256, start, combine, [&](std::ptrdiff_t first, std::ptrdiff_t count) {
        const auto row = [&](std::ptrdiff_t r) { return lanes.Load(input + from + i + (first + r) * step); };
        V even = start, odd = start;
        for (std::ptrdiff_t r = 0; r + 1 < count; r += 2) {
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

template <class V>
void Reduce(const ReduceParams& params, const float* input, float* output) {
  const ReduceOp op = params.typed.op;
  if (op == ReduceOp::kMax)
    return ReduceWith<V>(params, input, output, -INFINITY, [](V x, V total) { return V::Max(x, total); });
  if (op == ReduceOp::kMin)
    return ReduceWith<V>(params, input, output, INFINITY, [](V x, V total) { return V::Min(x, total); });
  if (op == ReduceOp::kProduct) return ReduceWith<V>(params, input, output, 1, [](V x, V total) { return x * total; });
  ReduceWith<V>(params, input, output, 0, [](V x, V total) { return x + total; });
  const int count = params.input_count / params.output_count;
  if (op != ReduceOp::kMean) return;
  ForEachVector<V>(params.output_count, [&](std::ptrdiff_t i, auto lanes) {
    lanes.Store(output + i, lanes.Load(output + i) / V::Splat(static_cast<float>(count)));
  });
}

/// `rows` counts along the first two axes of the output together.
template <class V>
void Resample(const ResampleParams& params, const float* input, const int32_t* indices, const float* weights,
              float* output, Interval rows) {
  const std::ptrdiff_t inner = params.axes.inner, taps = params.taps, count = params.count;
  input += rows.begin / count * inner * params.axes.size;
  for (std::ptrdiff_t row = rows.begin, index = row % count; row < rows.end; ++row) {
    ForEachVector<V>(inner, [&](std::ptrdiff_t i, auto lanes) {
      V sum = V::Splat(0);
      for (std::ptrdiff_t tap = index * taps; tap < (index + 1) * taps; ++tap) {
        sum = V::Splat(weights[tap]) * lanes.Load(input + indices[tap] * inner + i) + sum;
      }
      lanes.Store(output + row * inner + i, sum);
    });
    if (++index < count) continue;
    index = 0;
    input += inner * params.axes.size;
  }
}

/// A line whose elements follow each other.
template <class V>
struct DenseLine {
  std::ptrdiff_t size;

  /// Calls body(offset, lanes) for the elements.
  template <class Body>
  void ForEach(const Body& body) const {
    ForEachVector<V>(size, body);
  }
  /// Combines what term(offset, lanes) gives for each.
  template <class Combine, class Term>
  V Total(V identity, const Combine& combine, const Term& term) const {
    return TotalOfRun(size, identity, combine, term);
  }
};

/// The same for lines side by side, one in each lane.
template <class V>
struct ParallelLines {
  std::ptrdiff_t size, step;
  FirstLanes<V> lanes;

  template <class Body>
  void ForEach(const Body& body) const {
    for (std::ptrdiff_t i = 0; i < size; ++i) body(i * step, lanes);
  }
  template <class Combine, class Term>
  V Total(V identity, const Combine& combine, const Term& term) const {
    return TotalInBlocks(size, 256, identity, combine, [&](std::ptrdiff_t first, std::ptrdiff_t count) {
      V total = identity;
      for (std::ptrdiff_t i = first; i < first + count; ++i) total = combine(term(i * step, lanes), total);
      return total;
    });
  }
};

/// Calls body(input, output, lines) to cover the lines along the middle axis.
template <class V, class Body>
void ForEachLine(const AxisParams& axes, const float* input, float* output, const Body& body) {
  constexpr int kShort = 8;
  const std::ptrdiff_t size = axes.size, inner = axes.inner;
  if (inner == 1 && size <= kShort) {  // Such lines would leave most lanes idle, so they are laid side by side.
    for (std::ptrdiff_t first = 0; first < axes.outer; first += V::kLanes) {
      const int count = static_cast<int>(Least<std::ptrdiff_t>(V::kLanes, axes.outer - first));
      float block[kShort * V::kLanes];
      for (std::ptrdiff_t i = 0; i < size; ++i) {
        for (int line = 0; line < count; ++line) block[i * V::kLanes + line] = input[(first + line) * size + i];
      }
      body(block, block, ParallelLines<V>{size, V::kLanes, {count}});
      for (std::ptrdiff_t i = 0; i < size; ++i) {
        for (int line = 0; line < count; ++line) output[(first + line) * size + i] = block[i * V::kLanes + line];
      }
    }
    return;
  }
  for (int outer = 0; outer < axes.outer; ++outer, input += size * inner, output += size * inner) {
    if (inner == 1) body(input, output, DenseLine<V>{size});
    for (std::ptrdiff_t i = 0; inner > 1 && i < inner; i += V::kLanes) {
      body(input + i, output + i,
           ParallelLines<V>{size, inner, {static_cast<int>(Least<std::ptrdiff_t>(V::kLanes, inner - i))}});
    }
  }
}

/// May run in place. The deviations from a first mean correct that mean, so a large one does not cancel them away.
template <class V>
void LayerNorm(const LayerNormParams& params, const float* input, float* output) {
  ForEachLine<V>(params.axes, input, output, [&](const float* in, float* out, const auto& lines) {
    const auto mean_of = [&](const auto& function) {
      const V sum = lines.Total(
          V::Splat(0), [](V a, V b) { return a + b; },
          [&](std::ptrdiff_t i, auto lanes) { return function(lanes.Load(in + i)); });
      return sum / V::Splat(static_cast<float>(params.axes.size));
    };
    const V rough = mean_of([](V x) { return x; });
    const V error = mean_of([&](V x) { return x - rough; });
    float factors[V::kLanes];
    mean_of([&](V x) { return (x - rough - error) * (x - rough - error); }).Store(factors);
    for (float& factor : factors) factor = 1 / sqrtf(factor + params.epsilon);
    lines.ForEach([&](std::ptrdiff_t i, auto lanes) {
      lanes.Store(out + i, (lanes.Load(in + i) - rough - error) * V::Load(factors));
    });
  });
}

/// May run in place.
template <class V>
void Softmax(const AxisParams& params, const float* input, float* output) {
  ForEachLine<V>(params, input, output, [&](const float* in, float* out, const auto& lines) {
    const V largest = lines.Total(
        V::Splat(-INFINITY), [](V a, V b) { return V::Max(a, b); },
        [&](std::ptrdiff_t i, auto lanes) { return lanes.Load(in + i); });
    const V sum = lines.Total(
        V::Splat(0), [](V a, V b) { return a + b; },
        [&](std::ptrdiff_t i, auto lanes) {
          const V power = Functions<V, true>::GradualExp(lanes.Load(in + i) - largest);
          lanes.Store(out + i, power);
          return power;
        });
    lines.ForEach([&](std::ptrdiff_t i, auto lanes) { lanes.Store(out + i, lanes.Load(out + i) / sum); });
  });
}

}  // namespace kiln::kernels
