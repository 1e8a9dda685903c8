// An LSTM, GRU or plain recurrent layer in float.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/common/recurrence.h"

namespace kiln::kernels {

/// The constants are a bias for each column, and then float panels as in packing.h.
struct FloatMatrixLayout {
  static constexpr int64_t ConstantBytes(int64_t columns, int64_t depth) { return columns * (1 + depth) * kFloatSize; }
  static constexpr int64_t ScratchBytes(int64_t, int64_t) { return 0; }
};

template <class V>
class FloatMatrix {
 public:
  FloatMatrix(const void* constants, int columns, int depth, float, void*)
      : bias_(static_cast<const float*>(constants)), columns_(columns), depth_(depth) {}

  [[gnu::noinline]] void Multiply(ProductRows rows, Interval columns, bool backwards) {
    rows_ = rows;
    CoverProduct<V>(*this, rows.count, columns, backwards);
  }

  template <int kRows, int kVectors>
  [[gnu::noinline, gnu::flatten]] void Block(ptrdiff_t row, ptrdiff_t column) const {
    const float* values[kRows];
    V sums[kRows][kVectors];
    ForEachSum(sums, [&](V& sum, int r, int v) {
      if (v == 0) values[r] = rows_.values + (row + r) * rows_.stride;
      sum = V::Load(bias_ + column + v * V::kLanes);
    });
    const float* weights = bias_ + columns_ + column / kPanelWidth * kPanelWidth * depth_ + column % kPanelWidth;
    ptrdiff_t at = 0;
    Accumulate(sums, values, at, 1, weights, kPanelWidth * depth_, depth_);
    ForEachSum(sums,
               [&](V& sum, int r, int v) { sum.Store(rows_.sums + (row + r) * columns_ + column + v * V::kLanes); });
  }

 private:
  const float* bias_;
  ptrdiff_t columns_, depth_;
  ProductRows rows_ = {};
};

struct Recurrent : RecurrentParams {
  static constexpr const char* kName = "recurrent";

  template <class List>
  void Operands(List& list) const {
    ListOperands<FloatMatrixLayout>(list);
  }

  template <class V>
  void Run(const float* input, const void* input_weights, const void* hidden_weights, const float* first_hidden,
           const float* first_cell, float* hidden, float* last_cell, float* sequence, float* scratch) const {
    Recur<V, FloatMatrix<V>>(
        *this, {input, input_weights, hidden_weights, first_hidden, first_cell, hidden, last_cell, sequence, scratch});
  }
};

}  // namespace kiln::kernels
