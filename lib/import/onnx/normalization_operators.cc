// Normalisation by stored statistics, or by those of the input.
#include "import/onnx/values.h"
#include "import/windows.h"

namespace kiln::onnx_import {
namespace {

using enum Binary::Kind;

// x * scale + shift, where both have `shape` once reshaped.
Built Affine(ModelBuilder& builder, const Built& x, const Built& scale, const Built& shift, const Shape& shape) {
  const Built scaled = builder.Arithmetic(kMul, x, builder.ReshapeTo(scale, shape));
  return builder.AsMap(builder.Arithmetic(kAdd, scaled, builder.ReshapeTo(shift, shape)), Layout::kNchw);
}

StatusOr<Shape> PerChannel(ModelBuilder& builder, Value* input) {
  KILN_RETURN_IF_ERROR(builder.AsMap(input, Layout::kNchw).status());
  KILN_RETURN_IF_ERROR(ExpectAxis(input->type(), 1));
  return AlongAxis(input->type().rank(), 1, input->shape()[1]);
}

Built MeanOver(ModelBuilder& builder, const Built& x, const Ints& axes) {
  return x.ok() ? builder.ReduceAxes(Reduce::Kind::kMean, *x, axes, true) : x;
}

Built RootMeanSquare(ModelBuilder& builder, const Built& x, const Ints& axes, float epsilon) {
  return builder.Apply(Unary::Kind::kSqrt,
                       WithNumber(builder, kAdd, MeanOver(builder, builder.Arithmetic(kMul, x, x), axes), epsilon));
}

// Gives each run of `length` elements a mean of 0 and a variance of 1.
Built Standardized(ModelBuilder& builder, Value* x, int64_t length, float epsilon) {
  if (length == x->shape().back()) return builder.Add(LayerNorm{x->type().rank() - 1, epsilon}, {x});
  return builder.ReshapeTo(builder.Add(LayerNorm{1, epsilon}, {builder.ReshapeTo(x, {-1, length})}), x->shape());
}

int64_t CountFrom(const Value* x, int64_t axis) { return ElementCount(std::span(x->shape()).subspan(axis)); }

bool IsSmallConstant(const Built& value) {
  constexpr float kLargest = 16;
  return value.ok() && (*value)->constant() != nullptr &&
         std::ranges::all_of(RealValues(*(*value)->constant()), [](float x) { return std::abs(x) <= kLargest; });
}

// x * s + (bias - mean * s), with s = scale / sqrt(variance + epsilon). Where the mean is many deviations from zero,
// those terms would cancel, and it is subtracted first.
Built BatchNormalization(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(Shape shape, PerChannel(builder, input));
  node.Ignore("momentum");
  if (node.Flag("training_mode")) return Unsupported("it is in training mode; export the model for inference");
  if (!node.Flag("spatial", true)) shape.assign(input->shape().begin() + 1, input->shape().end());

  const Built variance = WithNumber(builder, kAdd, node.input(4), node.Float("epsilon", 1e-5F));
  const Built scale = builder.Arithmetic(kDiv, node.input(1), builder.Apply(Unary::Kind::kSqrt, variance));
  const Built scaled_mean = builder.Arithmetic(kMul, node.input(3), scale);
  if (IsSmallConstant(scaled_mean))
    return Affine(builder, input, scale, builder.Arithmetic(kSub, node.input(2), scaled_mean), shape);
  const Built centred = builder.Arithmetic(kSub, input, builder.ReshapeTo(node.input(3), shape));
  return Affine(builder, centred, scale, node.input(2), shape);
}

Built InstanceNormalization(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(const Shape shape, PerChannel(builder, input));
  return Affine(builder, Standardized(builder, input, CountFrom(input, 2), node.Float("epsilon", 1e-5F)), node.input(1),
                node.input(2), shape);
}

Built GroupNormalization(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(const Shape shape, PerChannel(builder, input));
  node.Ignore("stash_type");
  const int64_t groups = node.Int("num_groups", 0), channels = shape[1];
  if (groups < 1 || channels % groups != 0)
    return Invalid("%d channels do not divide into %d groups", channels, groups);
  // Before opset 21 there was one scale and shift for each group.
  const auto each_channel = [&](const Built& value) {
    if (!value.ok() || (*value)->type().element_count() == channels) return value;
    return BroadcastTo(builder, builder.ReshapeTo(value, {groups, 1}), {groups, channels / groups});
  };
  const Built standard = Standardized(builder, input, CountFrom(input, 1) / groups, node.Float("epsilon", 1e-5F));
  return Affine(builder, standard, each_channel(node.input(1)), each_channel(node.input(2)), shape);
}

Built LayerNormalization(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(const int64_t axis, node.Axis(input, -1));
  node.Ignore("stash_type");
  const float epsilon = node.Float("epsilon", 1e-5F);
  if (node.wants(1) || node.wants(2)) {
    const Ints axes = Sequence(axis, input->type().rank());
    const Built mean = MeanOver(builder, input, axes);
    const Built deviation = RootMeanSquare(builder, builder.Arithmetic(kSub, input, mean), axes, epsilon);
    KILN_RETURN_IF_ERROR(node.SetOutput(1, mean));
    KILN_RETURN_IF_ERROR(node.SetOutput(2, builder.Arithmetic(kDiv, builder.Scalar(1), deviation)));
  }
  const Built standard = Standardized(builder, input, CountFrom(input, axis), epsilon);
  return WithBias(builder, builder.Arithmetic(kMul, standard, node.input(1)), node.optional_input(2));
}

Built RmsNormalization(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(const int64_t axis, node.Axis(input, -1));
  node.Ignore("stash_type");
  const Built size = RootMeanSquare(builder, input, Sequence(axis, input->type().rank()), node.Float("epsilon", 1e-5F));
  return builder.Arithmetic(kMul, builder.Arithmetic(kDiv, input, size), node.input(1));
}

Built MeanVarianceNormalization(OnnxNode& node, ModelBuilder& builder) {
  const Ints axes = node.List("axes", {0, 2, 3});
  const Built centred = builder.Arithmetic(kSub, node.input(), MeanOver(builder, node.input(), axes));
  return builder.Arithmetic(
      kDiv, centred,
      WithNumber(builder, kAdd, RootMeanSquare(builder, centred, axes, 0), node.Float("epsilon", 1e-9F)));
}

Built LpNormalization(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(const int64_t axis, node.Axis(input, -1));
  const int64_t p = node.Int("p", 2);
  if (p != 1 && p != 2) return Invalid("p must be 1 or 2");
  const Built sum = builder.Add(Reduce{Reduce::Kind::kSum, {axis}},
                                {p == 1 ? Abs(builder, input) : builder.Arithmetic(kMul, input, input)});
  const Expr norm(builder, p == 1 ? sum : builder.Apply(Unary::Kind::kSqrt, sum));
  return Expr(builder, input) / Where(Equal(norm, 0), 1, norm);  // Zeros stay zeros.
}

// x / (bias + alpha * the mean of the squares of nearby channels)^beta
Built Lrn(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  const Built mean = MeanSquareOfChannels(builder, input, node.Int("size", 0));
  const Built base =
      WithNumber(builder, kAdd, WithNumber(builder, kMul, mean, node.Float("alpha", 1e-4F)), node.Float("bias", 1));
  return builder.Arithmetic(kDiv, input, WithNumber(builder, kPow, base, node.Float("beta", 0.75F)));
}

}  // namespace

OperatorTable NormalizationOperators() {
  return {
      {"BatchNormalization", BatchNormalization, "Not in training mode."},
      {"GroupNormalization", GroupNormalization},
      {"InstanceNormalization", InstanceNormalization},
      {"LRN", Lrn},
      {"LayerNormalization", LayerNormalization},
      {"LpNormalization", LpNormalization},
      {"MeanVarianceNormalization", MeanVarianceNormalization},
      {"RMSNormalization", RmsNormalization},
  };
}

}  // namespace kiln::onnx_import
