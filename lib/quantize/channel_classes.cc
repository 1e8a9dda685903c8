#include "quantize/channel_classes.h"

#include <algorithm>
#include <cmath>

#include "kiln/ir/converter.h"
#include "kiln/ir/ops.h"

namespace kiln {
namespace {

Tensor Uniform(size_t rank, size_t id) { return Tensor::Of<int32_t>(Shape(rank, 1), {static_cast<int32_t>(id)}); }

Tensor Expanded(const Tensor& classes, const Shape& shape) {
  return ReadStrided(classes, shape, BroadcastStrides(classes.shape()));
}

// With a size of 1 on each axis along which nothing changes.
Tensor Compacted(Tensor classes) {
  for (int64_t axis = classes.type().rank(); axis-- > 0;) {
    const AxisSplit split = SplitAtAxis(classes.shape(), axis);
    bool repeats = split.size > 1;
    for (int64_t outer = 0; repeats && outer < split.outer; ++outer) {
      const auto block = classes.values<int32_t>().subspan(outer * split.size * split.inner, split.size * split.inner);
      repeats = std::equal(block.begin() + split.inner, block.end(), block.begin());
    }
    if (!repeats) continue;
    Shape shape = classes.shape();
    shape[axis] = 1;
    classes = ReadStrided(classes, shape, Strides(classes.shape()));
  }
  return classes;
}

Shape Broadcast(Shape a, const Shape& b) {
  std::ranges::transform(a, b, a.begin(), [](int64_t x, int64_t y) { return std::max(x, y); });
  return a;
}

std::vector<int64_t> AllBut(int64_t kept, int64_t rank) {
  std::vector<int64_t> axes;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (axis != kept) axes.push_back(axis);
  }
  return axes;
}

bool IsScaleFree(float bound) { return bound == 0 || std::isinf(bound); }

}  // namespace

Range ClampOf(const Node& node) {
  if (const auto* conv = node.op().as<Conv2D>()) return conv->clamp;
  if (const auto* dense = node.op().as<Dense>()) return dense->clamp;
  if (const auto* binary = node.op().as<Binary>()) return binary->clamp;
  if (const auto* clamp = node.op().as<Clamp>()) return clamp->range;
  return {};
}

bool HasScalableWeights(const Node& node) {
  return (node.is<Conv2D>() || node.is<Dense>()) && HasConstantWeights(node) && !node.input(1)->type().quantization;
}

StatusOr<ChannelClasses> ChannelClasses::Trace(const Graph& graph, const NodePredicate& can_rescale) {
  ChannelClasses traced;
  traced.NewClass();
  traced.NewClass();
  for (Node* node : graph.order()) KILN_RETURN_IF_ERROR(traced.Visit(*node, can_rescale));
  return traced;
}

Status ChannelClasses::Visit(Node& node, const NodePredicate& can_rescale) {
  const bool one_float_result = node.results().size() == 1 && node.result()->type().dtype == DType::kFloat32 &&
                                node.result()->type().element_count() > 0;
  std::optional<Tensor> classes;
  if (one_float_result) {
    KILN_ASSIGN_OR_RETURN(classes, PassThrough(node));
  }
  const Range clamp = ClampOf(node);
  if (classes && (IsScaleFree(clamp.max) ? IsScaleFree(clamp.min) : clamp.min == 0)) {
    if (!IsScaleFree(clamp.max)) bounded_.emplace_back(node.result(), clamp.max);
    classes_.emplace(node.result(), *std::move(classes));
    return OkStatus();
  }

  if (classes) Fix(*classes);
  for (const Value* input : node.inputs()) {
    if (!classes) Fix(Of(input));
  }
  if (one_float_result && node.result()->type().rank() >= 2 && can_rescale(node)) {
    classes_.emplace(node.result(), Fresh(node.result()->shape()));
    rescaled_.push_back(&node);
  }
  return OkStatus();
}

// The classes of the node's result before any clamp, if factors can reach it.
StatusOr<std::optional<Tensor>> ChannelClasses::PassThrough(Node& node) {
  if (node.inputs().empty()) return std::nullopt;
  Tensor operand = Of(node.input());
  if (HasScalableWeights(node)) {
    JoinAlong(operand, AllBut(1, operand.type().rank()));
    return Fresh(node.result()->shape());
  }
  if (node.op().info().moves_data) return PassThroughMove(node);
  if (node.is<Binary>()) return PassThroughBinary(node);
  if (node.is<Clamp>()) return operand;
  if (node.is<Pool2D>()) return JoinAlong(operand, {2, 3});
  if (const NodeRef<Resample> resample(node); resample) return JoinAlong(operand, {resample->axis});
  if (const NodeRef<Reduce> reduce(node); reduce && reduce->kind != Reduce::Kind::kProduct) {
    return JoinAlong(operand, reduce->axes);
  }
  return std::nullopt;
}

// Runs the op's reference meaning on the class numbers, to see where each element goes. A pad's zeros become kAny.
StatusOr<std::optional<Tensor>> ChannelClasses::PassThroughMove(const Node& node) {
  const auto* pad = node.op().as<Pad>();
  const auto traced = [&](const Value* input) { return classes_.contains(input); };
  if ((pad != nullptr && pad->value != 0) || std::ranges::none_of(node.inputs(), traced)) return std::nullopt;
  std::vector<Tensor> operands;
  for (const Value* input : node.inputs()) operands.push_back(Expanded(Of(input), input->shape()));
  KILN_ASSIGN_OR_RETURN(const std::vector<Tensor> moved,
                        node.op().Evaluate(operands, std::array{TensorType{DType::kInt32, node.result()->shape()}}));
  return Compacted(moved[0]);
}

std::optional<Tensor> ChannelClasses::PassThroughBinary(Node& node) {
  using enum Binary::Kind;
  const Binary::Kind kind = NodeRef<Binary>(node)->kind;
  Tensor a = Of(node.input(0));
  Tensor b = Of(node.input(1));
  if (kind == kAdd || kind == kSub || kind == kMin || kind == kMax) {
    Tensor joined = Expanded(a, Broadcast(a.shape(), b.shape()));
    JoinInto(joined, b);
    return joined;
  }
  if (kind != kMul && kind != kDiv && kind != kPRelu) return std::nullopt;
  // One operand carries the factors. The other is a gate, a slope or a constant.
  const auto rank = [&](const Value* value) {
    return std::pair(classes_.contains(value), value->type().element_count());
  };
  if (kind == kMul && rank(node.input(1)) > rank(node.input(0))) std::swap(a, b);
  Fix(b);
  return a;
}

size_t ChannelClasses::NewClass() {
  families_.Add();
  return sets_.Add();
}

Tensor ChannelClasses::Of(const Value* value) const {
  const auto found = classes_.find(value);
  return found != classes_.end() ? found->second : Uniform(value->shape().size(), kFixed);
}

Tensor ChannelClasses::Fresh(const Shape& shape) {
  Shape channels(shape.size(), 1);
  channels[1] = shape[1];
  Tensor classes(TensorType{DType::kInt32, channels});
  const size_t first = limit();
  for (int32_t& id : classes.mutable_values<int32_t>()) families_.Join(first, id = static_cast<int32_t>(NewClass()));
  return classes;
}

void ChannelClasses::Fix(const Tensor& classes) {
  Tensor fixed = Uniform(classes.shape().size(), kFixed);
  JoinInto(fixed, classes);
}

void ChannelClasses::JoinInto(Tensor& joined, const Tensor& classes) {
  const Shape to = BroadcastStrides(joined.shape());
  const Shape from = BroadcastStrides(classes.shape());
  ForEachIndex(Broadcast(joined.shape(), classes.shape()), [&](const Shape& index) {
    int32_t& id = joined.mutable_values<int32_t>()[Offset(index, to)];
    const size_t other = classes.values<int32_t>()[Offset(index, from)];
    if (other == kAny) return;
    if (id != kAny) families_.Join(id, other);
    id = static_cast<int32_t>(id == kAny ? other : sets_.Join(id, other));
  });
}

Tensor ChannelClasses::JoinAlong(const Tensor& classes, const std::vector<int64_t>& axes) {
  Shape shape = classes.shape();
  for (const int64_t axis : axes) shape[axis] = 1;
  Tensor joined(TensorType{DType::kInt32, shape});
  JoinInto(joined, classes);
  return joined;
}

std::optional<int64_t> ChannelClasses::AxisOf(const Value* value) {
  const Tensor classes = Of(value);
  const Shape& shape = classes.shape();
  const auto axis = std::ranges::find(shape, classes.size());
  if (axis != shape.end()) return axis - shape.begin();
  Fix(classes);
  return std::nullopt;
}

std::vector<size_t> ChannelClasses::Along(const Value* value, int64_t axis) {
  const Tensor classes = JoinAlong(Of(value), AllBut(axis, value->type().rank()));
  std::vector<size_t> roots;
  for (int64_t i = 0; i < value->shape()[axis]; ++i)
    roots.push_back(sets_.Root(classes.values<int32_t>()[i % classes.size()]));
  return roots;
}

}  // namespace kiln
