#include "kiln/ir/ops/control.h"

#include <algorithm>

#include "kiln/base/plan.h"
#include "kiln/ir/graph.h"

namespace kiln {
namespace {

Status ExpectCondition(const TensorType& type) {
  if (type == TensorType{DType::kBool}) return OkStatus();
  return Invalid("the condition must be a scalar bool, not %s", ToString(type));
}

// Gives the types of the body's outputs.
StatusOr<std::vector<TensorType>> ExpectBody(const Subgraph& body, Types inputs) {
  if (body.depth() > kMaxNesting) return TooLarge("branches and loops nest over %d deep", kMaxNesting);
  if (!body || body->outputs().empty() || !body->states().empty())
    return Invalid("it needs a body with outputs and without state");
  if (!std::ranges::equal(InputInfo(*body), inputs, {}, &TensorInfo::type))
    return Invalid("its body takes other types than its operands have");
  std::vector<TensorType> outputs;
  for (const Node* output : body->outputs()) outputs.push_back(output->input()->type());
  return outputs;
}

int64_t MacsOf(const Subgraph& body, int64_t trips) {
  double macs = 0;
  for (const Node* node : body ? body->order() : std::span<Node* const>())
    macs += NeedsDevice(*node) ? static_cast<double>(DescribeStep(*node).macs) : 0;
  return static_cast<int64_t>(std::min(macs * static_cast<double>(trips), 1e15));
}

}  // namespace

Subgraph::Subgraph(Graph graph) {
  graph.EraseDeadNodes();
  graph.Renumber();
  // This fills the caches of Verify and order(), so that threads can then read the graph without writing to it.
  Verify(graph).IgnoreError();
  for (const Node* node : graph.order()) {
    for (const Subgraph& inner : BodiesOf(node->op())) depth_ = std::max(depth_, inner.depth_);
  }
  ++depth_;
  graph_ = std::make_shared<const Graph>(std::move(graph));
}

StatusOr<std::vector<TensorType>> If::InferTypes(Types inputs) const {
  KILN_RETURN_IF_ERROR(ExpectCondition(inputs[0]));
  if (failure.empty() != (then_branch && else_branch)) return Invalid("it needs two branches, or one and a failure");
  KILN_ASSIGN_OR_RETURN(std::vector<TensorType> results,
                        ExpectBody(then_branch ? then_branch : else_branch, inputs.subspan(1)));
  if (!failure.empty()) return results;
  KILN_ASSIGN_OR_RETURN(const std::vector<TensorType> others, ExpectBody(else_branch, inputs.subspan(1)));
  if (others != results) return Invalid("its branches give different types");
  return results;
}

int64_t If::Macs(Types, const TensorType&) const { return std::max(MacsOf(then_branch, 1), MacsOf(else_branch, 1)); }

StatusOr<std::vector<TensorType>> Loop::InferTypes(Types inputs) const {
  std::vector<TensorType> taken = {IndexType()};
  taken.insert(taken.end(), inputs.begin(), inputs.end());
  KILN_ASSIGN_OR_RETURN(std::vector<TensorType> results, ExpectBody(body, taken));
  if (carried < 0 || carried > std::min(std::ssize(inputs), std::ssize(results)) ||
      !std::equal(inputs.begin(), inputs.begin() + carried, results.begin())) {
    return Invalid("its body must give back its %d loop-carried values with their types unchanged", carried);
  }
  if (trips == kWhileTrue) {
    if (carried < std::ssize(results)) return Invalid("it has stacked results, so its trip count must be known");
    KILN_RETURN_IF_ERROR(ExpectCondition(inputs[0]));
  } else if (trips < 0 || trips > kMaxTrips) {
    return TooLarge("its trip count is %d, and the limit is %d", trips, kMaxTrips);
  }
  for (TensorType& stacked : std::span(results).subspan(carried)) {
    stacked.shape.insert(stacked.shape.begin(), trips);
    if (stacked.quantization && stacked.quantization->per_axis()) ++stacked.quantization->axis;
  }
  return results;
}

int64_t Loop::Macs(Types, const TensorType&) const { return MacsOf(body, trips == kWhileTrue ? 1 : trips); }

std::vector<Subgraph> BodiesOf(const Op& op) {
  std::vector<Subgraph> bodies;
  if (const auto* loop = op.as<Loop>()) bodies = {loop->body};
  if (const auto* choice = op.as<If>()) bodies = {choice->then_branch, choice->else_branch};
  std::erase(bodies, Subgraph());
  return bodies;
}

Op WithBodies(const Op& op, std::span<const Subgraph> bodies) {
  if (const auto* loop = op.as<Loop>()) return Loop{bodies[0], loop->carried, loop->trips};
  const auto* choice = op.as<If>();
  if (choice == nullptr) return op;
  return If{choice->then_branch ? bodies.front() : Subgraph(), choice->else_branch ? bodies.back() : Subgraph(),
            choice->failure};
}

}  // namespace kiln
