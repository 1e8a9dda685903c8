#include "kiln/ir/evaluate.h"

#include <algorithm>
#include <unordered_map>

#include "ir/blame.h"
#include "kiln/base/cancellation.h"
#include "kiln/base/narrow_tensor.h"
#include "kiln/base/plan.h"
#include "kiln/base/text.h"
#include "kiln/ir/ops.h"

namespace kiln {
namespace {

// The values computed so far. Each is dropped at its last use.
class LiveValues {
 public:
  void Set(const Value* value, Tensor tensor) {
    if (!value->uses().empty()) entries_.emplace(value, Entry{std::move(tensor), value->uses().size()});
  }

  Tensor Take(const Value* value) {
    Entry& entry = entries_.at(value);
    Tensor tensor = entry.tensor;
    if (--entry.uses_left == 0) entries_.erase(value);
    return tensor;
  }

 private:
  struct Entry {
    Tensor tensor;
    size_t uses_left;
  };
  std::unordered_map<const Value*, Entry> entries_;
};

// One run. Its loops share one limit on their trips.
class Evaluator {
 public:
  using Results = StatusOr<std::vector<Tensor>>;

  // The graph has passed Verify. Its state follows the inputs, and the outputs.
  Results Run(const Graph& graph, Tensors inputs, const NodeObserver& observer = nullptr) {
    LiveValues live;
    for (size_t i = 0, own = graph.inputs().size(); i < inputs.size(); ++i) {
      const Node& input = i < own ? *graph.inputs()[i] : *graph.states()[i - own].input;
      if (inputs[i].type() != input.result()->type()) {
        return BadUsage("input %s takes %s, not %s", Quoted(input.name), ToString(input.result()->type()),
                        ToString(inputs[i].type()));
      }
      live.Set(input.result(), inputs[i]);
    }
    for (const Node* node : graph.order()) {
      if (node->is<Input>() || node->is<Output>()) continue;
      std::vector<Tensor> operands;
      for (const Value* value : node->inputs()) operands.push_back(live.Take(value));
      Results results = Apply(node->op(), operands, node->result_types());
      if (!results.ok()) return AtNode(results.status(), *node);
      if (observer) observer(*node, *results);
      for (size_t i = 0; i < results->size(); ++i) live.Set(node->result(i), (*results)[i]);
    }
    std::vector<Tensor> outputs;
    for (const Node* output : graph.outputs()) outputs.push_back(live.Take(output->input()));
    for (const Graph::State& state : graph.states()) outputs.push_back(live.Take(state.output->input()));
    return outputs;
  }

  Results Apply(const Op& op, Tensors operands, Types results) {
    if (const auto* choice = op.as<If>()) return Choose(*choice, operands);
    if (const auto* loop = op.as<Loop>()) return Repeat(*loop, operands, results);
    return op.Evaluate(operands, results);
  }

 private:
  static bool IsTrue(const Tensor& condition) { return condition.bytes()[0] != 0; }

  Results Choose(const If& choice, Tensors operands) {
    const Subgraph& branch = IsTrue(operands[0]) ? choice.then_branch : choice.else_branch;
    return branch ? Run(*branch, operands.subspan(1)) : Invalid("%s", Printable(choice.failure));
  }

  Results Repeat(const Loop& loop, Tensors operands, Types types) {
    std::vector<Tensor> inputs(1), results(types.begin(), types.end());
    inputs.insert(inputs.end(), operands.begin(), operands.end());
    for (int64_t trip = 0; loop.trips == Loop::kWhileTrue ? IsTrue(inputs[1]) : trip < loop.trips; ++trip) {
      CancellationPoint();
      if (--trips_left_ < 0) return TooLarge("the loops of one run are limited to %d trips", kMaxTrips);
      inputs[0] = Tensor::Of<int64_t>({}, {trip});
      KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> outputs, Run(*loop.body, inputs));
      std::copy_n(outputs.begin(), loop.carried, inputs.begin() + 1);
      for (size_t i = loop.carried; i < outputs.size(); ++i)
        std::ranges::copy(outputs[i].bytes(),
                          results[i].mutable_bytes().begin() + trip * std::ssize(outputs[i].bytes()));
    }
    std::copy_n(inputs.begin() + 1, loop.carried, results.begin());
    return results;
  }

  int64_t trips_left_ = kMaxTrips;
};

Status EvaluateAlone(const Op& op, Tensors inputs, std::span<Tensor> results) {
  std::vector<TensorType> types(results.size());
  std::ranges::transform(results, types.begin(), &Tensor::type);
  KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> values, Evaluator().Apply(op, inputs, types));
  std::ranges::copy(values, results.begin());
  return OkStatus();
}

}  // namespace

Status If::Evaluate(Tensors inputs, std::span<Tensor> results) const { return EvaluateAlone(*this, inputs, results); }
Status Loop::Evaluate(Tensors inputs, std::span<Tensor> results) const { return EvaluateAlone(*this, inputs, results); }

StatusOr<std::vector<Tensor>> Evaluate(const Graph& graph, Tensors inputs, const NodeObserver& observer) {
  return Guarded([&]() -> StatusOr<std::vector<Tensor>> {
    const bool has_state = inputs.size() == graph.inputs().size() + graph.states().size();
    if (!has_state && inputs.size() != graph.inputs().size()) {
      return BadUsage("the graph takes %d inputs, not %d", graph.inputs().size(), inputs.size());
    }
    KILN_RETURN_IF_ERROR(Verify(graph));
    if (has_state) return Evaluator().Run(graph, inputs, observer);
    std::vector<Tensor> all(inputs.begin(), inputs.end());
    for (const Graph::State& state : graph.states()) all.push_back(state.initial);
    KILN_ASSIGN_OR_RETURN(all, Evaluator().Run(graph, all, observer));
    all.resize(graph.outputs().size());
    return all;
  });
}

namespace {

// The result of a node that dequantises bytes, or reshapes halves, in a form that stays as narrow.
std::optional<NarrowTensor> NarrowResult(const Node& node) {
  const Tensor& source = *node.input()->constant();
  if (node.result()->type().dtype != DType::kFloat32 || source.size() < NarrowTensor::kLeastElements)
    return std::nullopt;
  if (node.is<Convert>() && source.type().quantization && SizeOf(source.dtype()) == 1) return AsNarrow(source);
  const NarrowTensor* narrow = source.narrow();
  if (!node.is<Reshape>() || narrow == nullptr || narrow->is_integer()) return std::nullopt;
  return NarrowTensor{narrow->format, narrow->codes.ViewAs({DType::kInt16, node.result()->shape()})};
}

// The result of a node that only moves the bytes of a deferred constant, which is deferred too.
std::optional<Tensor> Postponed(const Node& node) {
  const Tensor& source = *node.input()->constant();
  const TensorType& type = node.result()->type();
  if (!source.origin()) return std::nullopt;
  if (node.is<Reinterpret>() || (node.is<Reshape>() && source.type().WithShape(type.shape) == type))
    return source.ViewAs(type);
  const auto* transpose = node.op().as<Transpose>();
  if (transpose == nullptr || Transposed(source.type(), transpose->permutation) != type) return std::nullopt;
  return Transposed(source, transpose->permutation);
}

}  // namespace

bool IsConstantExpression(const Node& node) {
  return !node.inputs().empty() && !node.results().empty() && !node.is<If>() && !node.is<Loop>() &&
         std::ranges::all_of(node.inputs(), [](const Value* input) { return input->constant() != nullptr; });
}

StatusOr<std::vector<Tensor>> EvaluateConstant(Graph& graph, const Node& node) {
  constexpr int64_t kMaxSteps = int64_t{1} << 31;
  constexpr int64_t kMaxGrowth = int64_t{512} << 20;
  std::vector<Tensor> operands;
  std::vector<TensorType> types;
  int64_t read = 0, made = 0;
  for (const Value* input : node.inputs()) {
    operands.push_back(*input->constant());
    types.push_back(input->type());
    read = std::max(read, input->type().byte_size());
  }
  for (const TensorType& type : node.result_types()) made += type.byte_size();
  // A step is a multiply-add or four bytes. Widening a byte to a float is no growth: the file holds each value.
  const int64_t steps = std::max(node.op().Macs(types, node.result()->type()), std::max(read, made) / 4);
  const int64_t growth = made > 4 * read ? made : 0;
  if (steps > kMaxSteps - graph.folded_steps_ || growth > kMaxGrowth - graph.folded_growth_) {
    return TooLarge("folding constants is limited to 2^31 steps and 512 MiB of new values; simplify the model first");
  }
  graph.folded_steps_ += steps;
  graph.folded_growth_ += growth;
  if (const std::optional<NarrowTensor> narrow = NarrowResult(node)) {
    KILN_ASSIGN_OR_RETURN(const Tensor wide, Widen(*narrow));
    return std::vector{wide};
  }
  if (const std::optional<Tensor> deferred = Postponed(node)) return std::vector{*deferred};
  return node.op().Evaluate(operands, node.result_types());
}

}  // namespace kiln
