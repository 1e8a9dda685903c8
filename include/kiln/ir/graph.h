// A Graph owns nodes. A Node applies an Op to values and produces values, and a Value feeds any number of uses. Types
// are inferred as nodes are added, so every value always has one:
//
//   Graph graph;
//   const StatusOr<Value*> x = graph.AddInput("x", {DType::kFloat32, {1, 8}});
//   const Status status = graph.AddOutput("y", graph.Add(Unary{Unary::Kind::kExp}, {x}));
//
// A failed operand fails the call that takes it, so nested calls need one check at the end.
#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kiln/base/net_info.h"
#include "kiln/ir/op.h"
#include "kiln/ir/ops/structure.h"

namespace kiln {

class Node;

/// The memory space that every target has, and where values live unless a device says otherwise.
inline constexpr std::string_view kMainMemory = "main";

/// An edge: input `index` of `node`.
struct Use {
  Node* node;
  size_t index;
};

class Value {
 public:
  const TensorType& type() const { return type_; }
  const Shape& shape() const { return type_.shape; }
  Node& producer() const { return *producer_; }
  /// In no particular order.
  std::span<const Use> uses() const { return uses_; }
  /// The uses as they are now, to loop over while rewiring.
  std::vector<Use> CopyUses() const { return uses_; }
  /// Null unless the value is a constant.
  const Tensor* constant() const;

  /// Set when copies are inserted.
  std::string memory{kMainMemory};

 private:
  friend class Graph;
  TensorType type_;
  Node* producer_ = nullptr;
  std::vector<Use> uses_;
};

/// The mean and standard deviation of one channel's values.
struct Spread {
  float mean, deviation;
};

class Node {
 public:
  /// Below Graph::id_limit(), and not reused until the graph is renumbered.
  size_t id() const { return id_; }
  const Op& op() const { return op_; }
  template <OpDefinition T>
  bool is() const {
    return op_.as<T>() != nullptr;
  }

  std::span<Value* const> inputs() const { return inputs_; }
  Value* input(size_t index = 0) const { return inputs_[index]; }
  std::vector<TensorType> input_types() const;

  std::span<Value> results() const { return results_; }
  Value* result(size_t index = 0) const { return &results_[index]; }
  std::vector<TensorType> result_types() const;

  /// From the source model. It need not be unique.
  std::string name;
  /// Empty until devices are assigned, and for inputs, outputs and constants.
  std::string device;
  /// What the user should know about this node, such as why a preferred device declined it.
  std::vector<std::string> notes;
  /// For each channel of a calibrated layer, the statistics of its accumulator. Set only if the target approximates the
  /// activation that follows.
  std::vector<Spread> spreads;

 private:
  friend class Graph;
  Node(size_t id, Op op) : id_(id), op_(std::move(op)) {}

  size_t id_;
  Op op_;
  std::vector<Value*> inputs_;
  std::vector<size_t> use_slots_;       // Where each input lists this node among its uses, for removal in O(1).
  mutable std::vector<Value> results_;  // Never resized, so a Value's address is stable.
};

std::vector<Value*> ResultsOf(const Node& node);

using NodePredicate = std::function<bool(const Node&)>;

/// Whether a device has to run the node: it is not an input, an output or a constant.
bool NeedsDevice(const Node& node);

/// "node 'conv1' (conv2d)", for messages.
std::string Describe(const Node& node);

/// A node seen as a particular op: `->` reaches the op's fields. It is false if the node holds another op.
template <OpDefinition T>
class NodeRef {
 public:
  NodeRef() = default;
  explicit NodeRef(Node& node) : node_(&node), op_(node.op().as<T>()) {}

  explicit operator bool() const { return op_ != nullptr; }
  const T& operator*() const { return *op_; }
  const T* operator->() const { return op_; }
  operator Node&() const { return *node_; }

  Node& node() const { return *node_; }
  Value* input(size_t index = 0) const { return node_->input(index); }
  Value* result() const { return node_->result(); }
  Value* weights() const
    requires(T::kInfo.has_weights)
  {
    return input(1);
  }
  Value* bias() const
    requires(T::kInfo.has_weights)
  {
    return input(2);
  }

 private:
  Node* node_ = nullptr;
  const T* op_ = nullptr;
};

template <OpDefinition T>
NodeRef<T> Producer(const Value* value) {
  return NodeRef<T>(value->producer());
}

using Operands = std::initializer_list<StatusOr<Value*>>;

/// Several threads may Clone one graph at once. Any other use, even a const one, needs the graph to itself.
class Graph {
 public:
  /// A value kept between runs: `input` gets what `output` gave in the previous run, and `initial` in the first.
  /// Neither node is among inputs() and outputs(). All three have one type.
  struct State {
    Node* input;
    Node* output;
    Tensor initial;
  };

  /// A deep copy with the same node ids. Only the values of constants are shared.
  Graph Clone() const;
  /// In a fresh clone, the value that corresponds to one of the original graph.
  Value* Twin(const Value* original) const;

  // Building.

  StatusOr<Value*> AddInput(std::string name, TensorType type, Layout layout = Layout::kNone);
  Status AddOutput(std::string name, const StatusOr<Value*>& value, Layout layout = Layout::kNone);
  /// An output with the name, layout and other properties of `like`. Its type is the value's.
  Status AddOutputLike(const TensorInfo& like, const StatusOr<Value*>& value);
  Value* AddConstant(Tensor tensor);
  /// Adds a node and gives its first result.
  StatusOr<Value*> Add(Op op, std::span<Value* const> inputs, std::string name = {});
  StatusOr<Value*> Add(Op op, Operands inputs, std::string name = {});
  /// Makes one of the inputs and one of the outputs a state, which has the input's name.
  Status MakeState(Node& input, Node& output, Tensor initial);

  // Reading.

  std::span<Node* const> inputs() const { return inputs_; }
  std::span<Node* const> outputs() const { return outputs_; }
  std::span<const State> states() const { return states_; }
  /// Every node in topological order: the inputs, then depth first from each output, then dead nodes. State follows the
  /// inputs and the outputs. The order of live nodes depends only on the structure, not on the history of edits. It is
  /// cached, and an edit invalidates the span.
  std::span<Node* const> order() const;
  /// A copy of the order, to loop over while adding nodes.
  std::vector<Node*> Snapshot() const { return {order().begin(), order().end()}; }
  size_t id_limit() const { return nodes_.size(); }
  /// Null once the node is erased.
  Node* node(size_t id) const { return nodes_[id].get(); }

  // Editing. Rewiring does not check types; Verify does.

  void SetInput(Use use, Value* value);
  void ReplaceAllUses(Value* old_value, Value* new_value);
  /// Puts a node of one operand on an edge, leaving the value's other uses alone.
  StatusOr<Value*> InsertOnEdge(Use use, Op op);
  /// Changes how a float32 value is stored: as `dtype` with `quantization`, or as plain float32 if there is none.
  Status SetEncoding(Value* value, DType dtype, std::optional<Quantization> quantization);
  /// Gives an input another type or layout. Its former uses are left to the caller to mend.
  Status RedefineInput(Node& input, const Input& definition);
  /// Makes an output give `value`, in `layout`.
  void RedefineOutput(Node& output, Value* value, Layout layout);
  /// Gives a state the type of `initial`, and makes `next` what a run leaves in it. As with RedefineInput, its former
  /// uses are left to the caller.
  Status RedefineState(size_t index, Tensor initial, Value* next);
  /// Gives a node another op, which must give the same types.
  void SetOp(Node& node, Op op);
  /// Erases a node that nothing uses, and whatever only it kept alive. Inputs and outputs always stay.
  void EraseIfDead(Node& node);
  void EraseDeadNodes();
  /// Erases an input that nothing uses.
  void EraseInput(Node& input);
  /// Nodes that become dead are left for EraseDeadNodes.
  void EraseOutput(Node& output);
  /// Erases each state that no output depends on in any run, and what is then dead.
  void EraseIdleState();
  /// Gives each node its index in `nodes` as its id, and lists each value's uses in that order. `nodes` has every node
  /// once. This erases the history of edits, so two graphs that are then equal compile to the same bytes.
  void Renumber(std::span<Node* const> nodes);
  /// The same, keeping the order of the ids.
  void Renumber();

 private:
  StatusOr<Node*> AddNode(Op op, std::span<Value* const> inputs, std::string name);
  Node& NewNode(Op op, Types results, size_t input_count);
  void Edited();
  static void Link(Use use, Value* value);
  static void Unlink(Use use);

  std::vector<std::unique_ptr<Node>> nodes_;
  std::vector<Node*> inputs_;
  std::vector<Node*> outputs_;
  std::vector<State> states_;
  mutable std::vector<Node*> order_;  // Empty when stale.

  // Most passes change nothing, and a graph that has not changed need not be checked again.
  friend Status Verify(const Graph& graph);
  mutable bool is_verified_ = false;

  // How much of the budget for constant folding is spent.
  friend StatusOr<std::vector<Tensor>> EvaluateConstant(Graph& graph, const Node& node);
  int64_t folded_steps_ = 0;
  int64_t folded_growth_ = 0;
};

/// The graph's order, with each branch and loop followed by the nodes of its bodies.
std::vector<const Node*> AllNodes(const Graph& graph);

/// Checks that edges stay within the graph and form no cycle, and that every type is what its op infers. Bodies are
/// checked too.
Status Verify(const Graph& graph);

/// The graph's contract with its caller.
std::vector<TensorInfo> InputInfo(const Graph& graph);
std::vector<TensorInfo> OutputInfo(const Graph& graph);
std::vector<StateInfo> DescribeState(const Graph& graph);

/// A node that needs a device, as a step of its own.
StepInfo DescribeStep(const Node& node);

}  // namespace kiln
