#include <algorithm>

#include "kiln/ir/ops.h"
#include "passes/patterns.h"

namespace kiln {
namespace {

// The producer of `value` if it is a T that rounds nothing, so that its own operand can be read instead.
template <class T>
NodeRef<T> ExactProducer(const Value* value) {
  const NodeRef<T> producer = Producer<T>(value);
  if (!producer) return {};
  const TensorType& source = producer.input()->type();
  return source.WithShape(value->shape()) == value->type() ? producer : NodeRef<T>();
}

// A reshape, slice, pad, concat or conversion whose result is its operand => the operand.
Match DropIdentity(Node& node, Rewriter& rewriter) {
  if (node.inputs().size() != 1 || node.results().size() != 1) return NoMatch("not one operand and one result");
  if (node.input()->type() != node.result()->type()) return NoMatch("the type changes");
  const NodeRef<Slice> slice(node);
  const bool identity = node.is<Reshape>() || node.is<Pad>() || node.is<Concat>() || node.is<Convert>() ||
                        node.is<Reinterpret>() || (slice && *slice == Slice::Whole(slice->shape));
  if (!identity) return NoMatch("the values change");
  return rewriter.Replace(node, node.input());
}

// concat(a, empty, b) => concat(a, b)
Match DropEmptyOperands(NodeRef<Concat> concat, Rewriter& rewriter) {
  std::vector<Value*> kept(concat.node().inputs().begin(), concat.node().inputs().end());
  const size_t dropped = std::erase_if(kept, [](const Value* value) { return value->type().element_count() == 0; });
  if (dropped == 0 || kept.empty()) return NoMatch("no operand is empty, or all are");
  return rewriter.Replace(concat, rewriter.Rebuild(concat, *concat, kept));
}

// reshape(reshape(x)) => reshape(x)
Match MergeReshapes(NodeRef<Reshape> outer, Rewriter& rewriter) {
  const NodeRef<Reshape> inner = ExactProducer<Reshape>(outer.input());
  if (!inner) return NoMatch("the operand is not a reshape");
  return rewriter.Replace(outer, rewriter.Rebuild(outer, *outer, {inner.input()}));
}

// transpose(transpose(x)) => transpose(x)
Match MergeTransposes(NodeRef<Transpose> outer, Rewriter& rewriter) {
  const NodeRef<Transpose> inner = ExactProducer<Transpose>(outer.input());
  if (!inner) return NoMatch("the operand is not a transpose");
  const Transpose merged{Permute(inner->permutation, outer->permutation)};
  return rewriter.Replace(outer, rewriter.Rebuild(outer, merged, {inner.input()}));
}

// transpose(x) => reshape(x), when only axes of size 1 change places and so no element moves.
Match TransposeToReshape(NodeRef<Transpose> transpose, Rewriter& rewriter) {
  Permutation moved = transpose->permutation;
  std::erase_if(moved, [&](int64_t axis) { return transpose.input()->shape()[axis] == 1; });
  if (!std::ranges::is_sorted(moved)) return NoMatch("elements move");
  const Reshape reshape{transpose.result()->shape()};
  return rewriter.Replace(transpose, rewriter.Rebuild(transpose, reshape, {transpose.input()}));
}

// The operand as it was before `permutation`, if that takes no new transpose.
Value* Untransposed(const Value* value, const Permutation& permutation) {
  const NodeRef<Transpose> transpose = ExactProducer<Transpose>(value);
  return transpose && transpose->permutation == permutation ? transpose.input() : nullptr;
}

// Elements that no longer need transposing if the node's operands are taken from before `permutation`, less those that
// then do.
int64_t ElementsSaved(const Node& node, const Permutation& permutation) {
  int64_t saved = 0;
  for (const Value* input : node.inputs()) {
    if (input->constant() != nullptr) continue;
    saved +=
        Untransposed(input, permutation) != nullptr ? input->type().element_count() : -input->type().element_count();
  }
  return saved;
}

// op(transpose(a), b) => transpose(op'(a, inverse_transpose(b))). It needs a strict saving, so it is never undone.
Match SinkTranspose(Node& node, Rewriter& rewriter) {
  if (node.results().size() != 1) return NoMatch("not an op with one result");
  const auto worthwhile = std::ranges::find_if(node.inputs(), [&](const Value* input) {
    const NodeRef<Transpose> transpose = Producer<Transpose>(input);
    return transpose && ElementsSaved(node, transpose->permutation) > 0;
  });
  if (worthwhile == node.inputs().end()) return NoMatch("too little of the operands is transposed");
  const Permutation permutation = Producer<Transpose>(*worthwhile)->permutation;
  const Permutation inverse = Inverse(permutation);
  const std::optional<Op> permuted = node.op().Permuted(inverse);
  if (!permuted) return NoMatch("the op depends on the order of axes");

  std::vector<Value*> operands;
  for (Value* input : node.inputs()) {
    Value* operand = Untransposed(input, permutation);
    if (operand == nullptr) {
      KILN_ASSIGN_OR_RETURN(operand, rewriter.Add(Transpose{inverse}, {input}));
    }
    operands.push_back(operand);
  }
  const StatusOr<Value*> result =
      rewriter.StoreAs(rewriter.Rebuild(node, *permuted, operands), Transposed(node.result()->type(), inverse));
  return rewriter.Replace(node, rewriter.Add(Transpose{permutation}, {result}));
}

}  // namespace

std::vector<Pattern> LayoutPatterns() {
  return {DropIdentity, DropEmptyOperands, MergeReshapes, MergeTransposes, TransposeToReshape, SinkTranspose};
}

}  // namespace kiln
