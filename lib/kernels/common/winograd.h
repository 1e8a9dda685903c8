// 3x3 convolution by Winograd's minimal filtering (Lavin and Gray, 2016). A tile of kTile x kTile outputs is a
// transform of the elementwise product of its transformed input and the transformed filter, which takes 4 multiplies
// for each output instead of 9 with tiles of 2, and 2.25 with tiles of 4. Over all channels, each position of the
// transformed tile is then one matrix product.
#pragma once

#include <math.h>
#include <stddef.h>

#include "kernels/common/blocks.h"
#include "kernels/common/epilogue.h"

namespace kiln::kernels {

template <class V, int kTile>
class WinogradConvolver {
 public:
  WinogradConvolver(const ConvParams& params, const ConvOperands& operands)
      : params_(params),
        epilogue_(params, operands, 0),
        input_(static_cast<const float*>(operands.input)),
        weights_(static_cast<const float*>(operands.constants) + TableSize(params)),
        inputs_(PadTo(params.group_inputs, kPanelWidth)),
        outputs_(PadTo(params.group_outputs, kPanelWidth)),
        input_tile_(WinogradTileSize(params, params.group_inputs)),
        output_tile_(WinogradTileSize(params, params.group_outputs)),
        transformed_(static_cast<float*>(operands.scratch)),
        products_(transformed_ + params.winograd_tiles * input_tile_) {}

  void Compute(Region region) const {
    Corner corners[kWinogradTiles];
    int count = 0;
    for (int y = region.rows.begin; y < region.rows.end; y += kTile) {
      for (int x = 0; x < params_.window.x.output; x += kTile) {
        corners[count] = {y, x};
        if (TransformInput(corners[count], transformed_ + count * input_tile_)) {
          ++count;
        } else {
          ComputeDirectly({y, x}, region);
        }
        const bool is_last = y + kTile >= region.rows.end && x + kTile >= params_.window.x.output;
        if (count < (is_last ? 1 : params_.winograd_tiles)) continue;
        Blocks<V, kBlockTiles, V::kTileVectors>::Cover(*this, count, region.channels);
        for (int tile = 0; tile < count; ++tile)
          TransformOutput(corners[tile], products_ + tile * output_tile_, region);
        count = 0;
      }
    }
  }

  // The micro-kernel, for Blocks. Scratch memory has room for whole vectors, so `last` needs no mask.
  template <class W, int kRows, int kVectors>
  [[gnu::noinline, gnu::flatten]] void Run(Interval tiles, ptrdiff_t channel, FirstLanes<W> /*last*/) const {
    const ptrdiff_t depth = params_.group_inputs;
    const ptrdiff_t panel_size = kSide * kSide * depth * kPanelWidth;
    const float* const panel = weights_ + channel / kPanelWidth * panel_size + channel % kPanelWidth;
    auto prefetcher =
        Prefetcher<W>::Of(panel, Most<ptrdiff_t>(depth, 64) * kPanelWidth, (tiles.size() + kRows - 1) / kRows);
    for (ptrdiff_t position = 0; position < kSide * kSide; ++position) {
      for (int first = tiles.begin; first < tiles.end; first += kRows) {
        const float* rows[kRows];
        W sums[kRows][kVectors];
        ForEachSum(sums, [&](W& sum, int r, int v) {
          if (v == 0) rows[r] = transformed_ + Least(first + r, tiles.end - 1) * input_tile_;
          sum = W::Splat(0);
        });
        ptrdiff_t at = position * inputs_;
        const float* weights = panel + position * depth * kPanelWidth;
        Accumulate(sums, rows, at, 1, weights, panel_size, depth, &prefetcher);
        ForEachSum(sums,
                   [&, to = products_ + position * outputs_ + channel, stride = output_tile_](W& sum, int r, int v) {
                     if (first + r < tiles.end) sum.Store(to + (first + r) * stride + v * W::kLanes);
                   });
      }
    }
  }

 private:
  static constexpr int kSide = kTile + 2;
  // The rows of a register tile. They divide kWinogradTiles, so that a full batch takes one pass over the weights.
  static constexpr int kBlockTiles = V::kTileRows == 6 ? 4 : V::kTileRows;
  static constexpr float kA = kWinogradPoints[0], kB = kWinogradPoints[1];

  struct Corner {
    int y, x;
  };

  static V Plus(V sum, float factor, V x) { return V::MulAdd(V::Splat(factor), x, sum); }

  // The input transform B^T d, along one axis and in place.
  static void InputLine(V (&d)[kSide]) {
    if constexpr (kTile == 2) {
      const V difference = d[2] - d[1];
      d[0] = d[0] - d[2];
      d[3] = d[3] - d[1];
      d[1] = d[1] + d[2];
      d[2] = difference;
    } else {
      const V even_a = Plus(d[4], -kB * kB, d[2]), odd_a = Plus(d[3], -kB * kB, d[1]);
      const V even_b = Plus(d[4], -kA * kA, d[2]), odd_b = Plus(d[3], -kA * kA, d[1]);
      d[0] = Plus(Plus(d[4], -kA * kA - kB * kB, d[2]), kA * kA * kB * kB, d[0]);
      d[5] = Plus(Plus(d[5], -kA * kA - kB * kB, d[3]), kA * kA * kB * kB, d[1]);
      d[1] = Plus(even_a, kA, odd_a);
      d[2] = Plus(even_a, -kA, odd_a);
      d[3] = Plus(even_b, kB, odd_b);
      d[4] = Plus(even_b, -kB, odd_b);
    }
  }

  // The output transform A^T m, along one axis. It leaves the results in the first kTile places.
  static void OutputLine(V (&m)[kSide]) {
    const V sum_a = m[1] + m[2], difference_a = m[1] - m[2];
    if constexpr (kTile == 2) {
      m[0] = m[0] + sum_a;
      m[1] = difference_a + m[3];
    } else {
      const V sum_b = m[3] + m[4], difference_b = m[3] - m[4];
      m[0] = m[0] + sum_a + sum_b;
      m[1] = Plus(difference_a * V::Splat(kA), kB, difference_b);
      m[2] = Plus(sum_a * V::Splat(kA * kA), kB * kB, sum_b);
      m[3] = Plus(Plus(m[5], kA * kA * kA, difference_a), kB * kB * kB, difference_b);
    }
  }

  // False if an input is NaN, infinite or beyond about 1e19, which the transforms would spread over the whole tile.
  [[gnu::noinline, gnu::flatten]] bool TransformInput(Corner corner, float* tile) const {
    const WindowParams& window = params_.window;
    const int top = corner.y - window.y.pad_before;
    const int left = corner.x - window.x.pad_before;
    const ptrdiff_t row = params_.input.row, pixel = params_.input.pixel, stride = inputs_;
    const Interval rows = {-top, window.y.input - top}, columns = {-left, window.x.input - left};
    const float* const input = input_;
    V squares = V::Splat(0);  // Of the four transformed corners, which between them depend on every input.
    for (int channel = 0, end = params_.group_inputs; channel < end; channel += V::kLanes) {
      const FirstLanes<V> lanes{Least(V::kLanes, end - channel)};
      V across[kSide][kSide];
      for (int y = 0; y < kSide; ++y) {
        const bool inside = y >= rows.begin && y < rows.end;
        const ptrdiff_t first = (top + y) * row + left * pixel + channel;
        V line[kSide];
        Unrolled<kSide>([&](int x) {
          line[x] =
              inside && x >= columns.begin && x < columns.end ? lanes.Load(input + (first + x * pixel)) : V::Splat(0);
        });
        InputLine(line);
        Unrolled<kSide>([&](int x) { across[y][x] = line[x]; });
      }
      Unrolled<kSide>([&](int x) {
        V line[kSide];
        Unrolled<kSide>([&](int y) { line[y] = across[y][x]; });
        InputLine(line);
        Unrolled<kSide>([&](int y) { line[y].Store(tile + (y * kSide + x) * stride + channel); });
        if (x == 0 || x == kSide - 1)
          squares = V::MulAdd(line[0], line[0], V::MulAdd(line[kSide - 1], line[kSide - 1], squares));
      });
    }
    for (int width = V::kLanes; width > 1; width /= 2) squares = V::Evens(squares, squares) + V::Odds(squares, squares);
    float total = 0;
    squares.StoreFirst(&total, 1);
    return total < INFINITY;
  }

  // Inverts the filter transform along one axis: gives tap `index` of 3, where at(i) is transformed element i.
  template <class At>
  static V FilterTap(int index, const At& at) {
    if (index == 0) return at(0) * V::Splat(kTile == 2 ? 1 : kA * kA * kB * kB);
    return index == 1 ? (at(1) - at(2)) * V::Splat(kTile == 2 ? 1 : kA * (kA * kA - kB * kB)) : at(kSide - 1);
  }

  // The fallback for such a tile: a direct convolution, with the filters recovered from the transformed ones.
  [[gnu::noinline, gnu::cold]] void ComputeDirectly(Corner corner, Region region) const {
    const WindowParams& window = params_.window;
    const ptrdiff_t depth = params_.group_inputs;
    for (int channel = region.channels.begin; channel < region.channels.end; channel += V::kLanes) {
      const float* const panel =
          weights_ + channel / kPanelWidth * (kSide * kSide * depth * kPanelWidth) + channel % kPanelWidth;
      V sums[kTile][kTile][1];
      for (int i = 0; i < kTile * kTile; ++i) sums[i / kTile][i % kTile][0] = V::Load(epilogue_.Row(kBias) + channel);
      for (ptrdiff_t step = 0; step < 9 * depth; ++step) {
        const int tap = static_cast<int>(step % 9);
        const V weight = FilterTap(tap / 3, [&](int y) {
          return FilterTap(tap % 3,
                           [&](int x) { return V::Load(panel + ((y * kSide + x) * depth + step / 9) * kPanelWidth); });
        });
        for (int i = 0; i < kTile * kTile; ++i) {
          const ptrdiff_t y = corner.y + i / kTile + tap / 3 - window.y.pad_before;
          const ptrdiff_t x = corner.x + i % kTile + tap % 3 - window.x.pad_before;
          if (y < 0 || y >= window.y.input || x < 0 || x >= window.x.input) continue;
          V& sum = sums[i / kTile][i % kTile][0];
          sum = Plus(sum, input_[y * params_.input.row + x * params_.input.pixel + step / 9], weight);
        }
      }
      for (int y = 0; y < kTile && corner.y + y < region.rows.end; ++y)
        StoreRow(sums[y], {corner.y + y, corner.x}, channel, region);
    }
  }

  void StoreRow(V (&sums)[kTile][1], Corner first, int channel, Region region) const {
    const int width = params_.window.x.output;
    epilogue_.Store(sums, ConsecutivePixels<V>{(first.y - region.rows.begin) * width + first.x}, width - first.x,
                    channel, FirstLanes<V>{Least(V::kLanes, region.channels.end - channel)});
  }

  [[gnu::noinline, gnu::flatten]] void TransformOutput(Corner corner, const float* tile, Region region) const {
    const int rows = Least(kTile, region.rows.end - corner.y);
    const ptrdiff_t stride = outputs_;
    for (int channel = region.channels.begin; channel < region.channels.end; channel += V::kLanes) {
      V down[kTile][kSide];
      Unrolled<kSide>([&](int x) {
        V line[kSide];
        Unrolled<kSide>([&](int y) { line[y] = V::Load(tile + (y * kSide + x) * stride + channel); });
        OutputLine(line);
        Unrolled<kTile>([&](int y) { down[y][x] = line[y]; });
      });
      Unrolled<kTile>([&](int y) {
        if (y >= rows) return;
        OutputLine(down[y]);
        V sums[kTile][1];
        ForEachSum(sums, [&](V& sum, int x, int) { sum = down[y][x] + V::Load(epilogue_.Row(kBias) + channel); });
        StoreRow(sums, {corner.y + y, corner.x}, channel, region);
      });
    }
  }

  const ConvParams& params_;
  EpilogueWriter<V, float> epilogue_;
  const float* input_;
  const float* weights_;
  ptrdiff_t inputs_, outputs_;  // Padded.
  ptrdiff_t input_tile_, output_tile_;
  float* transformed_;
  float* products_;
};

template <class V, int kTile>
void Winograd(const ConvParams& params, const ConvOperands& operands, Region region) {
  WinogradConvolver<V, kTile>(params, operands).Compute(region);
}

}  // namespace kiln::kernels
