// A dynamically quantised dense layer: floats in and out, with int8 weights. It quantises its input at run time, a few
// rows at a time. With u = byte - kInputOffset, the sum of (byte - zero) * (weight - weight_zero) is
//
//   sum(u * weight) - weight_zero * sum(u) + (kInputOffset - zero) * sum(weight - weight_zero)
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/common/blocks.h"
#include "kernels/common/dynamic_range.h"
#include "kernels/common/epilogue.h"
#include "kernels/common/forms.h"

namespace kiln::kernels {

/// The weights start with a header of kPanelWidth int32, of which the first says whether all of them lie in [-64, 64].
/// These rows follow, with a column for each padded channel, and then panels as for a quantised convolution.
enum DynamicRow : uint8_t { kDynamicScale, kDynamicSum, kDynamicZero, kDynamicRows };

/// Whether V::Ints has SmallDot(four bytes, weights, sum): a faster Dot for weights in [-64, 64].
template <class V, class = void>
inline constexpr bool kHasSmallDot = false;
template <class V>
inline constexpr bool kHasSmallDot<V, decltype(void(V::Ints::kHasSmallDot))> = V::Ints::kHasSmallDot;

inline constexpr int kDynamicBatch = 96;

/// The micro-kernel, for Blocks: a batch of quantised rows times the weights.
template <class V, bool kSmall>
struct DynamicProduct {
  EpilogueWriter<V, float> writer;
  const float* table;
  ptrdiff_t columns, depth, row_bytes;
  const uint8_t* bytes;
  int first_row;
  const ByteEncoding* encodings;
  const int32_t* byte_sums;

  template <class W, int kRows, int kVectors>
  [[gnu::noinline, gnu::flatten]] void Run(Interval range, ptrdiff_t channel, FirstLanes<W> last) const {
    using Ints = typename W::Ints;
    const ptrdiff_t panel_size = kPanelWidth * depth;
    const int8_t* const panel = reinterpret_cast<const int8_t*>(table + kDynamicRows * columns) +
                                channel / kPanelWidth * panel_size + channel % kPanelWidth * 4;
    auto prefetcher = Prefetcher<W>::Of(panel, panel_size, (range.size() + kRows - 1) / kRows);
    for (int first = range.begin; first < range.end; first += kRows) {
      const auto row = [&](int r) { return Least(first + r, range.end - 1); };
      const uint8_t* rows[kRows];
      Ints sums[kRows][kVectors];
      ForEachSum(sums, [&](Ints& sum, int r, int v) {
        if (v == 0) rows[r] = bytes + row(r) * row_bytes;
        sum = Ints::Splat(0);
      });
      ptrdiff_t at = 0;
      for (const int8_t* weights = panel; weights != panel + panel_size; weights += 4 * kPanelWidth, at += 4) {
        ForEachSum(sums, [&](Ints& sum, int r, int v) {
          const int8_t* const vector = weights + VectorOffset<W>(v, panel_size, 4);
          if constexpr (kSmall) {
            sum = Ints::SmallDot(rows[r] + at, Ints::Load(vector), sum);
          } else {
            sum = Ints::Dot(Ints::SplatInputs(rows[r] + at), Ints::LoadWeights(vector), sum);
          }
        });
        prefetcher.Step();
      }
      W floats[kRows][kVectors];
      ForEachSum(floats, [&](W& y, int r, int v) {
        const float* const column = table + channel + v * W::kLanes;
        const ByteEncoding encoding = encodings[row(r)];
        const Ints sum =
            sums[r][v] - Ints::Load(column + kDynamicZero * columns) * Ints::Splat(byte_sums[row(r)]) +
            Ints::Load(column + kDynamicSum * columns) * Ints::Splat(Ints::kInputOffset - encoding.zero_point);
        y = sum.ToFloats() * (W::Load(column + kDynamicScale * columns) * W::Splat(encoding.scale)) +
            W::Load(writer.Row(kBias) + channel + v * W::kLanes);
      });
      writer.Store(floats, ConsecutivePixels<V>{first_row + first}, range.end - first, channel, last);
    }
  }
};

struct DynamicDense {
  static constexpr const char* kName = "dynamic_dense";
  int32_t rows, depth, outputs;
  /// Whether each row has an encoding of its own, or all share one.
  bool per_row;
  Epilogue epilogue;
  KILN_FIELDS(rows, depth, outputs, per_row, epilogue)

  /// Only the fields that the table's layout and EpilogueWriter read.
  [[gnu::always_inline]] ConvParams AsConv() const {
    ConvParams params{};
    params.groups = 1;
    params.group_outputs = params.output_channels = outputs;
    params.epilogue = epilogue;
    return params;
  }
  int64_t WeightBytes() const {
    return kInt32Size * kPanelWidth +
           PadTo(outputs, kPanelWidth) * (kInt32Size * int64_t{kDynamicRows} + PadTo(depth, 4));
  }
  /// An odd number of cache lines keeps the rows from conflicting in the same cache sets.
  [[gnu::always_inline]] int64_t RowBytes() const { return PadTo(depth, 64) | 64; }

  template <class List>
  void Operands(List& list) const {
    list.Table("input", kFloatSize, rows, depth);
    list.Table("table", kFloatSize, TableSize(AsConv()));
    list.Table("weights", kFloatSize, WeightBytes() / kFloatSize);
    epilogue.residual_channels > 0 ? list.Table("residual", kFloatSize, rows, epilogue.residual_channels)
                                   : list.Absent("residual");
    list.Output("output", kFloatSize, rows, outputs);
    list.Scratch(Least<int64_t>(rows, kDynamicBatch) * RowBytes());
  }
  bool IsSound() const {
    return AtLeast(1, rows, outputs) && Within(1, kMaxQuantizedDepth, depth) && epilogue.residual_channels >= 0;
  }
  Region Share(Part part) const {
    const Part whole = {0, 1};
    const bool by_rows = rows >= 16 * part.count;
    return {(by_rows ? part : whole).Of(rows), (by_rows ? whole : part).Of(outputs, kPanelWidth)};
  }
  double Cycles() const { return (rows + 2.0) * (0.3 * depth + 4) * outputs / kPanelWidth; }
  void NeedForms(Forms& forms) const {
    forms.unary_ops |= Bit(epilogue.activation);
    forms.general_epilogue |= NeedsGeneralEpilogue(AsConv());
  }

  template <class V>
  void Run(const float* input, const float* table, const int32_t* weights, const float* residual, float* output,
           uint8_t* bytes, Region region) const {
    const EpilogueWriter<V, float> writer(AsConv(), {input, table, residual, output, nullptr}, 0);
    const auto padded_depth = static_cast<ptrdiff_t>(PadTo(depth, 4));
    ByteEncoding encodings[kDynamicBatch];
    int32_t byte_sums[kDynamicBatch];
    const ByteEncoding shared = per_row ? ByteEncoding{} : EncodingOf<V>(input, ptrdiff_t{rows} * depth);
    const int batches = (region.rows.size() + kDynamicBatch - 1) / kDynamicBatch;
    for (int batch = 0; batch < batches; ++batch) {
      const Interval some = Part{batch, batches}.Of(region.rows.size(), 12);
      const int first = region.rows.begin + some.begin;
      for (int i = 0; i < some.size(); ++i) {
        const float* const from = input + ptrdiff_t{first + i} * depth;
        uint8_t* const to = bytes + i * RowBytes();
        encodings[i] = per_row ? EncodingOf<V>(from, depth) : shared;
        const ByteStorage<V> storage(encodings[i]);
        ForEachVector<V>(depth, [&](ptrdiff_t k, auto lanes) { storage.Store(to + k, lanes.Load(from + k), lanes); });
        for (ptrdiff_t k = depth; k < padded_depth; ++k) to[k] = 0;  // Its weight is the zero point.
        byte_sums[i] = V::SumBytes(to, padded_depth, 1, 0) - V::Ints::kInputOffset * static_cast<int32_t>(padded_depth);
      }
      const auto* const own_table = reinterpret_cast<const float*>(weights + kPanelWidth);
      const auto columns = static_cast<ptrdiff_t>(PadTo(outputs, kPanelWidth));
      const auto row_bytes = static_cast<ptrdiff_t>(RowBytes());
      if constexpr (kHasSmallDot<V>) {
        if (weights[0] != 0) {
          const DynamicProduct<V, true> product{writer, own_table, columns,   padded_depth, row_bytes,
                                                bytes,  first,     encodings, byte_sums};
          Blocks<V, V::kDotRows, V::kDotVectors>::Cover(product, some.size(), region.channels);
          continue;
        }
      }
      const DynamicProduct<V, false> product{writer, own_table, columns,   padded_depth, row_bytes,
                                             bytes,  first,     encodings, byte_sums};
      Blocks<V, V::kDotRows, V::kDotVectors>::Cover(product, some.size(), region.channels);
    }
  }
};

}  // namespace kiln::kernels
