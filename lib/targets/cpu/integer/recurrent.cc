// TFLite's integer LSTM and SVDF. Each rounds in several places within a step, so each is one op that sees stored
// values.
#include <cmath>

#include "kernels/definitions/fixed_point_lstm.h"
#include "kernels/definitions/fixed_point_svdf.h"
#include "targets/cpu/integer/filters.h"
#include "targets/cpu/integer/functions.h"
#include "targets/cpu/integer/integer.h"
#include "targets/cpu/integer/multipliers.h"

namespace kiln::cpu {
namespace {

bool IsStoredAs(const TensorType& type, DType dtype) { return type.has_one_scale() && type.dtype == dtype; }
bool IsSymmetric(const TensorType& type) {
  return type.quantization && type.quantization->axis == 0 &&
         std::ranges::count(type.quantization->zero_points, 0) == std::ssize(type.quantization->zero_points);
}
bool IsSignedMatrix(const TensorType& type) {
  return type.dtype == DType::kInt8 && type.rank() == 2 && IsSymmetric(type) &&
         type.shape[1] <= kernels::kMaxQuantizedDepth;
}

std::vector<TensorType> RealTypes(Types types) {
  std::vector<TensorType> real;
  for (const TensorType& type : types) real.push_back(type.Real());
  return real;
}

kernels::FixedPointMatrix MatrixOf(const Value* weights, kernels::CoreKind core) {
  return {core, Narrow(weights->shape()[0]), Narrow(weights->shape()[1])};
}

// ---- LSTM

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

// The type of a state that is rounded so at each step. Its first value may be a float constant.
TensorType StateType(const Value* first, const Recurrent::Rounding& rounding, DType dtype) {
  if (first->type().has_one_scale()) return IsBytes(first->type()) ? AsUnsigned(first->type()) : first->type();
  const int32_t zero = dtype == DType::kUInt8 ? Narrow(std::lround(-rounding.clamp.min / rounding.step)) : 0;
  return {dtype, first->shape(), Quantization::PerTensor(rounding.step, zero)};
}

// Changes nothing, but makes the quantiser find a scale for its operand.
struct Calibrated {
  static constexpr OpInfo kInfo = {.name = "cpu.calibrated"};

  StatusOr<TensorType> InferType(Types inputs) const { return inputs[0]; }
  void Evaluate(Tensors inputs, Tensor& result) const { result = inputs[0]; }
};

// Calibration compiles with the default options, so this converter is there for all.
KILN_REGISTER_CONVERTER(kCpu, Converter<Calibrated>{.precision = Precision::kPreferQuantized,
                                                    .has_integer_form =
                                                        [](NodeRef<Calibrated> node) {
                                                          return ShareOneEncoding(std::array{node.input()->type(),
                                                                                             node.result()->type()}) ||
                                                                 !node.result()->type().quantization;
                                                        },
                                                    .fix_ranges = ShareResultRange,
                                                    .convert = ConvertToView});

// The hidden state lies within 1, and beyond 16 a cell state has long saturated its tanh. Where that harms the network,
// as it does a counter, the judge of the calibration sees it.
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
    return NoMatch("it will be no integer LSTM, or is ready");
  std::vector<Value*> operands(layer.node().inputs().begin(), layer.node().inputs().end());
  KILN_ASSIGN_OR_RETURN(operands[0], rewriter.Add(Calibrated{}, {operands[0]}));
  KILN_ASSIGN_OR_RETURN(const Value* last, rewriter.Rebuild(layer, *layer, operands));
  return rewriter.ReplaceAll(layer, ResultsOf(last->producer()));
}

Value* SkipReshape(Value* value) {
  const NodeRef<Reshape> reshape = Producer<Reshape>(value);
  return reshape && reshape.input()->type().quantization == value->type().quantization ? reshape.input() : value;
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

// ---- SVDF

// Operands: the input [B, I], feature weights [F, I], time weights [1, F, M], a bias [1, U, 1] and the state [B, F, M].
// Results: the output [B, U, 1] and the next state.
struct IntegerSvdf {
  static constexpr OpInfo kInfo = {.name = "cpu.integer_svdf", .inputs = 5, .sees_stored_values = true};
  TensorType output;
  static constexpr auto Fields() { return std::tuple{Field{"output", &IntegerSvdf::output}}; }

  StatusOr<std::vector<TensorType>> InferTypes(Types inputs) const {
    const TensorType &input = inputs[0], &features = inputs[1], &times = inputs[2], &bias = inputs[3],
                     &state = inputs[4];
    const bool has_types = IsStoredAs(input, DType::kUInt8) && IsSignedMatrix(features) && features.has_one_scale() &&
                           (IsStoredAs(times, DType::kInt8) || IsStoredAs(times, DType::kInt16)) &&
                           IsSymmetric(times) && bias.dtype == DType::kInt32 && IsStoredAs(output, DType::kUInt8) &&
                           (IsStoredAs(state, DType::kUInt8) || IsStoredAs(state, DType::kInt16));
    if (!has_types || state.rank() != 3 || bias.rank() != 3 || state.element_count() * bias.element_count() == 0)
      return Invalid("its operands are not stored as an integer SVDF's are");
    const int64_t batch = state.shape[0], filters = state.shape[1], units = bias.element_count();
    if (input.shape != Shape{batch, features.shape[1]} || features.shape[0] != filters || filters % units != 0 ||
        times.shape != Shape{1, filters, state.shape[2]} || output.shape != Shape{batch, units, 1}) {
      return Invalid("its operands' shapes do not agree");
    }
    return std::vector{output, state};
  }
  Status Evaluate(Tensors inputs, std::span<Tensor> results) const {
    const Shape& shape = inputs[4].shape();
    const Tensor no_bias(TensorType{.shape = {shape[1]}});
    KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> newest,
                          Op(Dense{}).Evaluate(std::array{inputs[0], inputs[1], no_bias},
                                               std::array{inputs[4].type().WithShape({shape[0], shape[1]})}));
    WriteStrided(ReadStrided(inputs[4], {shape[0], shape[1], shape[2] - 1}, Strides(shape), 1), results[1],
                 Strides(shape), 0);
    WriteStrided(newest[0], results[1], Permute(Strides(shape), {0, 1}), shape[2] - 1);
    const Tensor state = Dequantize(results[1]), times = Dequantize(inputs[2]);
    Tensor sums = ReadStrided(CastTo(Dequantize(inputs[3]), DType::kFloat32), output.shape, {0, 1, 0});
    for (int64_t i = 0; i < state.size(); ++i)
      sums.mutable_values<float>()[i / (state.size() / sums.size())] +=
          state.values<float>()[i] * times.values<float>()[i % times.size()];
    results[0] = Quantize(sums, output);
    return OkStatus();
  }
  int64_t Macs(Types inputs, const TensorType&) const {
    return inputs[0].shape[0] * (inputs[1].element_count() + inputs[2].element_count());
  }
};

// sum(concat(slice(state), dense(x)) * time weights) + bias, where the bias may be missing.
Match RecognizeIntegerSvdf(Node& root, Rewriter& rewriter) {
  if (root.results().size() != 1 || !IsBytes(root.result()->type())) return NoMatch("it gives no bytes");
  const NodeRef<Binary> add(root);
  const bool has_bias = add && add->kind == Binary::Kind::kAdd && add->clamp.is_everything();
  const NodeRef<Reduce> sum = has_bias ? FusibleProducer<Reduce>(root.input()) : NodeRef<Reduce>(root);
  if (!sum || sum->kind != Reduce::Kind::kSum || sum->axes != std::vector<int64_t>{2})
    return NoMatch("not a sum of rows");
  const NodeRef<Binary> product = FusibleProducer<Binary>(SkipReshape(sum.input()));
  const NodeRef<Concat> next = product ? Producer<Concat>(product.input()) : NodeRef<Concat>();
  if (!next || product->kind != Binary::Kind::kMul || !product->clamp.is_everything() || next->axis != 2 ||
      next.node().inputs().size() != 2 || next.result()->shape().size() != 3 ||
      !ShareOneEncoding(next.node().input_types())) {
    return NoMatch("not a weighted memory");
  }
  const NodeRef<Slice> older = Producer<Slice>(next.input(0));
  const NodeRef<Dense> newest = Producer<Dense>(SkipReshape(next.input(1)));
  const TensorType& state = next.result()->type();
  if (!older || !newest || older.input()->type() != state || next.input(1)->shape()[2] != 1 ||
      !IsBytes(newest.input()->type()) || *older != Slice{{0, 0, 1}, {1, 1, 1}, older->shape} ||
      !newest->clamp.is_everything() || !HasConstantWeights(newest) ||
      std::ranges::any_of(newest.bias()->constant()->bytes(), std::identity())) {
    return NoMatch("the memory does not shift in a projection");
  }
  const Shape bias_shape = {1, root.result()->shape()[1], 1};
  const std::vector<TensorType> types = {AsUnsigned(newest.input()->type()), newest.weights()->type(),
                                         product.input(1)->type(),
                                         has_bias ? root.input(1)->type() : TensorType{DType::kInt32, bias_shape},
                                         IsBytes(state) ? AsUnsigned(state) : state};
  const IntegerSvdf svdf{AsUnsigned(root.result()->type())};
  if (!svdf.InferTypes(types).ok()) return NoMatch("its weights or state are of other types");

  Value* const memory = next.result();
  const size_t concat = next.node().id();
  KILN_ASSIGN_OR_RETURN(
      Value* output, rewriter.Add(svdf, {rewriter.StoreAs(newest.input(), types[0]), newest.weights(), product.input(1),
                                         has_bias ? root.input(1) : rewriter.Constant(Tensor(types[3])),
                                         rewriter.StoreAs(older.input(), types[4])}));
  KILN_RETURN_IF_ERROR(rewriter.Replace(root, output));
  if (rewriter.graph().node(concat) == nullptr) return OkStatus();
  return rewriter.Replace(memory->producer(), output->producer().result(1));
}

StatusOr<Layer> SvdfLayer(NodeRef<IntegerSvdf> svdf, kernels::CoreKind core) {
  const TensorType &input = svdf.input()->type(), &state = svdf.input(4)->type();
  const Tensor& times = *svdf.input(2)->constant();
  const int64_t filters = state.shape[1];
  KILN_ASSIGN_OR_RETURN(Tensor features, Filters(*svdf.input(1)->constant(), Tensor(TensorType{.shape = {filters}}),
                                                 input, ScaleOf(state))
                                             .PackTiles(TraitsOf(core).lone_tile));
  const kernels::FixedPointSvdf kernel{
      .features = MatrixOf(svdf.input(1), core),
      .batch = Narrow(state.shape[0]),
      .memory = Narrow(state.shape[2]),
      .rank = Narrow(filters / svdf->output.shape[1]),
      .element = ElementOf(state),
      .state_range = RangeOf(state),
      .multiplier = ToMultiplier(ScaleOf(state) * ScaleOf(times.type()) / ScaleOf(svdf->output)),
      .range = RangeOf(svdf->output)};
  return LayerOf(kernel,
                 {svdf.input(), std::move(features), CastTo(times, DType::kInt16), svdf.input(3), svdf.input(4)});
}

template <class T>
RegisteredConverter WithConstants(size_t count, StatusOr<Layer> (*convert)(NodeRef<T>, kernels::CoreKind),
                                  kernels::CoreKind core) {
  const auto are_constants = [count](NodeRef<T> layer) {
    return std::ranges::count(layer.node().inputs().subspan(1, count), nullptr, &Value::constant) == 0;
  };
  return MakeRegisteredConverter(kCpu, Converter<T>{.limits = {{kConstantWeights, are_constants}},
                                                    .convert = [=](NodeRef<T> layer) { return convert(layer, core); }});
}

}  // namespace

std::vector<Pattern> RecurrentPatterns() { return {RecognizeIntegerLstm, RecognizeIntegerSvdf}; }

Pass CalibrateLstmInputs(NodePredicate will_quantize) {
  return RewritePass("cpu-calibrate-lstm-inputs", {CalibrateLstmInput}, std::move(will_quantize));
}

Converters RecurrentConverters(kernels::CoreKind core) {
  RegisteredConverter recurrent = RegisteredFor(Recurrent::kInfo.name);
  recurrent.with_roundings = WithIntegerRoundings;
  return {recurrent, WithConstants<IntegerLstm>(4, LstmLayer, core), WithConstants<IntegerSvdf>(3, SvdfLayer, core)};
}

}  // namespace kiln::cpu
