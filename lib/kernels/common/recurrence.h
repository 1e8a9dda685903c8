// What the float and int8 recurrent kernels share: all but the matrix products. ir/ops/recurrent.h has the equations.
//
// A row of accumulators has each gate's units in turn, each gate padded to a multiple of kPanelWidth. The input is
// multiplied for `chunk` time steps at once. That reads its weights once for them all, yet scratch memory does not grow
// with the sequence.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "kernels/common/blocks.h"
#include "kernels/common/functions.h"

namespace kiln::kernels {

KILN_ENUM(Cell, kTanh, kRelu, kGru, kGruResetFirst, kLstm)

struct StateRounding {
  Bounds clamp;
  float step;
  KILN_FIELDS(clamp, step)
};

struct RecurrentParams {
  Cell cell;
  int32_t steps, batch, inputs, units, chunk;
  bool keeps_sequence;
  StateRounding hidden_rounding, cell_rounding;
  float input_step;  // If it is not 0, the inputs are known to be multiples of it.
  KILN_FIELDS(cell, steps, batch, inputs, units, chunk, keeps_sequence, hidden_rounding, cell_rounding, input_step)

  static constexpr bool kInPlace = true;  // The states are worked on in scratch memory.

  constexpr int64_t PaddedUnits() const { return PadTo(units, kPanelWidth); }
  constexpr int64_t Columns() const { return (cell == Cell::kLstm ? 4 : cell >= Cell::kGru ? 3 : 1) * PaddedUnits(); }
  constexpr int64_t ChunkRows() const { return int64_t{chunk} * batch; }
  /// The accumulators of the input for a chunk and of the hidden state, and two states.
  constexpr int64_t WorkingFloats() const { return (ChunkRows() + batch) * Columns() + 2 * batch * PaddedUnits(); }

  bool IsSound() const {
    return AtLeast(1, steps, batch, inputs, units) && Within(1, steps, chunk) &&
           4.0 * Most(inputs, units) * PaddedUnits() <= INT32_MAX && 4.0 * chunk * batch * PaddedUnits() <= INT32_MAX;
  }

  template <class Layout, class List>
  void ListOperands(List& list) const {
    const bool has_cell = cell == Cell::kLstm;
    list.Input("input", kFloatSize, steps, batch, inputs);
    list.Table("input_weights", kFloatSize, Layout::ConstantBytes(Columns(), inputs) / kFloatSize);
    list.Table("hidden_weights", kFloatSize, Layout::ConstantBytes(Columns(), units) / kFloatSize);
    list.Input("first_hidden", kFloatSize, batch, units);
    has_cell ? list.Input("first_cell", kFloatSize, batch, units) : list.Absent("first_cell");
    list.Output("hidden", kFloatSize, batch, units);
    has_cell ? list.Output("cell", kFloatSize, batch, units) : list.Absent("cell");
    keeps_sequence ? list.Output("sequence", kFloatSize, steps, batch, units) : list.Absent("sequence");
    list.Scratch(WorkingFloats() * kFloatSize + Layout::ScratchBytes(ChunkRows(), Most(inputs, units)));
  }
};

struct RecurrentOperands {
  const float* input;
  const void *input_weights, *hidden_weights;
  const float *first_hidden, *first_cell;
  float *hidden, *cell, *sequence, *scratch;
};

/// The rows that a product reads, and where their results go.
struct ProductRows {
  const float* values;
  int count;
  ptrdiff_t stride;
  float* sums;
};

/// Covers the rows and columns with register tiles, by calls of matrix.Block<kRows, kVectors>(row, column). Every other
/// time step goes `backwards`, and so starts with the weights that the step before left in the cache.
template <class V, class Matrix>
void CoverProduct(const Matrix& matrix, int rows, Interval columns, bool backwards) {
  constexpr int kRows = V::kLanes == kPanelWidth ? 8 : 4, kWide = V::kLanes == kPanelWidth ? 4 : 8;
  const int tiled_rows = rows - rows % kRows;
  const int blocks = columns.size() / (kWide * V::kLanes), rest = columns.begin + blocks * kWide * V::kLanes;
  for (int column = columns.begin; tiled_rows > 0 && column < columns.end; column += 2 * V::kLanes) {
    // The last tile may overlap the one before. Columns that fill only one vector are left to the loop below.
    const int first = Least(column, columns.end - 2 * V::kLanes);
    for (int row = 0; first >= columns.begin && row < tiled_rows; row += kRows)
      matrix.template Block<kRows, 2>(row, first);
  }
  for (int row = columns.size() >= 2 * V::kLanes ? tiled_rows : 0; row < rows; ++row) {
    for (int block = 0; block < blocks; ++block)
      matrix.template Block<1, kWide>(row,
                                      columns.begin + (backwards ? blocks - 1 - block : block) * kWide * V::kLanes);
    for (int column = rest; column < columns.end; column += V::kLanes) matrix.template Block<1, 1>(row, column);
  }
}

/// The gates of one sequence at one time step. `x` and `h` are the accumulators from the input and the hidden state.
/// The states are padded to PaddedUnits.
template <class V>
struct Gates {
  using F = Functions<V>;
  const RecurrentParams& p;
  const float *x, *h;
  float *hidden, *second;  // An LSTM's cell state, or the hidden state times the reset gate.

  V Sum(int gate, ptrdiff_t unit) const {
    return V::Load(x + gate * p.PaddedUnits() + unit) + V::Load(h + gate * p.PaddedUnits() + unit);
  }

  static V Rounded(V value, const StateRounding& rounding) {
    const V clamped = Clamper<V>(rounding.clamp)(value), step = V::Splat(rounding.step), rounder = V::Splat(0x1.8p23F);
    return rounding.step > 0 ? (clamped / step + rounder - rounder) * step : clamped;
  }

  [[gnu::noinline, gnu::flatten]] void Reset() const {
    for (ptrdiff_t unit = 0; unit < p.units; unit += V::kLanes)
      (F::Sigmoid(Sum(1, unit)) * V::Load(hidden + unit)).Store(second + unit);
  }

  [[gnu::noinline, gnu::flatten]] void Advance() const {
    const ptrdiff_t candidate = 2 * p.PaddedUnits();
    for (ptrdiff_t unit = 0; unit < p.units; unit += V::kLanes) {
      V next = Sum(0, unit);
      if (p.cell == Cell::kLstm) {
        const V kept = F::Sigmoid(Sum(1, unit)) * V::Load(second + unit);
        const V cell = Rounded(kept + F::Sigmoid(next) * F::Tanh(Sum(3, unit)), p.cell_rounding);
        cell.Store(second + unit);
        next = F::Sigmoid(Sum(2, unit)) * F::Tanh(cell);
      } else if (p.cell >= Cell::kGru) {
        const V reset = p.cell == Cell::kGru ? F::Sigmoid(Sum(1, unit)) : V::Splat(1);
        const V fresh = F::Tanh(V::Load(x + candidate + unit) + reset * V::Load(h + candidate + unit));
        next = fresh + F::Sigmoid(next) * (V::Load(hidden + unit) - fresh);
      } else {
        next = p.cell == Cell::kTanh ? F::Tanh(next) : V::Max(V::Splat(0), next);
      }
      Rounded(next, p.hidden_rounding).Store(hidden + unit);
    }
  }
};

/// Matrix has:
///
///   Matrix(constants, columns, depth, step, scratch)   `step` is as RecurrentParams::input_step
///   void Multiply(ProductRows, Interval columns, bool backwards)
template <class V, class Matrix>
void Recur(const RecurrentParams& p, const RecurrentOperands& at) {
  const auto padded = static_cast<int>(p.PaddedUnits()), columns = static_cast<int>(p.Columns());
  const ptrdiff_t batch = p.batch, row_bytes = ptrdiff_t{p.units} * kFloatSize;
  float* const from_input = at.scratch;
  float* const from_hidden = from_input + p.ChunkRows() * columns;
  float* const hidden = from_hidden + batch * columns;
  float* const second = hidden + batch * padded;
  Matrix input_weights(at.input_weights, columns, p.inputs, p.input_step, second + batch * padded);
  Matrix hidden_weights(at.hidden_weights, columns, p.units, p.hidden_rounding.step, second + batch * padded);

  memset(hidden, 0, 2 * batch * padded * kFloatSize);
  for (ptrdiff_t row = 0; row < batch; ++row) {
    memcpy(hidden + row * padded, at.first_hidden + row * p.units, row_bytes);
    if (at.first_cell != nullptr) memcpy(second + row * padded, at.first_cell + row * p.units, row_bytes);
  }
  for (int step = 0; step < p.steps; ++step) {
    if (step % p.chunk == 0) {
      const int rows = Least(p.chunk, p.steps - step) * p.batch;
      input_weights.Multiply({at.input + step * batch * p.inputs, rows, p.inputs, from_input}, {0, columns}, false);
    }
    const auto gates = [&](ptrdiff_t row) {
      return Gates<V>{p, from_input + (step % p.chunk * batch + row) * columns, from_hidden + row * columns,
                      hidden + row * padded, second + row * padded};
    };
    const int plain_columns = p.cell == Cell::kGruResetFirst ? 2 * padded : columns;
    hidden_weights.Multiply({hidden, p.batch, padded, from_hidden}, {0, plain_columns}, step % 2 != 0);
    if (plain_columns < columns) {
      for (ptrdiff_t row = 0; row < batch; ++row) gates(row).Reset();
      hidden_weights.Multiply({second, p.batch, padded, from_hidden}, {plain_columns, columns}, false);
    }
    for (ptrdiff_t row = 0; row < batch; ++row) {
      gates(row).Advance();
      if (at.sequence != nullptr)
        memcpy(at.sequence + (step * batch + row) * p.units, hidden + row * padded, row_bytes);
    }
  }
  for (ptrdiff_t row = 0; row < batch; ++row) {
    memcpy(at.hidden + row * p.units, hidden + row * padded, row_bytes);
    if (at.cell != nullptr) memcpy(at.cell + row * p.units, second + row * padded, row_bytes);
  }
}

}  // namespace kiln::kernels
