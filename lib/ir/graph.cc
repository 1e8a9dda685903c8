#include "kiln/ir/graph.h"

#include <algorithm>

#include "kiln/base/text.h"
#include "kiln/ir/ops/control.h"

namespace kiln {
namespace {

Status CheckLayout(const TensorType& type, Layout layout) {
  return layout == Layout::kNone ? OkStatus() : ExpectRank(type, 4, Formatted("%s tensor", Name(layout)));
}

}  // namespace

const Tensor* Value::constant() const {
  const auto* op = producer_->op().as<Constant>();
  return op != nullptr ? &op->value : nullptr;
}

std::vector<TensorType> Node::input_types() const {
  std::vector<TensorType> types(inputs_.size());
  std::ranges::transform(inputs_, types.begin(), &Value::type);
  return types;
}

std::vector<TensorType> Node::result_types() const {
  std::vector<TensorType> types(results_.size());
  std::ranges::transform(results_, types.begin(), &Value::type);
  return types;
}

std::vector<Value*> ResultsOf(const Node& node) {
  std::vector<Value*> results;
  for (Value& result : node.results()) results.push_back(&result);
  return results;
}

bool NeedsDevice(const Node& node) { return !node.is<Input>() && !node.is<Output>() && !node.is<Constant>(); }

std::string Describe(const Node& node) {
  if (node.name.empty()) return Formatted("unnamed node %d (%s)", node.id(), node.op().name());
  return Formatted("node %s (%s)", Quoted(node.name), node.op().name());
}

Graph Graph::Clone() const {
  Graph copy;
  for (const std::unique_ptr<Node>& node : nodes_) {
    if (!node) {
      copy.nodes_.emplace_back();
      continue;
    }
    Node& twin = copy.NewNode(node->op_, node->result_types(), node->inputs_.size());
    twin.name = node->name;
    twin.device = node->device;
    twin.notes = node->notes;
    twin.spreads = node->spreads;
    for (size_t i = 0; i < twin.results_.size(); ++i) twin.results_[i].memory = node->results_[i].memory;
  }
  for (const std::unique_ptr<Node>& node : nodes_) {
    for (size_t i = 0; node && i < node->inputs_.size(); ++i)
      Link({copy.node(node->id_), i}, copy.Twin(node->inputs_[i]));
  }
  for (const Node* input : inputs_) copy.inputs_.push_back(copy.node(input->id_));
  for (const Node* output : outputs_) copy.outputs_.push_back(copy.node(output->id_));
  for (const auto& [input, output, initial] : states_)
    copy.states_.push_back({copy.node(input->id_), copy.node(output->id_), initial});
  return copy;
}

Value* Graph::Twin(const Value* original) const {
  return node(original->producer_->id_)->result(original - original->producer_->result());
}

StatusOr<Value*> Graph::AddInput(std::string name, TensorType type, Layout layout) {
  KILN_RETURN_IF_ERROR(CheckLayout(type, layout));
  KILN_ASSIGN_OR_RETURN(Node* node, AddNode(Input{std::move(type), layout}, {}, std::move(name)));
  inputs_.push_back(node);
  return node->result();
}

Status Graph::AddOutput(std::string name, const StatusOr<Value*>& value, Layout layout) {
  return AddOutputLike({.name = std::move(name), .layout = layout}, value);
}

Status Graph::AddOutputLike(const TensorInfo& like, const StatusOr<Value*>& value) {
  KILN_RETURN_IF_ERROR(value.status());
  KILN_RETURN_IF_ERROR(CheckLayout((*value)->type(), like.layout));
  KILN_ASSIGN_OR_RETURN(
      Node* node, AddNode(Output{like.layout, like.kept, like.count, like.counted_axis}, {&*value, 1}, like.name));
  outputs_.push_back(node);
  return OkStatus();
}

Value* Graph::AddConstant(Tensor tensor) {
  const TensorType type = tensor.type();
  return NewNode(Constant{std::move(tensor)}, {&type, 1}, 0).result();
}

StatusOr<Value*> Graph::Add(Op op, std::span<Value* const> inputs, std::string name) {
  if (op.as<Input>() != nullptr || op.as<Output>() != nullptr) return BadUsage("use AddInput or AddOutput");
  KILN_ASSIGN_OR_RETURN(const Node* node, AddNode(std::move(op), inputs, std::move(name)));
  return node->results().data();
}

StatusOr<Value*> Graph::Add(Op op, Operands inputs, std::string name) {
  std::vector<Value*> values;
  for (const StatusOr<Value*>& input : inputs) {
    KILN_RETURN_IF_ERROR(input.status());
    values.push_back(*input);
  }
  return Add(std::move(op), values, std::move(name));
}

Status Graph::MakeState(Node& input, Node& output, Tensor initial) {
  if (std::ranges::count(inputs_, &input) == 0 || std::ranges::count(outputs_, &output) == 0)
    return BadUsage("a state is made of one of the graph's inputs and one of its outputs");
  if (input.result()->type() != initial.type() || output.input()->type() != initial.type()) {
    return Invalid("state %s is %s, but starts as %s and becomes %s", Quoted(input.name),
                   ToString(input.result()->type()), ToString(initial.type()), ToString(output.input()->type()));
  }
  std::erase(inputs_, &input);
  std::erase(outputs_, &output);
  states_.push_back({&input, &output, std::move(initial)});
  Edited();
  return OkStatus();
}

std::span<Node* const> Graph::order() const {
  if (!order_.empty()) return order_;

  std::vector<bool> seen(nodes_.size());
  std::vector<Use> stack;  // Each node on the current path, and its next input to visit.
  const auto push = [&](Node* node) {
    if (node == nullptr || seen[node->id_]) return;
    seen[node->id_] = true;
    stack.push_back({node, 0});
  };
  const auto visit = [&](Node* root) {
    for (push(root); !stack.empty();) {
      if (Use& top = stack.back(); top.index < top.node->inputs_.size()) {
        push(top.node->inputs_[top.index++]->producer_);
      } else {
        order_.push_back(top.node);
        stack.pop_back();
      }
    }
  };
  std::ranges::for_each(inputs_, visit);
  std::ranges::for_each(states_, visit, &State::input);
  std::ranges::for_each(outputs_, visit);
  std::ranges::for_each(states_, visit, &State::output);
  for (const std::unique_ptr<Node>& node : nodes_) visit(node.get());
  return order_;
}

void Graph::SetInput(Use use, Value* value) {
  Unlink(use);
  Link(use, value);
  Edited();
}

void Graph::ReplaceAllUses(Value* old_value, Value* new_value) {
  while (old_value != new_value && !old_value->uses_.empty()) SetInput(old_value->uses_.back(), new_value);
}

StatusOr<Value*> Graph::InsertOnEdge(Use use, Op op) {
  Value* source = use.node->input(use.index);
  KILN_ASSIGN_OR_RETURN(Value* inserted, Add(std::move(op), {source}, source->producer().name));
  SetInput(use, inserted);
  return inserted;
}

Status Graph::SetEncoding(Value* value, DType dtype, std::optional<Quantization> quantization) {
  TensorType type{dtype, value->shape(), std::move(quantization)};
  if (type == value->type_) return OkStatus();
  if (value->producer().op().info().sees_stored_values || type.Real() != value->type_.Real()) {
    return Invalid("%s gives %s, which cannot be stored as %s", Describe(value->producer()), ToString(value->type_),
                   ToString(type));
  }
  KILN_RETURN_IF_ERROR(Validate(type));
  value->type_ = std::move(type);
  is_verified_ = false;
  return OkStatus();
}

Status Graph::RedefineInput(Node& input, const Input& definition) {
  KILN_RETURN_IF_ERROR(Validate(definition.type));
  KILN_RETURN_IF_ERROR(CheckLayout(definition.type, definition.layout));
  input.result()->type_ = definition.type;
  SetOp(input, definition);
  return OkStatus();
}

void Graph::RedefineOutput(Node& output, Value* value, Layout layout) {
  SetInput({&output, 0}, value);
  Output redefined = *NodeRef<Output>(output);
  redefined.layout = layout;
  SetOp(output, std::move(redefined));
}

Status Graph::RedefineState(size_t index, Tensor initial, Value* next) {
  State& state = states_[index];
  KILN_RETURN_IF_ERROR(RedefineInput(*state.input, {initial.type()}));
  SetInput({state.output, 0}, next);
  state.initial = std::move(initial);
  return OkStatus();
}

void Graph::SetOp(Node& node, Op op) {
  node.op_ = std::move(op);
  is_verified_ = false;
}

void Graph::EraseIfDead(Node& node) {
  for (std::vector<size_t> pending = {node.id_}; !pending.empty();) {
    std::unique_ptr<Node>& candidate = nodes_[pending.back()];
    pending.pop_back();
    if (!candidate || candidate->is<Input>() || candidate->is<Output>()) continue;
    if (!std::ranges::all_of(candidate->results_, [](const Value& value) { return value.uses_.empty(); })) continue;
    for (size_t i = 0; i < candidate->inputs_.size(); ++i) {
      pending.push_back(candidate->inputs_[i]->producer_->id_);
      Unlink({candidate.get(), i});
    }
    candidate.reset();
    Edited();
  }
}

void Graph::EraseDeadNodes() {
  for (const std::unique_ptr<Node>& node : nodes_) {
    if (node) EraseIfDead(*node);
  }
}

void Graph::EraseInput(Node& input) {
  std::erase(inputs_, &input);
  nodes_[input.id_].reset();
  Edited();
}

void Graph::EraseOutput(Node& output) {
  Unlink({&output, 0});
  std::erase(outputs_, &output);
  nodes_[output.id_].reset();
  Edited();
}

void Graph::EraseIdleState() {
  std::vector<Node*> writer(nodes_.size());  // For a state's input, its output.
  for (const State& state : states_) writer[state.input->id_] = state.output;
  std::vector<bool> is_needed(nodes_.size());
  for (std::vector<Node*> pending = outputs_; !pending.empty();) {
    const Node* node = pending.back();
    pending.pop_back();
    if (node == nullptr || is_needed[node->id_]) continue;
    is_needed[node->id_] = true;
    pending.push_back(writer[node->id_]);
    for (const Value* input : node->inputs_) pending.push_back(input->producer_);
  }

  std::vector<Node*> idle;
  std::erase_if(states_, [&](const State& state) {
    if (is_needed[state.input->id_]) return false;
    idle.push_back(state.input);
    Unlink({state.output, 0});
    nodes_[state.output->id_].reset();
    return true;
  });
  EraseDeadNodes();
  for (Node* input : idle) EraseInput(*input);
}

void Graph::Renumber(std::span<Node* const> nodes) {
  std::vector<std::unique_ptr<Node>> renumbered(nodes.size());
  for (size_t id = 0; id < nodes.size(); ++id) {
    renumbered[id] = std::move(nodes_[std::exchange(nodes[id]->id_, id)]);
    for (Value& result : nodes[id]->results_) result.uses_.clear();
  }
  nodes_ = std::move(renumbered);
  for (const std::unique_ptr<Node>& node : nodes_) {
    for (size_t i = 0; i < node->inputs_.size(); ++i) Link({node.get(), i}, node->inputs_[i]);
  }
  Edited();
}

void Graph::Renumber() {
  std::vector<Node*> nodes = Snapshot();
  std::ranges::sort(nodes, {}, &Node::id);
  Renumber(nodes);
}

StatusOr<Node*> Graph::AddNode(Op op, std::span<Value* const> inputs, std::string name) {
  std::vector<TensorType> types;
  for (const Value* input : inputs) {
    if (input == nullptr || input->producer_->id_ >= nodes_.size() || node(input->producer_->id_) != input->producer_) {
      return BadUsage("an operand of %s is null or belongs to another graph", op.name());
    }
    types.push_back(input->type_);
  }
  KILN_ASSIGN_OR_RETURN(const std::vector<TensorType> results, op.InferTypes(types));
  Node& added = NewNode(std::move(op), results, inputs.size());
  added.name = std::move(name);
  for (size_t i = 0; i < inputs.size(); ++i) Link({&added, i}, inputs[i]);
  return &added;
}

Node& Graph::NewNode(Op op, Types results, size_t input_count) {
  Node& added = *nodes_.emplace_back(std::unique_ptr<Node>(new Node(nodes_.size(), std::move(op))));
  added.inputs_.resize(input_count);
  added.use_slots_.resize(input_count);
  added.results_.resize(results.size());
  for (size_t i = 0; i < results.size(); ++i) {
    added.results_[i].type_ = results[i];
    added.results_[i].producer_ = &added;
  }
  Edited();
  return added;
}

void Graph::Edited() {
  order_.clear();
  is_verified_ = false;
}

void Graph::Link(Use use, Value* value) {
  use.node->inputs_[use.index] = value;
  use.node->use_slots_[use.index] = value->uses_.size();
  value->uses_.push_back(use);
}

void Graph::Unlink(Use use) {
  std::vector<Use>& uses = use.node->inputs_[use.index]->uses_;
  const size_t slot = use.node->use_slots_[use.index];
  const Use moved = uses.back();
  uses[slot] = moved;
  moved.node->use_slots_[moved.index] = slot;
  uses.pop_back();
}

std::vector<const Node*> AllNodes(const Graph& graph) {
  std::vector<const Node*> nodes;
  for (const Node* node : graph.order()) {
    nodes.push_back(node);
    for (const Subgraph& body : BodiesOf(node->op())) std::ranges::copy(AllNodes(*body), std::back_inserter(nodes));
  }
  return nodes;
}

std::vector<TensorInfo> InputInfo(const Graph& graph) {
  std::vector<TensorInfo> info;
  for (Node* node : graph.inputs()) info.push_back({node->name, node->result()->type(), NodeRef<Input>(*node)->layout});
  return info;
}

std::vector<TensorInfo> OutputInfo(const Graph& graph) {
  std::vector<TensorInfo> info;
  for (Node* node : graph.outputs()) {
    const NodeRef<Output> output(*node);
    info.push_back({.name = node->name,
                    .type = node->input()->type(),
                    .layout = output->layout,
                    .kept = output->kept,
                    .count = output->count,
                    .counted_axis = output->counted_axis});
  }
  return info;
}

std::vector<StateInfo> DescribeState(const Graph& graph) {
  std::vector<StateInfo> info;
  for (const Graph::State& state : graph.states()) info.push_back(StateInfo::Of(state.input->name, state.initial));
  return info;
}

StepInfo DescribeStep(const Node& node) {
  const std::string_view op = node.op().name();
  StepInfo info{.name = node.name,
                .op = std::string(op.substr(op.find('.') + 1)),  // Without a target's prefix.
                .device = node.device,
                .macs = node.op().Macs(node.input_types(), node.result()->type()),
                .notes = node.notes,
                .output_types = node.result_types()};
  for (const Value* input : node.inputs()) {
    if (input->constant() == nullptr) info.input_shapes.push_back(input->shape());
  }
  for (const Value& result : node.results()) info.output_shapes.push_back(result.shape());
  return info;
}

}  // namespace kiln
