#pragma once

#include "kiln/ir/op.h"
#include "kiln/ir/ops/elementwise.h"

namespace kiln {

/// A recurrent layer over all its time steps. Importers give loops, and a target that has this op raises them to it
/// with RecognizeRecurrentLayers.
///
/// Operands: the input [T, B, I], its weights [G * H, I] and bias [G * H], the hidden state's weights [G * H, H] and
/// bias [G * H], the initial hidden state [B, H], and for an LSTM the initial cell state. Results: the last hidden
/// state, for an LSTM the last cell state, and with `keeps_sequence` the hidden states of all steps [T, B, H].
struct Recurrent {
  static constexpr OpInfo kInfo = {.name = "recurrent", .inputs = OpInfo::kOneOrMore, .has_weights = true};
  static constexpr size_t kHiddenWeights = 3, kHiddenBias = 4, kFirstState = 5;

  /// With x[g] and h[g] the products of the input and the hidden state for gate g, each with its bias, and s[g] their
  /// sum:
  enum class Cell : uint8_t {
    kTanh,           // h = tanh(s[0])
    kRelu,           // h = max(s[0], 0)
    kGru,            // z, r = sigmoid(s[0], s[1]);  n = tanh(x[2] + r h[2]);  h = n + z (h - n)
    kGruResetFirst,  // The same, but n = tanh(s[2]), in which r h takes the place of the hidden state.
    kLstm,           // i, f, o = sigmoid(s[0], s[1], s[2]);  c = f c + i tanh(s[3]);  h = o tanh(c)
  };
  /// Quantisation of a state at each time step: it is clamped, then rounded to a multiple of `step` unless that is 0.
  struct Rounding {
    Range clamp;
    float step = 0;
    static constexpr auto Fields() {
      return std::tuple{Field{"clamp", &Rounding::clamp}, Field{"step", &Rounding::step}};
    }
  };

  Cell cell = Cell::kTanh;
  bool keeps_sequence = false;
  Rounding hidden_rounding, cell_rounding;
  static constexpr auto Fields() {
    return std::tuple{Field{"cell", &Recurrent::cell}, Field{"keeps_sequence", &Recurrent::keeps_sequence},
                      Field{"hidden_rounding", &Recurrent::hidden_rounding},
                      Field{"cell_rounding", &Recurrent::cell_rounding}};
  }

  static bool IsWeights(size_t operand) { return operand == 1 || operand == kHiddenWeights; }
  int64_t gates() const { return cell == Cell::kLstm ? 4 : cell >= Cell::kGru ? 3 : 1; }
  size_t states() const { return cell == Cell::kLstm ? 2 : 1; }

  StatusOr<std::vector<TensorType>> InferTypes(Types inputs) const;
  void Evaluate(Tensors inputs, std::span<Tensor> results) const;
  int64_t Macs(Types inputs, const TensorType& result) const;
};
std::string_view Name(Recurrent::Cell cell);
constexpr Recurrent::Cell Last(Recurrent::Cell) { return Recurrent::Cell::kLstm; }

}  // namespace kiln
