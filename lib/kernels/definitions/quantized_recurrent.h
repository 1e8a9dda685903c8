// A recurrent layer with int8 weights. Each row of the input and the hidden state is quantised dynamically, with an
// encoding of its own. Gates and states stay float. With u = byte - kInputOffset, a column's accumulator is
//
//   sum(u * weight) - weight_zero * sum(u) + (kInputOffset - row_zero) * sum(weight - weight_zero)
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "kernels/common/recurrence.h"

namespace kiln::kernels {

/// The constants are a table with these rows, and then quantised panels as in packing.h.
struct ByteMatrixLayout {
  enum TableRow : uint8_t { kBiases, kScales, kWeightZeros, kWeightSums, kTableRows };
  /// Precedes each quantised row in scratch memory.
  struct RowHeader {
    float scale;
    int32_t zero_point, sum;
  };

  static constexpr int64_t ConstantBytes(int64_t columns, int64_t depth) {
    return columns * (4 * kTableRows + PadTo(depth, 4));
  }
  static constexpr int64_t RowBytes(int64_t depth) { return int64_t{sizeof(RowHeader)} + PadTo(depth, 4); }
  static constexpr int64_t ScratchBytes(int64_t rows, int64_t depth) { return rows * RowBytes(depth); }
};

template <class V>
class ByteMatrix : ByteMatrixLayout {
 public:
  ByteMatrix(const void* constants, int columns, int depth, float step, void* scratch)
      : table_(static_cast<const float*>(constants)),
        scratch_(static_cast<uint8_t*>(scratch)),
        columns_(columns),
        depth_(depth),
        step_(step) {}

  [[gnu::noinline]] void Multiply(ProductRows rows, Interval columns, bool backwards) {
    sums_ = rows.sums;
    for (ptrdiff_t row = 0; row < rows.count; ++row) Quantize(rows.values + row * rows.stride, row);
    CoverProduct<V>(*this, rows.count, columns, backwards);
  }

  template <int kRows, int kVectors>
  [[gnu::noinline, gnu::flatten]] void Block(ptrdiff_t row, ptrdiff_t column) const {
    const auto depth = static_cast<ptrdiff_t>(PadTo(depth_, 4));
    const uint8_t* bytes[kRows];
    Ints sums[kRows][kVectors];
    ForEachSum(sums, [&](Ints& sum, int r, int v) {
      if (v == 0) bytes[r] = BytesOf(row + r);
      sum = Ints::Splat(0);
    });
    const int8_t* weights = reinterpret_cast<const int8_t*>(table_ + kTableRows * columns_) +
                            column / kPanelWidth * kPanelWidth * depth + column % kPanelWidth * 4;
    ptrdiff_t at = 0;
    do {
      ForEachSum(sums, [&](Ints& sum, int r, int v) {
        sum = Ints::Dot(Ints::SplatInputs(bytes[r] + at),
                        Ints::LoadWeights(weights + VectorOffset<V>(v, kPanelWidth * depth, 4)), sum);
      });
      weights += 4 * kPanelWidth;
    } while ((at += 4) < depth);
    ForEachSum(sums, [&](Ints& sum, int r, int v) {
      RowHeader header;
      memcpy(&header, bytes[r] - sizeof(header), sizeof(header));
      const float* const table = table_ + column + v * V::kLanes;
      const Ints whole =
          sum - Ints::Load(table + kWeightZeros * columns_) * Ints::Splat(header.sum) +
          Ints::Load(table + kWeightSums * columns_) * Ints::Splat(Ints::kInputOffset - header.zero_point);
      (whole.ToFloats() * (V::Load(table + kScales * columns_) * V::Splat(header.scale)) +
       V::Load(table + kBiases * columns_))
          .Store(sums_ + (row + r) * columns_ + column + v * V::kLanes);
    });
  }

 private:
  using Ints = typename V::Ints;  // NOLINT(readability-redundant-typename): generated source is C++17.

  uint8_t* BytesOf(ptrdiff_t row) const { return scratch_ + row * RowBytes(depth_) + sizeof(RowHeader); }

  // A row with a NaN or an infinity gets the scale NaN, which spreads to all its results.
  void Quantize(const float* values, ptrdiff_t row) const {
    V lows = V::Splat(0), highs = lows, poison = lows;
    ForEachVector<V>(depth_, [&](ptrdiff_t i, auto lanes) {
      const V x = lanes.Load(values + i);
      lows = V::Min(x, lows);
      highs = V::Max(x, highs);
      poison = V::IfNan(x * V::Splat(0), poison);
    });
    for (int lanes = V::kLanes; lanes > 1; lanes /= 2) {
      lows = V::Min(V::Evens(lows, lows), V::Odds(lows, lows));
      highs = V::Max(V::Evens(highs, highs), V::Odds(highs, highs));
      poison = V::Evens(poison, poison) + V::Odds(poison, poison);
    }
    float low = 0, high = 0, nan_or_zero = 0;
    lows.StoreFirst(&low, 1), highs.StoreFirst(&high, 1), poison.StoreFirst(&nan_or_zero, 1);

    const float span = high / UINT8_MAX - low / UINT8_MAX;
    RowHeader header = {(span <= step_ * 1.001F ? step_ : span) + 1e-37F + nan_or_zero, 0, 0};
    if (nan_or_zero == 0) header.zero_point = static_cast<int32_t>(0.5F - low / header.scale);
    const ByteStorage<V> storage({header.scale, header.zero_point});
    uint8_t* const bytes = BytesOf(row);
    const auto depth = static_cast<ptrdiff_t>(PadTo(depth_, 4));
    memset(bytes + depth - 4, 0, 4);
    ForEachVector<V>(depth_, [&](ptrdiff_t i, auto lanes) { storage.Store(bytes + i, lanes.Load(values + i), lanes); });
    header.sum = V::SumBytes(bytes, depth, 1, 0) - static_cast<int32_t>(Ints::kInputOffset * depth);
    memcpy(bytes - sizeof(header), &header, sizeof(header));
  }

  const float* table_;
  uint8_t* scratch_;
  ptrdiff_t columns_, depth_;
  float step_;
  float* sums_ = nullptr;
};

struct QuantizedRecurrent : RecurrentParams {
  static constexpr const char* kName = "quantized_recurrent";

  template <class List>
  void Operands(List& list) const {
    ListOperands<ByteMatrixLayout>(list);
  }
  bool IsSound() const { return RecurrentParams::IsSound() && Most(inputs, units) <= kMaxQuantizedDepth; }

  template <class V>
  void Run(const float* input, const void* input_weights, const void* hidden_weights, const float* first_hidden,
           const float* first_cell, float* hidden, float* last_cell, float* sequence, float* scratch) const {
    Recur<V, ByteMatrix<V>>(
        *this, {input, input_weights, hidden_weights, first_hidden, first_cell, hidden, last_cell, sequence, scratch});
  }
};

}  // namespace kiln::kernels
