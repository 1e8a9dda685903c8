#include <cmath>

#include "targets/cpu/fusion.h"
#include "targets/cpu/layers.h"

namespace kiln::cpu {
namespace {

enum class Place : uint8_t { kNone, kClamp, kActivation, kScale, kShift, kResidual };

// The place in a tail of what the node does to its operand number `side`.
Place PlaceOf(const Node& node, size_t side, int64_t channel_axis) {
  if (node.is<Clamp>()) return Place::kClamp;
  if (const auto* unary = node.op().as<Unary>()) {
    const StatusOr<kernels::UnaryOp> op = CodeOf<kernels::UnaryOp>(unary->kind);
    return op.ok() && IsActivation(*op) ? Place::kActivation : Place::kNone;
  }
  const auto* binary = node.op().as<Binary>();
  const Tensor* constant = binary != nullptr ? node.input(1 - side)->constant() : nullptr;
  if (constant == nullptr || !binary->clamp.is_everything() || constant->type().rank() <= channel_axis ||
      constant->size() != constant->shape()[channel_axis] || node.input(side)->shape() != node.result()->shape() ||
      !IsRealValued(node)) {
    return Place::kNone;
  }
  const Tensor real = Dequantize(*constant);
  if (!std::ranges::all_of(real.values<float>(), [](float x) { return std::isfinite(x); })) return Place::kNone;
  if (binary->kind == Binary::Kind::kPRelu) return side == 0 ? Place::kActivation : Place::kNone;
  if (binary->kind == Binary::Kind::kMul) return Place::kScale;
  return binary->kind == Binary::Kind::kAdd ? Place::kShift : Place::kNone;
}

Place LastPlace(const Tail& tail) {
  if (tail.adds_residual) return Place::kResidual;
  if (!tail.shifts.empty()) return Place::kShift;
  if (!tail.scales.empty()) return Place::kScale;
  return tail.activates || !tail.slopes.empty() ? Place::kActivation : Place::kNone;
}

std::vector<float> ForEachChannel(const Tensor& constant, int64_t channels) {
  const Tensor real = Dequantize(constant);
  std::vector<float> values(real.values<float>().begin(), real.values<float>().end());
  if (values.size() == 1) values.resize(channels, values[0]);
  return values;
}

// op(layer(x)) => layer(x) with a longer tail.
template <class T, size_t kSide>
Match FuseIntoTail(Node& node, Rewriter& rewriter) {
  if (node.inputs().size() <= kSide || node.device != kCpu.name) return NoMatch("not an op of the CPU's");
  const NodeRef<T> layer = FusibleProducer<T>(node.input(kSide));
  if (!layer || !HasConstantWeights(layer)) return NoMatch("the operand comes from another op, or has other users");
  const Shape& shape = layer.result()->shape();
  const Place place = PlaceOf(node, kSide, std::ssize(shape) - 1);
  if (place <= LastPlace(layer->tail)) return NoMatch("the tail has no place for it");

  if (node.is<Unary>() && shape.back() <= 4 && !IsBytes(layer.input()->type())) {
    return NoMatch("a step of its own fills its vectors, and so is faster");
  }

  T fused = *layer;
  if (const auto* clamp = node.op().as<Clamp>()) {
    fused.layer.clamp = fused.layer.clamp.Then(clamp->range);
  } else if (const auto* unary = node.op().as<Unary>()) {
    fused.tail.activates = true;
    fused.tail.activation = unary->kind;
  } else {
    (place == Place::kActivation ? fused.tail.slopes
     : place == Place::kScale    ? fused.tail.scales
                              : fused.tail.shifts) = ForEachChannel(*node.input(1 - kSide)->constant(), shape.back());
  }
  return rewriter.Replace(node, rewriter.Rebuild(layer, fused, layer.node().inputs()));
}

// The floats that `value` holds before it was given more channels, of zeros, at the end. Otherwise `value`.
Value* WithoutZeroChannels(Value* value) {
  const NodeRef<Pad> pad = FusibleProducer<Pad>(value);
  if (!pad || pad->value != 0 || pad.input()->type().quantization || pad.input()->shape().back() == 0) return value;
  Shape shape = pad.input()->shape();
  shape.back() += pad->after.back();
  return shape == value->shape() ? pad.input() : value;
}

// clamp(layer(x) + y) => layer(x, residual y), which saves a pass over memory. Both roundings stay.
template <class T, size_t kSide>
Match FuseResidual(NodeRef<Binary> add, Rewriter& rewriter) {
  if (add->kind != Binary::Kind::kAdd || add.node().device != kCpu.name) return NoMatch("not an add on the CPU");
  const NodeRef<T> layer = Producer<T>(add.input(kSide));
  if (!layer || layer.result()->uses().size() != 1)
    return NoMatch("the operand comes from another op, or has other users");
  if (layer->tail.adds_residual || !HasConstantWeights(layer)) return NoMatch("it has a residual, or variable weights");
  if (add.input(0)->shape() != add.input(1)->shape()) return NoMatch("the add broadcasts");
  if (IsBytes(layer.input()->type()) && !AllAreBytes(add)) return NoMatch("the precisions differ");

  T fused = *layer;
  fused.tail.adds_residual = true;
  fused.tail.rounding = layer.result()->type();
  fused.tail.residual_clamp = add->clamp;
  const Operands operands = {layer.input(), layer.weights(), layer.bias(), WithoutZeroChannels(add.input(1 - kSide))};
  return rewriter.Replace(add, rewriter.Rebuild(layer, fused, operands));
}

// op(reshape(layer(x)), y) => reshape(op(layer(x), reshape(y))), if rows stay rows. A dense layer takes a sequence's
// tokens as a matrix, and its tail can then take the op.
Match WorkOnRows(Node& node, Rewriter& rewriter) {
  if ((!node.is<Binary>() && !node.is<Unary>()) || node.device != kCpu.name || node.result()->type().quantization)
    return NoMatch("not float arithmetic on the CPU");
  const Shape& shape = node.result()->shape();
  for (size_t side = 0; side < node.inputs().size(); ++side) {
    const NodeRef<Reshape> reshape = FusibleProducer<Reshape>(node.input(side));
    if (!reshape || reshape.result()->shape() != shape || shape.empty() || reshape.input()->type().quantization)
      continue;
    if (!FusibleProducer<DenseLayer>(reshape.input()) && !FusibleProducer<DynamicDense>(reshape.input())) continue;
    const Shape& rows = reshape.input()->shape();
    const auto is_row = [&](const Value* operand) {
      return operand->type().element_count() == operand->shape().back();
    };
    const auto fits = [&](const Value* operand) {
      return !operand->type().quantization && (operand->shape() == shape || is_row(operand));
    };
    if (rows[1] != shape.back() || !std::ranges::all_of(node.inputs(), fits)) continue;
    std::vector<Value*> operands(node.inputs().begin(), node.inputs().end());
    for (Value*& operand : operands) {
      const Shape flat = operand->shape() == shape ? rows : Shape{1, operand->shape().back()};
      const Tensor* constant = operand->constant();
      KILN_ASSIGN_OR_RETURN(operand, operand == reshape.result() ? reshape.input()
                                     : constant != nullptr
                                         ? rewriter.Constant(constant->ViewAs(constant->type().WithShape(flat)))
                                         : rewriter.Add(Reshape{flat}, {operand}));
    }
    return rewriter.Replace(node, rewriter.Add(Reshape{shape}, {rewriter.Rebuild(node, node.op(), operands)}));
  }
  return NoMatch("no operand is a dense layer's rows");
}

}  // namespace

bool ExtendsLayer(const Node& node) {
  for (const Node* tail = &node; PlaceOf(*tail, 0, 1) != Place::kNone;) {
    if (tail->input()->uses().size() != 1 || tail->input()->type().quantization) return false;
    const Node& before = tail->input()->producer();
    if (before.is<Conv2D>() || before.is<Dense>()) return HasConstantWeights(before);
    if (PlaceOf(before, 0, 1) >= PlaceOf(*tail, 0, 1)) return false;
    tail = &before;
  }
  return false;
}

Pass FuseTails(NodePredicate only) {
  return RewritePass(
      "cpu-fuse-tails",
      {FuseIntoTail<ConvNhwc, 0>, FuseIntoTail<ConvNhwc, 1>, FuseIntoTail<DenseLayer, 0>, FuseIntoTail<DenseLayer, 1>,
       FuseResidual<ConvNhwc, 0>, FuseResidual<ConvNhwc, 1>, FuseResidual<DenseLayer, 0>, FuseResidual<DenseLayer, 1>,
       FuseIntoTail<DynamicDense, 0>, FuseIntoTail<DynamicDense, 1>, FuseResidual<DynamicDense, 0>,
       FuseResidual<DynamicDense, 1>, WorkOnRows},
      std::move(only));
}

}  // namespace kiln::cpu
