// Kernels that combine real values along windows or axes.
#pragma once

#include <cmath>
#include <cstddef>

#include "kernels/vector.h"
#include "kernels/window.h"

namespace kiln::kernels {

template <class V, class Storage, class T>
void PoolIn(Storage from, Storage to, const PoolParams& params, const T* input, T* output) {
  const WindowParams& window = params.window;
  const std::ptrdiff_t channels = params.channels;
  const std::ptrdiff_t row_step = channels * window.x.input * window.y.dilation;
  const std::ptrdiff_t column_step = channels * window.x.dilation;
  const bool mean = params.mean != 0;

  for (int image = 0; image < window.batch; ++image) {
    ForEachRectangle<V>(window, [&](const Rectangle& rectangle) {
      const int rows = rectangle.y.taps.count;
      const int columns = rectangle.x.taps.count;
      const V count = V::Splat(mean ? static_cast<float>(rows) * static_cast<float>(columns) : 1);
      ForEachTile<V, 1>(window, rectangle, channels, channels, [&](const Tile<1>& pixel, int) {
        ForEachVector<V>(channels, [&](std::ptrdiff_t c, auto lanes) {
          V total = V::Splat(mean ? 0 : -INFINITY);
          for (int ky = 0; ky < rows; ++ky) {
            for (int kx = 0; kx < columns; ++kx) {
              const V x = from.Load(input + pixel.input[0] + ky * row_step + kx * column_step + c, lanes);
              total = mean ? x + total : V::Max(x, total);
            }
          }
          to.Store(output + pixel.output[0] + c, total / count, lanes);
        });
      });
    });
    input += channels * window.y.input * window.x.input;
    output += channels * window.y.output * window.x.output;
  }
}

template <class V>
void Pool(const PoolParams& params, const float* input, float* output) {
  PoolIn<V>(FloatStorage<V>{}, FloatStorage<V>{}, params, input, output);
}

template <class V>
void QuantizedPool(const Quantized<PoolParams, 1>& q, const uint8_t* input, uint8_t* output) {
  PoolIn<V>(ByteStorage<V>(q.inputs[0]), ByteStorage<V>(q.output), q.params, input, output);
}

template <class V, class Combine>
void ReduceWith(const ReduceParams& params, const float* input, float* output, float identity, const Combine& combine) {
  const Loops& loops = params.typed.loops;
  const V start = V::Splat(identity);
  ForEachVector<V>(params.output_count, [&](std::ptrdiff_t i, auto lanes) { lanes.Store(output + i, start); });
  ForEachOuterIndex<V>(loops, 1, [&](std::ptrdiff_t from, std::ptrdiff_t, std::ptrdiff_t to) {
    const auto accumulate = [&](float* totals, const float* values, auto lanes) {
      lanes.Store(totals, combine(lanes.Load(values), lanes.Load(totals)));
    };
    if (loops.stride[Loops::kOut][0] != 0) {
      return ForEachVector<V>(
          loops.size[0], [&](std::ptrdiff_t i, auto lanes) { accumulate(output + to + i, input + from + i, lanes); });
    }
    // The innermost axis is reduced: one total for each lane, and then across the lanes.
    float totals[V::kLanes];
    start.Store(totals);
    ForEachVector<V>(loops.size[0], [&](std::ptrdiff_t i, auto lanes) { accumulate(totals, input + from + i, lanes); });
    V total = V::Splat(output[to]);
    for (const float x : totals) total = combine(V::Splat(x), total);
    total.StoreFirst(output + to, 1);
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
  for (int i = 0; op == ReduceOp::kMean && i < params.output_count; ++i) output[i] /= static_cast<float>(count);
}

template <class V>
void Resample(const ResampleParams& params, const float* input, const int32_t* indices, const float* weights,
              float* output) {
  const std::ptrdiff_t inner = params.axes.inner;
  for (int outer = 0; outer < params.axes.outer; ++outer, input += inner * params.axes.size) {
    for (std::ptrdiff_t first = 0; first < std::ptrdiff_t{params.count} * params.taps;
         first += params.taps, output += inner) {
      ForEachVector<V>(inner, [&](std::ptrdiff_t i, auto lanes) {
        V sum = V::Splat(0);
        for (std::ptrdiff_t tap = first; tap < first + params.taps; ++tap) {
          sum = V::MulAdd(V::Splat(weights[tap]), lanes.Load(input + indices[tap] * inner + i), sum);
        }
        lanes.Store(output + i, sum);
      });
    }
  }
}

/// Calls body(begin, end, step) with the offsets of each line along the middle axis.
template <class V, class Body>
void ForEachLine(const AxisParams& axes, const Body& body) {
  const std::ptrdiff_t length = std::ptrdiff_t{axes.inner} * axes.size;
  for (std::ptrdiff_t block = 0; block < axes.outer * length; block += length) {
    for (std::ptrdiff_t begin = block; begin < block + axes.inner; ++begin) body(begin, begin + length, axes.inner);
  }
}

/// May run in place. The variance is taken about the mean, in a second pass, so a large mean does not cancel it away.
template <class V>
void LayerNorm(const LayerNormParams& params, const float* input, float* output) {
  ForEachLine<V>(params.axes, [&](std::ptrdiff_t begin, std::ptrdiff_t end, std::ptrdiff_t step) {
    double sum = 0;
    for (std::ptrdiff_t i = begin; i < end; i += step) sum += input[i];
    const double mean = sum / params.axes.size;
    double squares = 0;
    for (std::ptrdiff_t i = begin; i < end; i += step) squares += (input[i] - mean) * (input[i] - mean);
    const double factor = 1 / sqrt(squares / params.axes.size + params.epsilon);
    for (std::ptrdiff_t i = begin; i < end; i += step) output[i] = static_cast<float>((input[i] - mean) * factor);
  });
}

/// May run in place.
template <class V>
void Softmax(const AxisParams& params, const float* input, float* output) {
  ForEachLine<V>(params, [&](std::ptrdiff_t begin, std::ptrdiff_t end, std::ptrdiff_t step) {
    float largest = -INFINITY;
    float sum = 0;
    for (std::ptrdiff_t i = begin; i < end; i += step) largest = input[i] > largest ? input[i] : largest;
    for (std::ptrdiff_t i = begin; i < end; i += step) {
      output[i] = expf(input[i] - largest);
      sum += output[i];
    }
    for (std::ptrdiff_t i = begin; i < end; i += step) output[i] /= sum;
  });
}

}  // namespace kiln::kernels
