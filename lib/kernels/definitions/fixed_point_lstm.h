// TFLite Micro's integer LSTM. The input and the hidden state are uint8, and the cell state is int16 with a scale that
// is a power of two. The gates, in the order input, forget, output and cell, take Q3.12 and give Q0.15.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "kernels/common/fixed_point_matrix.h"

namespace kiln::kernels {

struct FixedPointLstm {
  static constexpr const char* kName = "fixed_point_lstm";
  FixedPointMatrix of_input, of_hidden;
  int32_t steps, batch;
  bool keeps_sequence;
  int32_t cell_exponent;  // Of the cell state's scale.
  StoredRange cell_range;
  Multiplier hidden_multiplier;  // From Q0.30.
  StoredRange hidden_range;
  KILN_FIELDS(of_input, of_hidden, steps, batch, keeps_sequence, cell_exponent, cell_range, hidden_multiplier,
              hidden_range)

  /// The table has sigmoid(i / 24) in Q0.16 for each i up to 255.
  template <class List>
  void Operands(List& list) const {
    const int32_t units = of_hidden.depth;
    list.Table("input", kByteSize, steps, batch, of_input.depth);
    list.Table("input_weights", kInt32Size, of_input.ConstantBytes() / kInt32Size);
    list.Table("hidden_weights", kInt32Size, of_hidden.ConstantBytes() / kInt32Size);
    list.Table("sigmoids", 2, 256);
    list.Table("first_hidden", kByteSize, batch, units);
    list.Table("first_cell", 2, batch, units);
    list.Output("hidden", kByteSize, batch, units);
    list.Output("cell", 2, batch, units);
    keeps_sequence ? list.Output("sequence", kByteSize, steps, batch, units) : list.Absent("sequence");
    list.Scratch(of_input.ScratchBytes() + of_hidden.ScratchBytes());
  }
  bool IsSound() const {
    return of_input.IsSound() && of_hidden.IsSound() && of_input.rows == 4 * of_hidden.depth &&
           of_hidden.rows == of_input.rows && AtLeast(1, steps, batch) && Within(-29, 0, cell_exponent) &&
           cell_range.zero == 0 && Within(INT16_MIN, INT16_MAX, cell_range.min, cell_range.max) &&
           hidden_multiplier.IsSound() && hidden_range.IsOfBytes();
  }
  static bool IsIntegerOnly() { return true; }

  void Run(const uint8_t* input, const void* input_weights, const void* hidden_weights, const uint16_t* sigmoids,
           const uint8_t* first_hidden, const int16_t* first_cell, uint8_t* hidden, int16_t* cell, uint8_t* sequence,
           uint8_t* scratch) const {
    const ptrdiff_t units = of_hidden.depth, count = batch * units;
    for (ptrdiff_t i = 0; i < count; ++i) hidden[i] = first_hidden[i], cell[i] = first_cell[i];
    for (ptrdiff_t step = 0; step < steps; ++step) {
      for (ptrdiff_t at = 0; at < count; at += units, input += of_input.depth) {
        const int32_t* const x = of_input.Times(input, input_weights, scratch);
        const int32_t* const h = of_hidden.Times(hidden + at, hidden_weights, scratch + of_input.ScratchBytes());
        for (ptrdiff_t unit = 0; unit < units; ++unit)
          UpdateUnit(x + unit, h + unit, sigmoids, hidden[at + unit], cell[at + unit]);
      }
      if (keeps_sequence) CopyForwards(sequence + step * count, hidden, count);
    }
  }

 private:
  static constexpr int32_t ToInt16(int32_t x) { return Least<int32_t>(Most<int32_t>(x, INT16_MIN), INT16_MAX); }

  /// The table at |position| / 2^bits, by linear interpolation, with `bits` more fractional bits.
  static int32_t Interpolate(const uint16_t* table, int32_t position, int bits, int32_t beyond) {
    const int32_t magnitude = position < 0 ? -position : position, index = magnitude >> bits;
    if (index >= 255) return beyond << bits;
    return (table[index] << bits) + (magnitude & ((1 << bits) - 1)) * (table[index + 1] - table[index]);
  }

  // These two take 3 x, with x in Q3.12. Halves round away from the curve's centre.
  static int32_t Sigmoid(const uint16_t* table, int32_t triple) {
    const int32_t upper = Interpolate(table, triple, 9, 0xFFFE);
    return (triple >= 0 ? upper + (1 << 9) : (1 << 25) - upper + (1 << 9) - 1) >> 10;
  }
  /// tanh(x) = 2 sigmoid(2 x) - 1
  static int32_t Tanh(const uint16_t* table, int32_t triple) {
    const int32_t magnitude = Interpolate(table, triple, 8, 0xFFFF) - (1 << 23);
    return (triple >= 0 ? magnitude + (1 << 7) : (1 << 7) - 1 - magnitude) >> 8;
  }

  void UpdateUnit(const int32_t* x, const int32_t* h, const uint16_t* table, uint8_t& hidden, int16_t& cell) const {
    const auto gate = [&](ptrdiff_t which) {
      return 3 * ToInt16(ToInt16(x[which * of_hidden.depth]) + ToInt16(h[which * of_hidden.depth]));
    };
    constexpr int32_t kHalf = 1 << 30;
    const int32_t kept = ToInt16(Rescale(Sigmoid(table, gate(1)) * cell, {kHalf, -14}));
    const int32_t taken =
        ToInt16(Rescale(Sigmoid(table, gate(0)) * Tanh(table, gate(3)), {kHalf, -29 - cell_exponent}));
    cell = static_cast<int16_t>(cell_range.Store(kept + taken));
    const int left = 12 + cell_exponent;
    const int32_t triple = left >= 0 ? cell * (3 << left) : (3 * cell + (1 << (-left - 1))) >> -left;
    hidden = static_cast<uint8_t>(
        hidden_range.Store(Rescale(Tanh(table, triple) * Sigmoid(table, gate(2)), hidden_multiplier)));
  }
};

}  // namespace kiln::kernels
