// Epilogue fusion: moves the elementwise ops after a convolution or dense layer into that layer.
#include <cmath>

#include "targets/cpu/fusion.h"
#include "targets/cpu/layers.h"

namespace kiln::cpu {
namespace {

enum class EpilogueStage : uint8_t { kNone, kClamp, kActivation, kScale, kShift, kResidual };

// The stage of an epilogue that could do what the node does to its operand number `side`.
EpilogueStage StageOf(const Node& node, size_t side, int64_t channel_axis) {
  if (node.is<Clamp>()) return EpilogueStage::kClamp;
  if (const auto* unary = node.op().as<Unary>()) {
    const StatusOr<kernels::UnaryOp> op = CodeOf<kernels::UnaryOp>(unary->kind);
    return op.ok() && IsActivation(*op) ? EpilogueStage::kActivation : EpilogueStage::kNone;
  }
  const auto* binary = node.op().as<Binary>();
  const Tensor* constant = binary != nullptr ? node.input(1 - side)->constant() : nullptr;
  if (constant == nullptr || !binary->clamp.is_everything() || constant->type().rank() <= channel_axis ||
      constant->size() != constant->shape()[channel_axis] || node.input(side)->shape() != node.result()->shape() ||
      !IsRealValued(node)) {
    return EpilogueStage::kNone;
  }
  const Tensor real = Dequantize(*constant);
  if (!std::ranges::all_of(real.values<float>(), [](float x) { return std::isfinite(x); })) return EpilogueStage::kNone;
  if (binary->kind == Binary::Kind::kPRelu) return side == 0 ? EpilogueStage::kActivation : EpilogueStage::kNone;
  if (binary->kind == Binary::Kind::kMul) return EpilogueStage::kScale;
  return binary->kind == Binary::Kind::kAdd ? EpilogueStage::kShift : EpilogueStage::kNone;
}

EpilogueStage LastStage(const Epilogue& epilogue) {
  if (epilogue.adds_residual) return EpilogueStage::kResidual;
  if (!epilogue.shifts.empty()) return EpilogueStage::kShift;
  if (!epilogue.scales.empty()) return EpilogueStage::kScale;
  return epilogue.activates || !epilogue.slopes.empty() ? EpilogueStage::kActivation : EpilogueStage::kNone;
}

std::vector<float> PerChannelValues(const Tensor& constant, int64_t channels) {
  const Tensor real = Dequantize(constant);
  std::vector<float> values(real.values<float>().begin(), real.values<float>().end());
  if (values.size() == 1) values.resize(channels, values[0]);
  return values;
}

// op(layer(x)) => layer(x) with the op in its epilogue.
template <class T, size_t kSide>
Match FuseIntoEpilogue(Node& node, Rewriter& rewriter) {
  if (node.inputs().size() <= kSide || node.device != kCpu.name) return NoMatch("not an op of the CPU's");
  const NodeRef<T> layer = FusibleProducer<T>(node.input(kSide));
  if (!layer || !HasConstantWeights(layer)) return NoMatch("the operand comes from another op, or has other users");
  const Shape& shape = layer.result()->shape();
  const EpilogueStage stage = StageOf(node, kSide, std::ssize(shape) - 1);
  if (stage <= LastStage(layer->epilogue)) return NoMatch("the epilogue has no later stage that does it");

  if (node.is<Unary>() && shape.back() <= 4 && !IsBytes(layer.input()->type())) {
    return NoMatch("so few channels leave lanes idle, so a step of its own is faster");
  }

  T fused = *layer;
  if (const auto* clamp = node.op().as<Clamp>()) {
    fused.layer.clamp = fused.layer.clamp.Then(clamp->range);
  } else if (const auto* unary = node.op().as<Unary>()) {
    fused.epilogue.activates = true;
    fused.epilogue.activation = unary->kind;
  } else {
    (stage == EpilogueStage::kActivation ? fused.epilogue.slopes
     : stage == EpilogueStage::kScale    ? fused.epilogue.scales
                                         : fused.epilogue.shifts) =
        PerChannelValues(*node.input(1 - kSide)->constant(), shape.back());
  }
  return rewriter.Replace(node, rewriter.Rebuild(layer, fused, layer.node().inputs()));
}

// If `value` is a float tensor padded with zero channels at the end, that tensor. Otherwise `value`.
Value* WithoutZeroChannels(Value* value) {
  const NodeRef<Pad> pad = FusibleProducer<Pad>(value);
  if (!pad || pad->value != 0 || pad.input()->type().quantization || pad.input()->shape().back() == 0) return value;
  Shape shape = pad.input()->shape();
  shape.back() += pad->after.back();
  return shape == value->shape() ? pad.input() : value;
}

// clamp(layer(x) + y) => layer(x, residual y), which saves a pass over memory. A quantised layer still rounds both
// before and after the add.
template <class T, size_t kSide>
Match FuseResidual(NodeRef<Binary> add, Rewriter& rewriter) {
  if (add->kind != Binary::Kind::kAdd || add.node().device != kCpu.name) return NoMatch("not an add on the CPU");
  const NodeRef<T> layer = Producer<T>(add.input(kSide));
  if (!layer || layer.result()->uses().size() != 1)
    return NoMatch("the operand comes from another op, or has other users");
  if (layer->epilogue.adds_residual || !HasConstantWeights(layer))
    return NoMatch("it has a residual, or variable weights");
  if (add.input(0)->shape() != add.input(1)->shape()) return NoMatch("the add broadcasts");
  if (IsBytes(layer.input()->type()) && !AllAreBytes(add)) return NoMatch("the precisions differ");

  T fused = *layer;
  fused.epilogue.adds_residual = true;
  fused.epilogue.rounding = layer.result()->type();
  fused.epilogue.residual_clamp = add->clamp;
  const Operands operands = {layer.input(), layer.weights(), layer.bias(), WithoutZeroChannels(add.input(1 - kSide))};
  return rewriter.Replace(add, rewriter.Rebuild(layer, fused, operands));
}

// op(reshape(layer(x)), y) => reshape(op(layer(x), reshape(y))), if the last axis is kept. A dense layer over a
// sequence is wrapped in reshapes, and sinking the second lets the op be fused into its epilogue.
Match SinkReshapeOfRows(Node& node, Rewriter& rewriter) {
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
  for (const Node* last = &node; StageOf(*last, 0, 1) != EpilogueStage::kNone;) {
    if (last->input()->uses().size() != 1 || last->input()->type().quantization) return false;
    const Node& before = last->input()->producer();
    if (before.is<Conv2D>() || before.is<Dense>()) return HasConstantWeights(before);
    if (StageOf(before, 0, 1) >= StageOf(*last, 0, 1)) return false;
    last = &before;
  }
  return false;
}

Pass FuseEpilogues(NodePredicate only) {
  return RewritePass("cpu-fuse-epilogues",
                     {FuseIntoEpilogue<ConvNhwc, 0>, FuseIntoEpilogue<ConvNhwc, 1>, FuseIntoEpilogue<DenseLayer, 0>,
                      FuseIntoEpilogue<DenseLayer, 1>, FuseResidual<ConvNhwc, 0>, FuseResidual<ConvNhwc, 1>,
                      FuseResidual<DenseLayer, 0>, FuseResidual<DenseLayer, 1>, FuseIntoEpilogue<DynamicDense, 0>,
                      FuseIntoEpilogue<DynamicDense, 1>, FuseResidual<DynamicDense, 0>, FuseResidual<DynamicDense, 1>,
                      SinkReshapeOfRows},
                     std::move(only));
}

}  // namespace kiln::cpu
