// Local rewrites. A pattern is a run of guards, each able to say why it declined, and then one edit:
//
//   // neg(neg(x)) => x
//   Match CancelNegations(NodeRef<Unary> outer, Rewriter& rewriter) {
//     const NodeRef<Unary> inner = Producer<Unary>(outer.input());
//     if (!inner) return NoMatch("the operand is not a unary op");
//     if (outer->kind != Unary::Kind::kNeg || inner->kind != Unary::Kind::kNeg) return NoMatch("not two negations");
//     return rewriter.Replace(outer, inner.input());
//   }
//
//   const Pass pass = RewritePass("cancel-negations", {CancelNegations});
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "kiln/ir/graph.h"
#include "kiln/ir/pass.h"

namespace kiln {

/// What a pattern did: it declined, or it made an edit, which may have failed.
struct Match {
  Match(Status edit) : status(std::move(edit)) {}
  Status status;
  /// Why the pattern does not apply. Empty if it did.
  std::string_view declined;
};

inline Match NoMatch(std::string_view reason) {
  Match match = OkStatus();
  match.declined = reason;
  return match;
}

/// Makes the edit for one pattern at one node, the root.
class Rewriter {
 public:
  Rewriter(Graph& graph, const Node& root) : graph_(graph), name_(root.name), first_new_id_(graph.id_limit()) {}

  Graph& graph() const { return graph_; }

  Value* Constant(Tensor tensor) { return graph_.AddConstant(std::move(tensor)); }

  /// A new node, named after the root.
  StatusOr<Value*> Add(Op op, Operands inputs) { return graph_.Add(std::move(op), inputs, name_); }
  StatusOr<Value*> Add(Op op, std::span<Value* const> inputs) { return graph_.Add(std::move(op), inputs, name_); }

  /// A new node that inherits the name, device and notes of `original`.
  StatusOr<Value*> Rebuild(const Node& original, Op op, Operands inputs);
  StatusOr<Value*> Rebuild(const Node& original, Op op, std::span<Value* const> inputs);

  /// `value` in the encoding of `type`. A value that this edit made just takes the encoding, and any other gets a
  /// Convert.
  StatusOr<Value*> StoreAs(const StatusOr<Value*>& value, const TensorType& type);

  /// Makes every user of one of the node's results read `replacement`, stored as that result was, and erases what is
  /// then dead.
  Status Replace(Node& node, const StatusOr<Value*>& replacement, size_t result = 0);
  /// The same for every result. One that nothing uses may be null.
  Status ReplaceAll(Node& node, std::span<Value* const> replacements);

 private:
  Graph& graph_;
  std::string name_;
  size_t first_new_id_;
};

/// The producer of `value` if it is a T that may be merged into the value's user: nothing else reads the value, and it
/// is not rounded to integers on the way.
template <OpDefinition T>
NodeRef<T> FusibleProducer(const Value* value) {
  return value->uses().size() == 1 && !value->type().quantization ? Producer<T>(value) : NodeRef<T>();
}

/// A function that is tried on every node, or on every node of one op.
class Pattern {
 public:
  Pattern(Match (*rewrite)(Node&, Rewriter&)) : rewrite_(rewrite) {}

  template <OpDefinition T>
  Pattern(Match (*rewrite)(NodeRef<T>, Rewriter&))
      : rewrite_([rewrite](Node& node, Rewriter& rewriter) {
          return node.is<T>() ? rewrite(NodeRef<T>(node), rewriter) : NoMatch("another op");
        }) {}

  Match operator()(Node& node, Rewriter& rewriter) const { return rewrite_(node, rewriter); }

 private:
  std::function<Match(Node&, Rewriter&)> rewrite_;
};

/// Tries the patterns in order on each node, producers first, to a fixed point, in bodies too. Patterns that undo each
/// other give an error, not a hang. With `only`, just the nodes for which it holds are roots.
Pass RewritePass(std::string name, std::vector<Pattern> patterns, NodePredicate only = {});

}  // namespace kiln
