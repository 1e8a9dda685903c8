// Recurrent layers, as loops over their cells. A target that has a kernel for the usual cells finds them there.
#include <algorithm>
#include <cmath>

#include "import/control.h"
#include "import/onnx/values.h"
#include "kiln/base/text.h"

namespace kiln::onnx_import {
namespace {

using enum Binary::Kind;

struct Activation {
  std::string name;
  OnnxNode::Attributes attributes;
};

// Each function takes the next of the alphas and betas only if it has such a parameter.
StatusOr<std::vector<Activation>> ReadActivations(OnnxNode& node, const std::vector<std::string>& usual,
                                                  int64_t directions) {
  std::vector<std::string> names;
  for (int64_t i = 0; i < directions; ++i) names.insert(names.end(), usual.begin(), usual.end());
  const size_t count = names.size();
  names = node.Take<std::vector<std::string>>("activations").value_or(names);
  if (names.size() < count) return Invalid("it needs %d activations, but lists %d", count, names.size());
  auto alphas = node.Take<std::vector<float>>("activation_alpha").value_or(std::vector<float>());
  auto betas = node.Take<std::vector<float>>("activation_beta").value_or(std::vector<float>());

  std::vector<Activation> activations;
  for (const std::string& name : std::span(names).first(count)) {
    Activation& activation = activations.emplace_back(Activation{name});
    const auto take = [&](const std::string& key, std::vector<float>& values) {
      if (values.empty()) return;
      activation.attributes[key] = values.front();
      values.erase(values.begin());
    };
    if (name == "HardSigmoid" || name == "LeakyRelu" || name == "ThresholdedRelu" || name == "Elu") {
      take("alpha", alphas);
      if (name == "HardSigmoid") take("beta", betas);
    } else if (name != "Sigmoid" && name != "Tanh" && name != "Relu" && name != "Softsign" && name != "Softplus") {
      return Unsupported("activation %s is not supported", Quoted(name));
    }
  }
  return activations;
}

// Rows of a matrix. A quantised constant keeps its scales, even if each row has its own.
Built WeightRows(ModelBuilder& builder, const Built& weights, int64_t first, int64_t count) {
  KILN_ASSIGN_OR_RETURN(Value* matrix, weights);
  std::optional<Quantization> rows = matrix->type().quantization;
  if (matrix->constant() == nullptr || !rows || !rows->per_axis() || rows->axis != 0)
    return SliceAxis(builder, matrix, 0, first, count);
  KILN_ASSIGN_OR_RETURN(Value* stored,
                        SliceAxis(builder, builder.Reinterpreted(matrix, std::nullopt), 0, first, count));
  rows->scales = {rows->scales.begin() + first, rows->scales.begin() + first + count};
  rows->zero_points = {rows->zero_points.begin() + first, rows->zero_points.begin() + first + count};
  return builder.Reinterpreted(stored, rows);
}

// What the cells of one direction share. A vector of gates is [batch, gates * size].
struct Direction {
  Built Gate(const Built& gates, int64_t first, int64_t count = 1) const {
    return SliceAxis(builder, gates, 1, first * size, count * size);
  }
  Built Sum(const Built& a, const Built& b) const { return builder.Arithmetic(kAdd, a, b); }
  Built Product(const Built& a, const Built& b) const { return builder.Arithmetic(kMul, a, b); }

  Built Activate(size_t which, const Built& x, bool clipped = true) const {
    OnnxNode node(builder, opset, {}, activations[which].attributes);
    return node.ImportAs(activations[which].name,
                         {clipped && clip < INFINITY ? builder.Add(Clamp{{-clip, clip}}, {x}) : x});
  }

  /// The function from a state to what it adds to `count` gates from `first` on.
  auto Recurrence(int64_t first, int64_t count) const {
    const Built rows = WeightRows(builder, recurrent_weights, first * size, count * size);
    const Built bias = SliceAxis(builder, recurrent_bias, 0, first * size, count * size);
    return [this, rows, bias](const Built& state) { return builder.Add(Dense{}, {state, rows, bias}); };
  }

  ModelBuilder& builder;
  int64_t opset;
  int64_t size;
  float clip;
  std::span<const Activation> activations;
  Built recurrent_weights;
  Built recurrent_bias;
  Built peepholes;  // [1, 3 * size], or null.
};

// The hidden state, and for an LSTM the cell state too.
using State = std::vector<Built>;
// From what the input adds to the gates, and the state, to the next state.
using Cell = std::function<State(const Built& from_input, const State& state)>;

struct RnnKind {
  static constexpr int64_t kGates = 1, kStates = 1;
  static std::vector<std::string> Activations() { return {"Tanh"}; }
  explicit RnnKind(OnnxNode&) {}

  static Cell MakeCell(const Direction& d) {
    return [&d, recur = d.Recurrence(0, 1)](const Built& x, const State& state) {
      return State{d.Activate(0, d.Sum(x, recur(state[0])))};
    };
  }
};

// The gates are update, reset and candidate.
struct GruKind {
  static constexpr int64_t kGates = 3, kStates = 1;
  static std::vector<std::string> Activations() { return {"Sigmoid", "Tanh"}; }
  explicit GruKind(OnnxNode& node) : reset_after(node.Flag("linear_before_reset")) {}

  Cell MakeCell(const Direction& d) const {
    return [*this, &d, recur_gates = d.Recurrence(0, 2), recur_candidate = d.Recurrence(2, 1)](const Built& x,
                                                                                               const State& state) {
      const Built& h = state[0];
      const Built gates = d.Activate(0, d.Sum(d.Gate(x, 0, 2), recur_gates(h)));
      const Built reset = d.Gate(gates, 1);
      const Built carried = reset_after ? d.Product(reset, recur_candidate(h)) : recur_candidate(d.Product(reset, h));
      const Built candidate = d.Activate(1, d.Sum(d.Gate(x, 2), carried));
      // (1 - update) * candidate + update * h
      return State{d.Sum(candidate, d.Product(d.Gate(gates, 0), d.builder.Arithmetic(kSub, h, candidate)))};
    };
  }

  bool reset_after;
};

// The gates are input, output, forget and candidate.
struct LstmKind {
  static constexpr int64_t kGates = 4, kStates = 2;
  static std::vector<std::string> Activations() { return {"Sigmoid", "Tanh", "Tanh"}; }
  explicit LstmKind(OnnxNode& node) : coupled(node.Flag("input_forget")) {}

  Cell MakeCell(const Direction& d) const {
    return [*this, &d, recur = d.Recurrence(0, kGates)](const Built& x, const State& state) {
      const Built gates = d.Sum(x, recur(state[0]));
      const bool peeps = !d.peepholes.ok() || *d.peepholes != nullptr;
      const Built together = peeps ? nullptr : d.Activate(0, d.Gate(gates, 0, 3));
      const auto gate = [&](int64_t index, const Built& cell) {
        if (!peeps) return d.Gate(together, index);
        return d.Activate(0, d.Sum(d.Gate(gates, index), d.Product(d.Gate(d.peepholes, index), cell)));
      };
      const Built input = gate(0, state[1]);
      const Built forget = coupled ? d.builder.Arithmetic(kSub, d.builder.Scalar(1), input) : gate(2, state[1]);
      const Built kept = d.Product(forget, state[1]);
      const Built cell = d.Sum(kept, d.Product(input, d.Activate(1, d.Gate(gates, 3))));
      const Built output = gate(1, cell);
      return State{d.Product(output, d.Activate(2, cell, false)), cell};
    };
  }

  bool coupled;
};

// Null if every sequence is known to have all the steps, and otherwise [batch, 1].
Built ReadLengths(const OnnxNode& node, ModelBuilder& builder, int64_t steps, int64_t batch) {
  if (node.optional_input(4) == nullptr) return nullptr;
  KILN_ASSIGN_OR_RETURN(Value* lengths, builder.Cast(builder.ReshapeTo(node.input(4), {batch, 1}), DType::kInt64));
  const Tensor* known = lengths->constant();
  const bool are_whole = known != nullptr &&
                         std::ranges::all_of(known->values<int64_t>(), [&](int64_t length) { return length >= steps; });
  return are_whole ? nullptr : lengths;
}

// One direction over `input`, which is [steps, batch, features]. It gives the last states, and then the hidden states
// as [steps, batch, size]. Past the end of a sequence its state stands still and its output is zero. An empty sequence
// gives zeros.
struct Sweep {
  StatusOr<Values> Run(const Cell& cell, const Values& first_states) const {
    const auto step = [&](Value* row, Value* time, const Values& states) -> StatusOr<Iteration> {
      const State next = cell(builder.Add(Dense{}, {row, weights, bias}), {states.begin(), states.end()});
      const Expr live = lengths != nullptr ? Expr(builder, time) < Expr(builder, lengths) : Expr(builder, nullptr);
      const auto while_live = [&](const Built& value, const Expr& after) -> Built {
        if (lengths == nullptr) return value;
        return Where(live, {builder, value}, after);
      };
      Iteration iteration;
      for (size_t i = 0; i < next.size(); ++i) {
        KILN_ASSIGN_OR_RETURN(iteration.carried.emplace_back(), while_live(next[i], {builder, states[i]}));
      }
      KILN_ASSIGN_OR_RETURN(iteration.rows.emplace_back(), while_live(next[0], 0));
      return iteration;
    };
    KILN_ASSIGN_OR_RETURN(Values results, BuildScan(builder, input, backwards, first_states, step));
    for (Value*& state : std::span(results).first(lengths != nullptr ? first_states.size() : 0)) {
      KILN_ASSIGN_OR_RETURN(state, Where(0 < Expr(builder, lengths), {builder, state}, 0));
    }
    return results;
  }

  ModelBuilder& builder;
  Value *input, *lengths;
  Built weights, bias;
  bool backwards;
};

template <class Kind>
Built RecurrentOperator(OnnxNode& node, ModelBuilder& builder) {
  const Kind kind(node);
  const bool batch_first = node.Flag("layout");
  const auto swapped = [&](const Built& value) { return batch_first ? builder.Transposed(value, {1, 0, 2}) : value; };
  KILN_ASSIGN_OR_RETURN(Value* input, swapped(node.input(0)));
  KILN_ASSIGN_OR_RETURN(const Value* recurrent_weights, node.input(2));
  KILN_RETURN_IF_ERROR(ExpectRank(input->type(), 3, "input"));
  if (recurrent_weights->shape().empty()) return ExpectRank(recurrent_weights->type(), 3, "recurrent weights");
  const int64_t steps = input->shape()[0], batch = input->shape()[1], features = input->shape()[2];
  const int64_t size = recurrent_weights->shape().back(), width = Kind::kGates * size;
  if (node.Int("hidden_size", size) != size) return Invalid("hidden_size does not fit the weights");

  const std::string order = node.String("direction", "forward");
  if (order != "forward" && order != "reverse" && order != "bidirectional")
    return Invalid("direction %s is unknown", Quoted(order));
  const int64_t directions = order == "bidirectional" ? 2 : 1;
  KILN_ASSIGN_OR_RETURN(const std::vector<Activation> activations,
                        ReadActivations(node, Kind::Activations(), directions));
  const size_t each = Kind::Activations().size();
  const float clip = node.Float("clip", INFINITY);
  KILN_ASSIGN_OR_RETURN(Value* lengths, ReadLengths(node, builder, steps, batch));

  std::vector<Value*> sequences;
  std::vector<std::vector<Value*>> finals(Kind::kStates);
  for (int64_t d = 0; d < directions; ++d) {
    // This direction's part of an input, or zeros for an input that is left out.
    const auto part = [&](size_t index, const Shape& shape) -> Built {
      if (node.optional_input(index) == nullptr) return BroadcastTo(builder, builder.Scalar(0), shape);
      const bool is_state = index == 5 || index == 6;
      KILN_ASSIGN_OR_RETURN(Value* all, is_state ? swapped(node.input(index)) : node.input(index));
      const bool is_joined = (index == 1 || index == 2) && all->shape() == Shape{directions * shape[0], shape[1]};
      if (!is_joined && (all->shape().empty() || all->shape()[0] != directions))
        return Invalid("input %d does not have %d directions", index, directions);
      if (index > 2) return builder.Cast(builder.ReshapeTo(SliceAxis(builder, all, 0, d, 1), shape), RealType(all));
      return WeightRows(builder, builder.ReshapeTo(all, {directions * shape[0], shape[1]}), d * shape[0], shape[0]);
    };
    KILN_RETURN_IF_ERROR(node.input(1).status());
    const Built biases = part(3, {2 * width});
    const Direction direction{builder,
                              node.opset(),
                              size,
                              clip,
                              std::span(activations).subspan(d * each, each),
                              part(2, {width, size}),
                              SliceAxis(builder, biases, 0, width, width),
                              node.optional_input(7) != nullptr ? part(7, {1, 3 * size}) : nullptr};
    Values first_states;
    for (int64_t i = 0; i < Kind::kStates; ++i) {
      KILN_ASSIGN_OR_RETURN(first_states.emplace_back(), part(5 + i, {batch, size}));
    }
    const Sweep sweep{builder,
                      input,
                      lengths,
                      part(1, {width, features}),
                      SliceAxis(builder, biases, 0, 0, width),
                      d == 1 || order == "reverse"};
    KILN_ASSIGN_OR_RETURN(const Values results, sweep.Run(kind.MakeCell(direction), first_states));
    for (int64_t i = 0; i < Kind::kStates; ++i) finals[i].push_back(results[i]);
    sequences.push_back(results.back());
  }
  for (int64_t i = 0; i < Kind::kStates; ++i) {
    KILN_RETURN_IF_ERROR(node.SetOutput(1 + i, Stack(builder, finals[i], batch_first ? 1 : 0)));
  }
  Built all = Stack(builder, sequences, 1);
  return batch_first ? builder.Transposed(all, {2, 0, 1, 3}) : all;
}

// Its weights are [directions, depth, gates * size], with a scale and zero point for each direction, or for each column
// of each. This gives the rows of all directions, with a scale for each.
Built QuantizedGateWeights(const OnnxNode& node, ModelBuilder& builder, size_t index, size_t scale_index) {
  KILN_ASSIGN_OR_RETURN(Value* stored, builder.Transposed(node.input(index), {0, 2, 1}));
  KILN_ASSIGN_OR_RETURN(const Tensor scales, builder.Known(node.input(scale_index), "weights' scale"));
  KILN_ASSIGN_OR_RETURN(const Ints zeros, builder.KnownInts(node.input(scale_index + 1), "weights' zero point"));
  const Shape& shape = stored->shape();
  const int64_t rows = shape[0] * shape[1];
  if (stored->constant() == nullptr) return Unsupported("its weights must be constants");
  if (std::ssize(zeros) != scales.size() || (scales.size() != shape[0] && scales.size() != rows) ||
      stored->type().element_count() == 0)
    return Invalid("the scales and zero points do not fit input %d", index);
  const std::vector<float> factors = RealValues(scales);
  Quantization quantization;
  for (int64_t row = 0; row < rows; ++row) {
    quantization.scales.push_back(factors[row / (rows / scales.size())]);
    quantization.zero_points.push_back(static_cast<int32_t>(zeros[row / (rows / scales.size())]));
  }
  return builder.Reinterpreted(builder.ReshapeTo(stored, {rows, shape[2]}), quantization);
}

Built DynamicQuantizeLstm(OnnxNode& node, ModelBuilder& builder) {
  std::vector<Built> inputs = {node.input(0), QuantizedGateWeights(node, builder, 1, 8),
                               QuantizedGateWeights(node, builder, 2, 10)};
  for (size_t i = 3; i < 8; ++i) inputs.emplace_back(node.optional_input(i));
  return node.ImportAs("LSTM", inputs);
}

constexpr std::string_view kLimits = "No Affine or ScaledTanh activation.";

}  // namespace

OperatorTable RecurrentOperators() {
  return {
      {"GRU", RecurrentOperator<GruKind>, kLimits},
      {"LSTM", RecurrentOperator<LstmKind>, kLimits},
      {"RNN", RecurrentOperator<RnnKind>, kLimits},
      {"com.microsoft.DynamicQuantizeLSTM", DynamicQuantizeLstm, kLimits},
  };
}

}  // namespace kiln::onnx_import
