#include "kiln/ir/evaluate.h"

#include <algorithm>
#include <unordered_map>

#include "ir/blame.h"
#include "ir/condition.h"
#include "kiln/base/cancellation.h"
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

// One run. Its loops share one limit on their iterations.
class Evaluator {
 public:
  using Results = StatusOr<std::vector<Tensor>>;

  // The graph has passed Verify. Its state is appended to the inputs, and the next state to the outputs.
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
  Results Choose(const If& choice, Tensors operands) {
    const Subgraph& branch = IsTrue(operands[0]) ? choice.then_branch : choice.else_branch;
    return branch ? Run(*branch, operands.subspan(1)) : Invalid("%s", Printable(choice.failure));
  }

  Results Repeat(const Loop& loop, Tensors operands, Types types) {
    std::vector<Tensor> inputs(1), results(types.begin(), types.end());
    inputs.insert(inputs.end(), operands.begin(), operands.end());
    for (int64_t trip = 0; loop.trips == Loop::kWhileTrue ? IsTrue(inputs[1]) : trip < loop.trips; ++trip) {
      CancellationPoint();
      if (--trips_left_ < 0) return TooLarge("the loops of one run are limited to %d iterations", kMaxTrips);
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

}  // namespace kiln
