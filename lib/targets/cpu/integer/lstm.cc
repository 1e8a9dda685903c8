// TFLite's integer LSTM, from a quantised model or from calibration.
#include <cmath>

#include "kernels/definitions/fixed_point_lstm.h"
#include "targets/cpu/integer/filters.h"
#include "targets/cpu/integer/functions.h"
#include "targets/cpu/integer/multipliers.h"
#include "targets/cpu/integer/recurrent.h"

namespace kiln::cpu {
namespace {

std::vector<TensorType> RealTypes(Types types) {
  std::vector<TensorType> real;
  for (const TensorType& type : types) real.push_back(type.Real());
  return real;
}

// Operands and results are those of Recurrent. The input and the hidden state are uint8, and the cell state int16.
struct IntegerLstm {
  static constexpr OpInfo kInfo = {
      .name = "cpu.integer_lstm", .inputs = 7, .has_weights = true, .sees_stored_values = true};
  static constexpr size_t kHidden = Recurrent::kFirstState, kCell = kHidden + 1;
  Recurrent layer;
  static constexpr auto Fields() { return std::tuple{Field{"layer", &IntegerLstm::layer}}; }

  static int CellExponent(const TensorType& cell) { return std::ilogb(ScaleOf(cell)); }

  StatusOr<std::vector<TensorType>> InferTypes(Types inputs) const {
    KILN_ASSIGN_OR_RETURN(std::vector<TensorType> results, layer.InferTypes(RealTypes(inputs)));
    const TensorType& cell = inputs[kCell];
    if (!IsStoredAs(inputs[0], DType::kUInt8) || !IsStoredAs(inputs[kHidden], DType::kUInt8) ||
        !IsSignedMatrix(inputs[1]) || !IsSignedMatrix(inputs[Recurrent::kHiddenWeights]) ||
        !IsStoredAs(cell, DType::kInt16) || ZeroOf(cell) != 0 || !kernels::Within(-29, 0, CellExponent(cell)) ||
        ScaleOf(cell) != std::ldexp(1.0, CellExponent(cell))) {
      return Invalid("its operands are not stored as an integer LSTM's are");
    }
    for (size_t i = 0; i < results.size(); ++i)
      results[i] = (i == 1 ? cell : inputs[kHidden]).WithShape(results[i].shape);
    return results;
  }
  Status Evaluate(Tensors inputs, std::span<Tensor> results) const {
    std::vector<TensorType> types;
    for (const Tensor& result : results) types.push_back(result.type());
    KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> computed, Op(layer).Evaluate(inputs, types));
    std::ranges::copy(computed, results.begin());
    return OkStatus();
  }
  int64_t Macs(Types inputs, const TensorType& result) const { return layer.Macs(inputs, result); }
};

// The quantised type of a state that gets `rounding` at each time step. Its first value may be a float constant.
TensorType StateType(const Value* first, const Recurrent::Rounding& rounding, DType dtype) {
  if (first->type().has_one_scale()) return IsBytes(first->type()) ? AsUnsigned(first->type()) : first->type();
  const int32_t zero = dtype == DType::kUInt8 ? Narrow(std::lround(-rounding.clamp.min / rounding.step)) : 0;
  return {dtype, first->shape(), Quantization::PerTensor(rounding.step, zero)};
}

// An identity that makes the quantiser find an encoding for its operand.
struct Calibrated {
  static constexpr OpInfo kInfo = {.name = "cpu.calibrated"};

  StatusOr<TensorType> InferType(Types inputs) const { return inputs[0]; }
  void Evaluate(Tensors inputs, Tensor& result) const { result = inputs[0]; }
};

// Calibration compiles with the default options, so this converter is registered even without --arithmetic integer.
KILN_REGISTER_CONVERTER(kCpu, Converter<Calibrated>{.precision = Precision::kPreferQuantized,
                                                    .has_integer_form =
                                                        [](NodeRef<Calibrated> node) {
                                                          return ShareOneEncoding(std::array{node.input()->type(),
                                                                                             node.result()->type()}) ||
                                                                 !node.result()->type().quantization;
                                                        },
                                                    .fix_ranges = ShareResultRange,
                                                    .convert = ConvertToView});

// Fixed ranges for the states: the hidden state lies in [-1, 1], and beyond 16 the cell state has long saturated its
// tanh. Where that clipping harms the network, as in one that counts, held-out validation shows it.
Op WithIntegerRoundings(const Node& node) {
  constexpr float kHiddenStep = 0x1p-7F, kCellStep = 0x1p-11F;
  const Range hidden = {INT8_MIN * kHiddenStep, INT8_MAX * kHiddenStep};
  Recurrent layer = *node.op().as<Recurrent>();
  if (layer.cell != Recurrent::Cell::kLstm || layer.hidden_rounding.step != 0 || layer.cell_rounding.step != 0 ||
      layer.hidden_rounding.clamp.Then(hidden) != hidden) {
    return layer;
  }
  layer.hidden_rounding = {hidden, kHiddenStep};
  layer.cell_rounding = {layer.cell_rounding.clamp.Then({INT16_MIN * kCellStep, INT16_MAX * kCellStep}), kCellStep};
  return layer;
}

Match CalibrateLstmInput(NodeRef<Recurrent> layer, Rewriter& rewriter) {
  if (Producer<Calibrated>(layer.input()) || WithIntegerRoundings(layer) == layer.node().op())
    return NoMatch("it cannot become an integer LSTM, or is marked already");
  std::vector<Value*> operands(layer.node().inputs().begin(), layer.node().inputs().end());
  KILN_ASSIGN_OR_RETURN(operands[0], rewriter.Add(Calibrated{}, {operands[0]}));
  KILN_ASSIGN_OR_RETURN(const Value* last, rewriter.Rebuild(layer, *layer, operands));
  return rewriter.ReplaceAll(layer, ResultsOf(last->producer()));
}

Match RecognizeIntegerLstm(NodeRef<Recurrent> layer, Rewriter& rewriter) {
  const NodeRef<Convert> dequantized = Producer<Convert>(layer.input());
  Value* const input = dequantized && !layer.input()->type().quantization ? dequantized.input() : layer.input();
  if (layer->cell != Recurrent::Cell::kLstm || layer->hidden_rounding.step <= 0 || layer->cell_rounding.step <= 0 ||
      !IsBytes(input->type())) {
    return NoMatch("not an LSTM of bytes with quantised states");
  }
  std::vector<Value*> operands(layer.node().inputs().begin(), layer.node().inputs().end());
  std::vector<TensorType> types = layer.node().input_types();
  operands[0] = input;
  types[0] = AsUnsigned(input->type());
  types[IntegerLstm::kHidden] = StateType(operands[IntegerLstm::kHidden], layer->hidden_rounding, DType::kUInt8);
  types[IntegerLstm::kCell] = StateType(operands[IntegerLstm::kCell], layer->cell_rounding, DType::kInt16);
  const IntegerLstm lstm{*layer};
  if (!Validate(types[IntegerLstm::kHidden]).ok() || !lstm.InferTypes(types).ok() ||
      ScaleOf(types[IntegerLstm::kHidden]) != layer->hidden_rounding.step ||
      ScaleOf(types[IntegerLstm::kCell]) != layer->cell_rounding.step) {
    return NoMatch("its weights or states are of other types");
  }
  for (size_t i = 0; i < operands.size(); ++i) {
    // A conversion next to the network's state lets that be stored as integers.
    Value* const source = i >= IntegerLstm::kHidden ? SkipReshape(operands[i]) : operands[i];
    KILN_ASSIGN_OR_RETURN(operands[i], rewriter.StoreAs(source, types[i].WithShape(source->shape())));
    if (source->shape() == types[i].shape) continue;
    KILN_ASSIGN_OR_RETURN(operands[i], rewriter.Add(Reshape{types[i].shape}, {operands[i]}));
  }
  KILN_ASSIGN_OR_RETURN(const Value* hidden, rewriter.Rebuild(layer, lstm, operands));
  return rewriter.ReplaceAll(layer, ResultsOf(hidden->producer()));
}

StatusOr<Layer> LstmLayer(NodeRef<IntegerLstm> lstm, kernels::CoreKind core) {
  const TensorType &hidden = lstm.input(IntegerLstm::kHidden)->type(), &cell = lstm.input(IntegerLstm::kCell)->type();
  constexpr double kGateScale = 0x1p-12;
  const auto packed = [&](const TensorType& input, size_t operand) {
    return Filters(*lstm.input(operand)->constant(), *lstm.input(operand + 1)->constant(), input, kGateScale)
        .PackTiles(TraitsOf(core).lone_tile);
  };
  KILN_ASSIGN_OR_RETURN(Tensor of_input, packed(lstm.input()->type(), 1));
  KILN_ASSIGN_OR_RETURN(Tensor of_hidden, packed(hidden, Recurrent::kHiddenWeights));
  const auto truncated = [&](float bound) {
    return static_cast<int32_t>(std::clamp<double>(bound / ScaleOf(cell), INT16_MIN, INT16_MAX));
  };
  const Range clip = lstm->layer.cell_rounding.clamp;
  const kernels::FixedPointLstm kernel{.of_input = MatrixOf(lstm.input(1), core),
                                       .of_hidden = MatrixOf(lstm.input(Recurrent::kHiddenWeights), core),
                                       .steps = Narrow(lstm.input()->shape()[0]),
                                       .batch = Narrow(lstm.input()->shape()[1]),
                                       .keeps_sequence = lstm->layer.keeps_sequence,
                                       .cell_exponent = IntegerLstm::CellExponent(cell),
                                       .cell_range = {0, truncated(clip.min), truncated(clip.max)},
                                       .hidden_multiplier = ToMultiplier(0x1p-30 / ScaleOf(hidden)),
                                       .hidden_range = RangeOf(hidden, lstm->layer.hidden_rounding.clamp)};
  return LayerOf(kernel, {lstm.input(), std::move(of_input), std::move(of_hidden), SigmoidSamples(),
                          lstm.input(IntegerLstm::kHidden), lstm.input(IntegerLstm::kCell)});
}

}  // namespace

Pattern LstmPattern() { return RecognizeIntegerLstm; }

Pass CalibrateLstmInputs(NodePredicate will_quantize) {
  return RewritePass("cpu-calibrate-lstm-inputs", {CalibrateLstmInput}, std::move(will_quantize));
}

Converters LstmConverters(kernels::CoreKind core) {
  RegisteredConverter recurrent = RegisteredFor(Recurrent::kInfo.name);
  recurrent.with_roundings = WithIntegerRoundings;
  return {recurrent, WithConstants<IntegerLstm>(4, LstmLayer, core)};
}

}  // namespace kiln::cpu
