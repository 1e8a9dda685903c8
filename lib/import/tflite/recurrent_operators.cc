// Recurrent layers, as loops over their cells. A quantised state is rounded at each step, as TFLite's kernels round it,
// and the arithmetic within a step is in float.
#include <algorithm>
#include <cmath>
#include <functional>

#include "import/control.h"
#include "import/tflite/operators.h"

namespace kiln::tflite_import {
namespace {

using enum Binary::Kind;

// How input 0 is laid out: one step is [batch, features].
enum class Steps : uint8_t { kOne, kTimeMajor, kBatchMajor };

template <class Options>
Steps StepsOf(const Options& options) {
  if constexpr (requires { options.time_major(); })
    return options.time_major() ? Steps::kTimeMajor : Steps::kBatchMajor;
  return Steps::kOne;
}

Built WeightsAt(const TfliteNode& node, ModelBuilder& builder, size_t index, int64_t rank) {
  KILN_ASSIGN_OR_RETURN(const Value* input, node.input());
  return Weights(builder, OfRank(node.input(index), rank, Formatted("weights in input %d", index)),
                 input->type().dtype);
}

Built Project(ModelBuilder& builder, const Built& rows, const Built& weights, const Built& bias = nullptr) {
  return builder.Add(Dense{}, {rows, weights, builder.BiasOrZeros(bias, weights)});
}

// Stores the next value of the state that is input `index`.
Built SetState(TfliteNode& node, ModelBuilder& builder, size_t index, const Built& next) {
  KILN_ASSIGN_OR_RETURN(const Value* state, node.input(index));
  KILN_ASSIGN_OR_RETURN(node.inputs[index], Encoded(builder, next, {state->type().dtype, state->type().quantization}));
  return node.inputs[index];
}

// Where a layer's states are among its inputs.
struct States {
  size_t first, count;
};

// Calls `step` on the projection of each time step of input 0. That reads and sets the states, in the node's inputs.
Built OverTime(TfliteNode& node, ModelBuilder& builder, States at, Steps steps, bool backwards, const Built& weights,
               const Built& bias, const std::function<Built(const Built&)>& step) {
  if (steps == Steps::kOne) return step(Project(builder, OfRank(node.input(), 2, "input"), weights, bias));
  const auto swapped = [&](const Built& value) {
    return steps == Steps::kBatchMajor ? builder.Transposed(value, {1, 0, 2}) : value;
  };
  KILN_ASSIGN_OR_RETURN(Value* sequence, swapped(OfRank(node.input(), 3, "input")));
  for (size_t i = 0; i < at.count; ++i) KILN_RETURN_IF_ERROR(node.input(at.first + i).status());
  const std::span<Value*> states = std::span(node.inputs).subspan(at.first, at.count);
  const auto iteration = [&](Value* row, Value*, const Values& carried) -> StatusOr<Iteration> {
    std::ranges::copy(carried, states.begin());
    KILN_ASSIGN_OR_RETURN(Value* output, step(Project(builder, row, weights, bias)));
    return Iteration{{states.begin(), states.end()}, {output}};
  };
  KILN_ASSIGN_OR_RETURN(const Values results,
                        BuildScan(builder, sequence, backwards, {states.begin(), states.end()}, iteration));
  std::copy_n(results.begin(), at.count, states.begin());
  return swapped(results.back());
}

// state = activation(weights x + recurrent state + bias), which are the four inputs from `first`: weights, recurrent,
// bias, state.
template <class Options>
Built RnnPass(TfliteNode& node, ModelBuilder& builder, size_t first, bool backwards) {
  const auto& options = node.options<Options>();
  const Built weights = WeightsAt(node, builder, first, 2);
  const Built recurrent = WeightsAt(node, builder, first + 1, 2);
  return OverTime(node, builder, {first + 3, 1}, StepsOf(options), backwards, weights, node.input(first + 2),
                  [&](const Built& x) {
                    const Built sum = builder.Arithmetic(kAdd, x, Project(builder, node.input(first + 3), recurrent));
                    return SetState(node, builder, first + 3, Activate(builder, sum, options.activation()));
                  });
}

template <class Options>
Built Rnn(TfliteNode& node, ModelBuilder& builder) {
  return RnnPass<Options>(node, builder, 1, false);
}

// Concatenates weights along axis 0. If each has a per-tensor encoding, the result has a per-channel one.
Built JoinRows(ModelBuilder& builder, const Values& matrices) {
  Quantization rows;
  Values stored;
  for (Value* matrix : matrices) {
    const TensorType& type = matrix->type();
    if (matrix->constant() == nullptr || !type.quantization || type.quantization->per_axis() ||
        type.dtype != matrices[0]->type().dtype) {
      return builder.Add(Concat{0}, matrices);
    }
    rows.scales.insert(rows.scales.end(), type.shape[0], type.quantization->scale());
    rows.zero_points.insert(rows.zero_points.end(), type.shape[0], type.quantization->zero_point());
    KILN_ASSIGN_OR_RETURN(stored.emplace_back(), builder.Reinterpreted(matrix, std::nullopt));
  }
  return builder.Reinterpreted(builder.Add(Concat{0}, stored), rows);
}

// Where each group of an LSTM's inputs starts. A group lists the gates in the order below.
struct LstmInputs {
  size_t weights;
  size_t state;  // The output's, and then the cell's.
  std::optional<size_t> layer_norm;

  size_t recurrent() const { return weights + 4; }
  size_t peepholes() const { return weights + 8; }  // The cell gate has none.
  size_t biases() const { return weights + 11; }
  size_t projection() const { return weights + 15; }  // The weights, and then the bias.
};
constexpr size_t kInputGate = 0, kForgetGate = 1, kCellGate = 2, kOutputGate = 3;

template <class Options>
Built LstmPass(TfliteNode& node, ModelBuilder& builder, const LstmInputs& at, bool backwards) {
  constexpr float kEpsilon = 1e-8F;
  const auto& options = node.options<Options>();
  // Without an input gate (CIFG), its value is 1 minus the forget gate.
  const size_t first_gate = node.optional_input(at.weights) != nullptr ? kInputGate : kForgetGate;
  const auto joined = [&](size_t group, int64_t rank) -> Built {
    Values parts;
    for (size_t gate = first_gate; gate <= kOutputGate; ++gate) {
      KILN_ASSIGN_OR_RETURN(parts.emplace_back(), WeightsAt(node, builder, group + gate, rank));
    }
    return JoinRows(builder, parts);
  };
  KILN_ASSIGN_OR_RETURN(Value* weights, joined(at.weights, 2));
  KILN_ASSIGN_OR_RETURN(Value* recurrent, joined(at.recurrent(), 2));
  const int64_t units = node.inputs[at.weights + kForgetGate]->shape()[0];
  const bool normalized = at.layer_norm && node.optional_input(*at.layer_norm + kForgetGate) != nullptr;
  const bool projected = node.optional_input(at.projection()) != nullptr;
  const Built projection = projected ? WeightsAt(node, builder, at.projection(), 2) : nullptr;

  // The integer kernel saturates the bound before it negates it.
  KILN_ASSIGN_OR_RETURN(const Value* first_cell, node.input(at.state + 1));
  const std::optional<Quantization>& cell_steps = first_cell->type().quantization;
  const float cell_clip = std::min(options.cell_clip(), cell_steps ? INT16_MAX * cell_steps->scale() : INFINITY);

  const auto clipped = [&](const Built& value, float bound) {
    return bound > 0 ? Limit(builder, value, {-bound, bound}) : value;
  };
  const auto gate = [&](const Built& sums, size_t which) {
    Built x = SliceAxis(builder, sums, 1, static_cast<int64_t>(which - first_gate) * units, units);
    const size_t peephole = at.peepholes() + std::min(which, kCellGate);
    if (which != kCellGate && node.optional_input(peephole) != nullptr) {
      const Built seen = builder.Arithmetic(kMul, node.input(at.state + 1), WeightsAt(node, builder, peephole, 1));
      x = builder.Arithmetic(kAdd, x, seen);
    }
    if (normalized) {
      x = builder.Arithmetic(kMul, builder.Add(LayerNorm{1, kEpsilon}, {x}), node.input(*at.layer_norm + which));
      x = builder.Arithmetic(kAdd, x, node.input(at.biases() + which));
    }
    return which == kCellGate ? Activate(builder, x, options.activation()) : builder.Apply(Unary::Kind::kSigmoid, x);
  };
  const auto step = [&](const Built& x) {
    const Built sums = builder.Arithmetic(kAdd, x, Project(builder, node.input(at.state), recurrent));
    const Built keep = gate(sums, kForgetGate);
    const Built take =
        first_gate == kInputGate ? gate(sums, kInputGate) : builder.Arithmetic(kSub, builder.Scalar(1), keep);
    const Built kept = builder.Arithmetic(kMul, keep, node.input(at.state + 1));
    const Built mixed = builder.Arithmetic(kAdd, kept, builder.Arithmetic(kMul, take, gate(sums, kCellGate)));
    const Built cell = SetState(node, builder, at.state + 1, clipped(mixed, cell_clip));
    const Built shown = Activate(builder, cell, options.activation());
    Built output = builder.Arithmetic(kMul, gate(sums, kOutputGate), shown);
    if (projected) {
      output = Project(builder, output, projection, node.optional_input(at.projection() + 1));
      output = clipped(output, options.projection_clip());
    }
    return SetState(node, builder, at.state, output);
  };
  return OverTime(node, builder, {at.state, 2}, StepsOf(options), backwards, weights,
                  normalized ? nullptr : joined(at.biases(), 1), step);
}

template <class Options>
Built Lstm(TfliteNode& node, ModelBuilder& builder) {
  return LstmPass<Options>(node, builder, {1, 18, 20}, false);
}

StatusOr<Values> LstmCell(TfliteNode& node, ModelBuilder& builder) {
  if (node.options<schema::LstmOptions>().basic_kernel()) return Unsupported("the basic kernel is not supported");
  KILN_ASSIGN_OR_RETURN(Value* output, Lstm<schema::LstmOptions>(node, builder));
  return Values{output};
}

template <class Options>
StatusOr<Values> Bidirectional(TfliteNode& node, ModelBuilder& builder) {
  constexpr bool kLstm = std::is_same_v<Options, schema::BidirectionalLstmOptions>;
  if (const Value* extra = node.optional_input(kLstm ? 39 : 9); extra != nullptr && extra->type().element_count() > 0) {
    return Unsupported("an auxiliary input is not supported");
  }
  const auto pass = [&](bool backwards) {
    if constexpr (kLstm) {
      return LstmPass<Options>(node, builder, backwards ? LstmInputs{18, 37} : LstmInputs{1, 35}, backwards);
    } else {
      return RnnPass<Options>(node, builder, backwards ? 5 : 1, backwards);
    }
  };
  KILN_ASSIGN_OR_RETURN(Value* forward, pass(false));
  KILN_ASSIGN_OR_RETURN(Value* backward, pass(true));
  if (!node.options<Options>().merge_outputs()) return Values{forward, backward};
  KILN_ASSIGN_OR_RETURN(Value* merged, builder.Add(Concat{2}, {forward, backward}));
  return Values{merged};
}

// Each filter projects the input to one number and weights its latest few such numbers, of which the state holds
// [batch, filters, memory]. A unit is the sum of `rank` filters.
Built Svdf(TfliteNode& node, ModelBuilder& builder) {
  constexpr size_t kState = 4;
  const auto& options = node.options<schema::SvdfOptions>();
  KILN_ASSIGN_OR_RETURN(Value* input, OfRank(node.input(), 2, "input"));
  KILN_ASSIGN_OR_RETURN(Value* over_time, WeightsAt(node, builder, 2, 2));
  const int64_t batch = input->shape()[0], filters = over_time->shape()[0], memory = over_time->shape()[1];
  if (options.rank() < 1 || filters % options.rank() != 0) {
    return Invalid("%d filters do not make units of rank %d", filters, options.rank());
  }
  const Built older =
      SliceAxis(builder, builder.ReshapeTo(node.input(kState), {batch, filters, memory}), 2, 1, memory - 1);
  const Built newest = builder.ReshapeTo(Project(builder, input, WeightsAt(node, builder, 1, 2)), {batch, filters, 1});
  const Built shifted = memory == 1 ? newest : builder.Add(Concat{2}, {older, newest});
  const Built state = SetState(node, builder, kState, builder.ReshapeTo(shifted, {batch, filters * memory}));

  const Built weighted = builder.Arithmetic(kMul, builder.ReshapeTo(state, {batch, filters, memory}), over_time);
  KILN_ASSIGN_OR_RETURN(Value* terms, builder.ReshapeTo(weighted, {batch, filters / options.rank(), -1}));
  Built units = builder.ReduceAxes(Reduce::Kind::kSum, terms, {2}, false);
  if (node.optional_input(3) != nullptr) units = builder.Arithmetic(kAdd, units, node.input(3));
  // The integer kernel leaves its activation to the range of the output.
  return input->type().quantization ? units : Activate(builder, units, options.activation());
}

}  // namespace

OperatorRows RecurrentOperators() {
  using enum schema::BuiltinOperator;
  return {
      {BIDIRECTIONAL_SEQUENCE_LSTM, Bidirectional<schema::BidirectionalLstmOptions>, "No auxiliary input."},
      {BIDIRECTIONAL_SEQUENCE_RNN, Bidirectional<schema::BidirectionalRnnOptions>, "No auxiliary input."},
      {LSTM, LstmCell, "Only the full kernel."},
      {RNN, Rnn<schema::RnnOptions>},
      {SVDF, Svdf},
      {UNIDIRECTIONAL_SEQUENCE_LSTM, Lstm<schema::SequenceLstmOptions>, "No diagonal recurrent weights."},
      {UNIDIRECTIONAL_SEQUENCE_RNN, Rnn<schema::SequenceRnnOptions>},
  };
}

}  // namespace kiln::tflite_import
