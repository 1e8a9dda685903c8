// Fused scaled dot-product attention: softmax(query · key * scale + mask) · value for each head. A few rows of scores
// at a time stay in cache, and the keys and values of a head are packed once.
#pragma once

#include <math.h>
#include <stddef.h>

#include "kernels/common/blocks.h"
#include "kernels/common/functions.h"

namespace kiln::kernels {

/// The strides of a tensor of [samples, heads, rows, columns].
struct HeadStrides {
  int32_t first, sample, head, row, column;
  KILN_FIELDS(first, sample, head, row, column)

  bool IsSound() const { return AtLeast(0, first, sample, head, row, column); }
  double Extent(double samples, double heads, double rows, double columns) const {
    return first + (samples - 1) * sample + (heads - 1) * head + (rows - 1) * row + (columns - 1) * column + 1;
  }
};

/// The micro-kernel, for Blocks: output = (input · panels) * each row's factor.
template <class V>
struct PanelProduct {
  const float* input;
  ptrdiff_t input_row;
  const float* panels;
  ptrdiff_t depth;
  const float* factors;
  float* output;
  ptrdiff_t output_row;

  template <class W, int kRows, int kVectors>
  [[gnu::noinline, gnu::flatten]] void Run(Interval range, ptrdiff_t channel, FirstLanes<W> last) const {
    const PanelProduct self = *this;
    const float* const panel = panels + channel / kPanelWidth * kPanelWidth * depth + channel % kPanelWidth;
    for (int first = range.begin; first < range.end; first += kRows) {
      const float* rows[kRows];
      W sums[kRows][kVectors];
      ForEachSum(sums, [&](W& sum, int r, int v) {
        if (v == 0) rows[r] = self.input + Least(first + r, range.end - 1) * self.input_row;
        sum = W::Splat(0);
      });
      ptrdiff_t at = 0;
      const float* weights = panel;
      Accumulate(sums, rows, at, 1, weights, self.depth * kPanelWidth, self.depth);
      ForEachSum(sums, [&](W& sum, int r, int v) {
        if (first + r >= range.end) return;
        float* const to = self.output + (first + r) * self.output_row + channel + v * W::kLanes;
        const W scaled = sum * W::Splat(self.factors[first + r]);
        v == kVectors - 1 ? last.Store(to, scaled) : scaled.Store(to);
      });
    }
  }
};

struct Attention {
  static constexpr const char* kName = "attention";
  static constexpr int kMostRows = 48;
  int32_t samples, heads, queries, keys, depth, width;
  /// The query is [queries, depth], the key [depth, keys], the value [keys, width] and the mask [queries, keys]. The
  /// columns of the query and mask are contiguous.
  HeadStrides query, key, value, mask;
  float scale;
  bool has_mask;
  /// A row whose softmax is NaN, as when it is all masked, gets weights of zero.
  bool zeroes_nan;
  /// The output is [samples, queries, heads, width], and otherwise [samples, heads, queries, width].
  bool interleaves_heads;
  KILN_FIELDS(samples, heads, queries, keys, depth, width, query, key, value, mask, scale, has_mask, zeroes_nan,
              interleaves_heads)

  template <class List>
  void Operands(List& list) const {
    list.Table("query", kFloatSize, query.Extent(samples, heads, queries, depth));
    list.Table("key", kFloatSize, key.Extent(samples, heads, depth, keys));
    list.Table("value", kFloatSize, value.Extent(samples, heads, keys, width));
    has_mask ? list.Table("mask", kFloatSize, mask.Extent(samples, heads, queries, keys)) : list.Absent("mask");
    list.Output("output", kFloatSize, samples, heads, queries, width);
    list.Scratch(kFloatSize * (KeyPanels() + ValuePanels() + Least<int64_t>(BlockRows(), queries) * ScoreRow()));
  }
  bool IsSound() const {
    return AtLeast(1, samples, heads, queries) && Within(1, 1 << 24, keys, depth, width) &&
           1.0 * samples * heads * queries <= INT32_MAX && query.IsSound() && key.IsSound() && value.IsSound() &&
           mask.IsSound() && query.column == 1 && (!has_mask || mask.column == 1);
  }
  Region Share(Part part) const { return {part.Of(int64_t{samples} * heads * queries), {0, width}}; }
  double Cycles() const { return 1.0 * samples * heads * queries * keys * (1 + (1.0 * depth + width) / kPanelWidth); }

  template <class V>
  void Run(const float* all_queries, const float* all_keys, const float* all_values, const float* all_masks,
           float* output, float* scratch, Region region) const {
    using Product = Blocks<V, V::kTileRows, V::kTileVectors>;
    float* const key_panels = scratch;
    float* const value_panels = key_panels + KeyPanels();
    float* const scores = value_panels + ValuePanels();
    const ptrdiff_t score_row = ScoreRow();
    for (ptrdiff_t index = region.rows.begin / queries; index * queries < region.rows.end; ++index) {
      const ptrdiff_t sample = index / heads, head = index % heads;
      const auto start = [&](const HeadStrides& of) { return of.first + sample * of.sample + head * of.head; };
      Pack<V>(all_keys + start(key), key, depth, keys, key_panels);
      Pack<V>(all_values + start(value), value, keys, width, value_panels);
      const ptrdiff_t output_row = interleaves_heads ? ptrdiff_t{heads} * width : width;
      float* const results = output + (interleaves_heads ? sample * queries * heads + head : index * queries) * width;

      const auto end = Least<ptrdiff_t>(region.rows.end - index * queries, queries);
      for (auto row = Most<ptrdiff_t>(region.rows.begin - index * queries, 0); row < end; row += BlockRows()) {
        const auto count = static_cast<int>(Least<ptrdiff_t>(end - row, BlockRows()));
        float factors[kMostRows];
        for (float& factor : factors) factor = scale;
        Product::Cover(PanelProduct<V>{all_queries + start(query) + row * query.row, query.row, key_panels, depth,
                                       factors, scores, score_row},
                       count, {0, keys});
        for (int i = 0; i < count; ++i)
          factors[i] = Exponentiate<V>(scores + i * score_row,
                                       has_mask ? all_masks + start(mask) + (row + i) * mask.row : nullptr);
        Product::Cover(
            PanelProduct<V>{scores, score_row, value_panels, keys, factors, results + row * output_row, output_row},
            count, {0, width});
      }
    }
  }

  [[gnu::always_inline]] int BlockRows() const { return keys <= 512 ? kMostRows : kMostRows / 2; }
  [[gnu::always_inline]] int64_t KeyPanels() const { return depth * PadTo(keys, kPanelWidth); }
  [[gnu::always_inline]] int64_t ValuePanels() const { return keys * PadTo(width, kPanelWidth); }
  /// An odd number of cache lines keeps the rows from conflicting in the same cache sets.
  [[gnu::always_inline]] int64_t ScoreRow() const { return PadTo(keys, kPanelWidth) | kPanelWidth; }

  template <class V>
  [[gnu::noinline]] static void Pack(const float* matrix, const HeadStrides& strides, ptrdiff_t rows, ptrdiff_t columns,
                                     float* panels) {
    const ptrdiff_t down = strides.row, across = strides.column;
    for (ptrdiff_t first = 0; first < columns; first += kPanelWidth, panels += rows * kPanelWidth) {
      const auto count = Least<ptrdiff_t>(columns - first, kPanelWidth);
      if (across == 1 && count == kPanelWidth) {
        for (ptrdiff_t row = 0; row < rows; ++row) {
          for (int i = 0; i < kPanelWidth; i += V::kLanes)
            V::Load(matrix + row * down + first + i).Store(panels + row * kPanelWidth + i);
        }
        continue;
      }
      for (ptrdiff_t i = 0; i < count; ++i) {
        for (ptrdiff_t row = 0; row < rows; ++row)
          panels[row * kPanelWidth + i] = matrix[(first + i) * across + row * down];
      }
      for (ptrdiff_t row = 0; count < kPanelWidth && row < rows; ++row) {
        for (ptrdiff_t i = count; i < kPanelWidth; ++i) panels[row * kPanelWidth + i] = 0;
      }
    }
  }

  /// Replaces a row of scores with exp(score + mask - max), and returns the factor that makes those its softmax.
  template <class V>
  [[gnu::noinline, gnu::flatten]] float Exponentiate(float* scores, const float* masks) const {
    const ptrdiff_t count = keys;
    V most = V::Splat(-INFINITY);
    ForEachVector<V>(count, [&](ptrdiff_t i, auto lanes) {
      V score = lanes.Load(scores + i);
      if (masks != nullptr) score = score + lanes.Load(masks + i);
      score = lanes.Keep(score, V::Splat(-INFINITY));
      score.Store(scores + i);
      most = V::Max(score, most);
    });
    float parts[V::kLanes];
    most.Store(parts);
    float largest = parts[0];
    for (const float part : parts) largest = Most(largest, part);
    V sums = V::Splat(0);
    for (ptrdiff_t i = 0; i < count; i += V::kLanes) {
      const V power = Functions<V>::Exp(V::Load(scores + i) - V::Splat(largest));
      power.Store(scores + i);
      sums = sums + power;
    }
    sums.Store(parts);
    float sum = 0;
    for (const float part : parts) sum += part;
    if (sum > 0 || !zeroes_nan) return 1 / sum;
    for (ptrdiff_t i = 0; i < count; i += V::kLanes) V::Splat(0).Store(scores + i);
    return 1;
  }
};

}  // namespace kiln::kernels
