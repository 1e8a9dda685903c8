#include "kiln/ir/evaluate.h"

#include <algorithm>
#include <unordered_map>

#include "ir/blame.h"
#include "kiln/base/text.h"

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

StatusOr<std::vector<Tensor>> EvaluateVerified(const Graph& graph, Tensors inputs, const NodeObserver& observer) {
  LiveValues live;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Node& input = *graph.inputs()[i];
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
    StatusOr<std::vector<Tensor>> results = node->op().Evaluate(operands, node->result_types());
    if (!results.ok()) return AtNode(results.status(), *node);
    if (observer) observer(*node, *results);
    for (size_t i = 0; i < results->size(); ++i) live.Set(node->result(i), (*results)[i]);
  }
  std::vector<Tensor> outputs;
  for (const Node* output : graph.outputs()) outputs.push_back(live.Take(output->input()));
  return outputs;
}

}  // namespace

StatusOr<std::vector<Tensor>> Evaluate(const Graph& graph, Tensors inputs, const NodeObserver& observer) {
  return Guarded([&]() -> StatusOr<std::vector<Tensor>> {
    if (inputs.size() != graph.inputs().size()) {
      return BadUsage("the graph takes %d inputs, not %d", graph.inputs().size(), inputs.size());
    }
    KILN_RETURN_IF_ERROR(Verify(graph));
    return EvaluateVerified(graph, inputs, observer);
  });
}

bool IsConstantExpression(const Node& node) {
  return !node.inputs().empty() && !node.results().empty() &&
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
  return node.op().Evaluate(operands, node.result_types());
}

}  // namespace kiln
