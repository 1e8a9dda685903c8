#include <algorithm>

#include "kiln/ir/ops.h"
#include "kiln/passes/strided_view.h"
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
                        node.is<Reinterpret>() || node.is<Expand>() || (slice && *slice == Slice::Whole(slice->shape));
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

// gather(x, constant indices) => reshape(take(x))
Match GatherToTake(NodeRef<Gather> gather, Rewriter& rewriter) {
  const Tensor* constant = gather.input(1)->constant();
  if (constant == nullptr) return NoMatch("the indices are not constants");
  const Tensor indices = CastTo(*constant, DType::kInt64);
  Take take{gather->axis};
  for (const int64_t index : indices.values<int64_t>())
    take.indices.push_back(index < 0 ? index + gather.input()->shape()[take.axis] : index);
  return rewriter.Replace(
      gather, rewriter.Add(Reshape{gather.result()->shape()}, {rewriter.Rebuild(gather, take, {gather.input()})}));
}

// reshape(transpose(reshape(x))) => take(x), when it only reorders one axis of x, as a channel shuffle does. A
// transpose can sink through a take, but not through a reshape.
Match ShuffleToTake(NodeRef<Reshape> outer, Rewriter& rewriter) {
  const NodeRef<Transpose> transpose = ExactProducer<Transpose>(outer.input());
  const NodeRef<Reshape> inner = transpose ? ExactProducer<Reshape>(transpose.input()) : NodeRef<Reshape>();
  if (!inner || inner.input()->shape() != outer->shape)
    return NoMatch("not a transpose between reshapes that undo each other");
  Permutation moved = transpose->permutation;
  while (!moved.empty() && moved.back() == std::ssize(moved) - 1) moved.pop_back();
  int64_t first = 0;
  while (first < std::ssize(moved) && moved[first] == first) ++first;
  moved.erase(moved.begin(), moved.begin() + first);
  const Shape sizes = Permute(inner->shape, moved);
  const int64_t step = ElementCount(std::span(inner->shape).subspan(first + moved.size()));

  for (int64_t axis = 0; axis < std::ssize(outer->shape); ++axis) {
    const AxisSplit split = SplitAtAxis(outer->shape, axis);
    if (split.size != ElementCount(sizes) || split.inner != step || step == 0) continue;
    const Shape strides = Permute(Strides(inner->shape), moved);
    Take take{axis};
    ForEachIndex(sizes, [&](const Shape& index) { take.indices.push_back(Offset(index, strides) / step); });
    return rewriter.Replace(outer, rewriter.Rebuild(transpose, take, {inner.input()}));
  }
  return NoMatch("it reorders more than one axis");
}

// The slice of a tensor of `shape` that a view of it is, if it is one.
std::optional<Slice> AsSlice(const StridedView& view, const Shape& shape) {
  if (view.shape.size() != shape.size()) return std::nullopt;
  const Shape strides = Strides(shape);
  Slice slice = Slice::Whole(view.shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    slice.start[axis] = view.first / strides[axis] % shape[axis];
    if (view.shape[axis] == 1) continue;
    slice.step[axis] = view.strides[axis] / strides[axis];
    const int64_t last = slice.start[axis] + (view.shape[axis] - 1) * slice.step[axis];
    if (view.strides[axis] % strides[axis] != 0 || last < 0 || last >= shape[axis]) return std::nullopt;
  }
  return slice;
}

// reshape(slice(transpose(reshape(x)))) => slice(x), or any other such chain that comes to a slice. This is how
// ShuffleNets take their even and odd channels.
Match ChainToSlice(NodeRef<Reshape> reshape, Rewriter& rewriter) {
  const std::vector<ViewedValue> views = ViewsOf(reshape.result());
  for (auto viewed = views.rbegin(); viewed != views.rend() && viewed->source != reshape.input(); ++viewed) {
    if (const std::optional<Slice> slice = AsSlice(viewed->view, viewed->source->shape())) {
      return rewriter.Replace(reshape, rewriter.Add(*slice, {viewed->source}));
    }
  }
  return NoMatch("no chain that ends here is a slice");
}

// take(x) => slice(x), when the indices are evenly spaced.
Match TakeToSlice(NodeRef<Take> take, Rewriter& rewriter) {
  const std::vector<int64_t>& indices = take->indices;
  const int64_t step = indices.size() > 1 ? indices[1] - indices[0] : 1;
  if (indices.empty() || step == 0 ||
      std::ranges::adjacent_find(indices, [&](int64_t a, int64_t b) { return b - a != step; }) != indices.end()) {
    return NoMatch("the indices are not evenly spaced");
  }
  Slice slice = Slice::Whole(take.result()->shape());
  slice.start[take->axis] = indices[0];
  slice.step[take->axis] = step;
  return rewriter.Replace(take, rewriter.Rebuild(take, slice, {take.input()}));
}

// slice(slice(x)) => slice(x)
Match MergeSlices(NodeRef<Slice> outer, Rewriter& rewriter) {
  const NodeRef<Slice> inner = ExactProducer<Slice>(outer.input());
  if (!inner || ElementCount(outer->shape) == 0) return NoMatch("the operand is not a slice");
  Slice merged = *outer;
  for (size_t axis = 0; axis < merged.shape.size(); ++axis) {
    merged.start[axis] = inner->start[axis] + inner->step[axis] * outer->start[axis];
    merged.step[axis] = merged.shape[axis] == 1 ? 1 : inner->step[axis] * outer->step[axis];
  }
  return rewriter.Replace(outer, rewriter.Rebuild(outer, merged, {inner.input()}));
}

// The shape for a constant that broadcasts against `after` to do the same against `before`. There is one only if the
// constant varies just along leading or trailing axes that the two shapes share.
std::optional<Shape> ShapeBeforeReshape(Shape constant, const Shape& before, const Shape& after) {
  Shape shape(before.size(), 1);
  // Axes of size 1 do not count.
  const auto take_common = [](auto to, auto size, const auto& end, auto from, auto other, const auto& other_end) {
    while (size != end && other != other_end) {
      if (*size == *other) std::swap(*to, *from);
      const bool skips = *size == 1 || *size == *other;
      const bool other_skips = *other == 1 || *size == *other;
      if (!skips && !other_skips) return false;
      if (skips) ++to, ++size;
      if (other_skips) ++from, ++other;
    }
    return true;
  };
  if (!take_common(shape.begin(), before.begin(), before.end(), constant.begin(), after.begin(), after.end())) {
    take_common(shape.rbegin(), before.rbegin(), before.rend(), constant.rbegin(), after.rbegin(), after.rend());
  }
  return ElementCount(constant) == 1 ? std::optional(shape) : std::nullopt;
}

// op(reshape(a), reshape(b)) => reshape(op(a, b)) for an elementwise op, which brings it next to the layer that it can
// fuse with.
Match SinkReshape(Node& node, Rewriter& rewriter) {
  if (!node.op().info().elementwise || node.results().size() != 1) return NoMatch("not elementwise");
  const TensorType& type = node.result()->type();
  const auto variable = std::ranges::find(node.inputs(), nullptr, &Value::constant);
  if (variable == node.inputs().end() || !ExactProducer<Reshape>(*variable))
    return NoMatch("the first variable operand is not reshaped");
  if (type.quantization && type.quantization->per_axis()) return NoMatch("the scales lie along an axis");
  const Shape before = (*variable)->producer().input()->shape();
  const auto can_follow = [&](const Value* input) {
    if (input->constant() != nullptr) return ShapeBeforeReshape(input->shape(), before, type.shape).has_value();
    return input->shape() == type.shape && ExactProducer<Reshape>(input) &&
           input->producer().input()->shape() == before;
  };
  if (!std::ranges::all_of(node.inputs(), can_follow)) return NoMatch("an operand does not fit the earlier shape");

  std::vector<Value*> operands;
  for (Value* input : node.inputs()) {
    const std::optional<Shape> shape =
        input->constant() != nullptr ? ShapeBeforeReshape(input->shape(), before, type.shape) : std::nullopt;
    KILN_ASSIGN_OR_RETURN(operands.emplace_back(),
                          shape ? rewriter.Add(Reshape{*shape}, {input}) : input->producer().input());
  }
  const StatusOr<Value*> result = rewriter.StoreAs(rewriter.Rebuild(node, node.op(), operands), type.WithShape(before));
  return rewriter.Replace(node, rewriter.Add(Reshape{type.shape}, {result}));
}

// The operand as it was before `permutation`, if that takes no new transpose.
Value* Untransposed(const Value* value, const Permutation& permutation) {
  const NodeRef<Transpose> transpose = ExactProducer<Transpose>(value);
  return transpose && transpose->permutation == permutation ? transpose.input() : nullptr;
}

// The net number of elements that no longer need transposing if the node's operands are taken from before
// `permutation`.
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
  return {DropIdentity,  DropEmptyOperands, MergeReshapes, MergeTransposes, TransposeToReshape, GatherToTake,
          ShuffleToTake, ChainToSlice,      TakeToSlice,   MergeSlices,     SinkTranspose,      SinkReshape};
}

}  // namespace kiln
