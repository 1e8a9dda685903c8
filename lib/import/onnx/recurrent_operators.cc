// Recurrent layers, unrolled over their fixed number of steps.
#include <algorithm>
#include <cmath>

#include "import/onnx/values.h"
#include "kiln/base/text.h"

namespace kiln::onnx_import {
namespace {

using enum Binary::Kind;

constexpr int64_t kMaxSteps = 4096;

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
    const Built rows = SliceAxis(builder, recurrent_weights, 0, first * size, count * size);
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

// Runs a cell over `projected`, which is [steps * batch, gates], and gives the hidden states as [steps, batch, size].
// Past the end of a sequence its state stands still and its output is zero. `lengths` is [batch, 1], or null.
Built Unroll(ModelBuilder& builder, const Cell& cell, const Built& projected, int64_t steps, int64_t batch,
             Value* lengths, bool backwards, State& state) {
  std::vector<Value*> outputs(steps);
  for (int64_t i = 0; i < steps; ++i) {
    const int64_t step = backwards ? steps - 1 - i : i;
    State next = cell(SliceAxis(builder, projected, 0, step * batch, batch), state);
    Built output = next[0];
    if (lengths != nullptr) {
      KILN_ASSIGN_OR_RETURN(Value* live,
                            Less(builder, builder.ScalarLike(static_cast<double>(step), lengths), lengths));
      if (live->constant() == nullptr || std::ranges::count(live->constant()->bytes(), 0) > 0) {
        output = Where(builder, live, output, builder.Scalar(0));
        for (size_t j = 0; j < next.size(); ++j) next[j] = Where(builder, live, next[j], state[j]);
      }
    }
    KILN_ASSIGN_OR_RETURN(outputs[step], output);
    state = std::move(next);
  }
  return Stack(builder, outputs, 0);
}

template <class Kind>
Built Recurrent(OnnxNode& node, ModelBuilder& builder) {
  const Kind kind(node);
  const bool batch_first = node.Flag("layout");
  const auto swapped = [&](const Built& value) { return batch_first ? builder.Transposed(value, {1, 0, 2}) : value; };
  KILN_ASSIGN_OR_RETURN(Value* input, swapped(node.input(0)));
  KILN_ASSIGN_OR_RETURN(const Value* recurrent_weights, node.input(2));
  KILN_RETURN_IF_ERROR(ExpectRank(input->type(), 3, "input"));
  KILN_RETURN_IF_ERROR(ExpectRank(recurrent_weights->type(), 3, "recurrent weights"));
  const int64_t steps = input->shape()[0], batch = input->shape()[1], features = input->shape()[2];
  const int64_t size = recurrent_weights->shape()[2], width = Kind::kGates * size;
  if (node.Int("hidden_size", size) != size) return Invalid("hidden_size does not fit the weights");
  if (steps < 1 || steps > kMaxSteps)
    return Unsupported("it has %d steps, but only 1 to %d can be unrolled", steps, kMaxSteps);

  const std::string order = node.String("direction", "forward");
  if (order != "forward" && order != "reverse" && order != "bidirectional")
    return Invalid("direction %s is unknown", Quoted(order));
  const int64_t directions = order == "bidirectional" ? 2 : 1;
  KILN_ASSIGN_OR_RETURN(const std::vector<Activation> activations,
                        ReadActivations(node, Kind::Activations(), directions));
  const size_t each = Kind::Activations().size();
  const float clip = node.Float("clip", INFINITY);
  KILN_ASSIGN_OR_RETURN(Value* lengths,
                        node.optional_input(4) != nullptr ? builder.ReshapeTo(node.input(4), {batch, 1}) : nullptr);

  std::vector<Value*> sequences;
  std::vector<std::vector<Value*>> finals(Kind::kStates);
  for (int64_t d = 0; d < directions; ++d) {
    // This direction's part of an input, or zeros for an input that is left out.
    const auto part = [&](size_t index, const Shape& shape) -> Built {
      if (node.optional_input(index) == nullptr) return BroadcastTo(builder, builder.Scalar(0), shape);
      const bool is_state = index == 5 || index == 6;
      KILN_ASSIGN_OR_RETURN(Value* all, is_state ? swapped(node.input(index)) : node.input(index));
      if (all->shape().empty() || all->shape()[0] != directions)
        return Invalid("input %d does not have %d directions", index, directions);
      return builder.ReshapeTo(directions == 1 ? all : SliceAxis(builder, all, 0, d, 1), shape);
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
    // What the input adds does not depend on the state, so one product serves every step.
    const Built projected = builder.Add(Dense{}, {builder.ReshapeTo(input, {steps * batch, features}),
                                                  part(1, {width, features}), SliceAxis(builder, biases, 0, 0, width)});
    State state;
    for (int64_t i = 0; i < Kind::kStates; ++i) state.push_back(part(5 + i, {batch, size}));
    KILN_ASSIGN_OR_RETURN(sequences.emplace_back(), Unroll(builder, kind.MakeCell(direction), projected, steps, batch,
                                                           lengths, d == 1 || order == "reverse", state));
    for (int64_t i = 0; i < Kind::kStates; ++i) {
      KILN_ASSIGN_OR_RETURN(finals[i].emplace_back(), state[i]);
    }
  }
  for (int64_t i = 0; i < Kind::kStates; ++i) {
    KILN_RETURN_IF_ERROR(node.SetOutput(1 + i, Stack(builder, finals[i], batch_first ? 1 : 0)));
  }
  Built all = Stack(builder, sequences, 1);
  return batch_first ? builder.Transposed(all, {2, 0, 1, 3}) : all;
}

constexpr std::string_view kLimits = "Unrolled, up to 4096 steps. No Affine or ScaledTanh activation.";

}  // namespace

OperatorTable RecurrentOperators() {
  return {
      {"GRU", Recurrent<GruKind>, kLimits},
      {"LSTM", Recurrent<LstmKind>, kLimits},
      {"RNN", Recurrent<RnnKind>, kLimits},
  };
}

}  // namespace kiln::onnx_import
