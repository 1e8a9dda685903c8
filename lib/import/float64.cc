#include "import/float64.h"

#include <cmath>

#include "import/decompose.h"

namespace kiln {
namespace {

using enum Binary::Kind;

Built Clamped(ModelBuilder& builder, Built x, Range range) {
  if (std::isfinite(range.min)) x = builder.Arithmetic(kMax, x, builder.ScalarLike(range.min, x));
  return std::isfinite(range.max) ? builder.Arithmetic(kMin, x, builder.ScalarLike(range.max, x)) : x;
}

Built Along(ModelBuilder& builder, Reduce::Kind kind, const Built& x, int64_t axis) {
  return builder.Add(Reduce{kind, {axis}}, {x});
}

// What each tap of the window reads, in row-major order of the taps. Each has the result's height and width.
StatusOr<std::vector<Value*>> TapsOf(ModelBuilder& builder, const Built& map, const Window& window, float padding) {
  const auto& [y, x] = window;
  KILN_RETURN_IF_ERROR(builder.ReserveTable({y.size, x.size, 1024}));  // Each node is charged as 1024 entries.
  KILN_ASSIGN_OR_RETURN(
      Value* padded,
      builder.Add(Pad{{0, 0, y.pad_before, x.pad_before}, {0, 0, y.pad_after, x.pad_after}, padding}, {map}));
  const Shape& input = (*map)->shape();
  const Shape shape = {input[0], input[1], y.OutputSize(input[2]), x.OutputSize(input[3])};
  std::vector<Value*> taps;
  for (int64_t tap = 0; tap < y.size * x.size; ++tap) {
    const Slice slice{{0, 0, tap / x.size * y.dilation, tap % x.size * x.dilation}, {1, 1, y.stride, x.stride}, shape};
    KILN_ASSIGN_OR_RETURN(taps.emplace_back(), builder.Add(slice, {padded}));
  }
  return taps;
}

// As im2col, then a matrix product for each group.
Built ConvolvedByTaps(ModelBuilder& builder, const Conv2D& conv, std::span<Value* const> operands,
                      const Shape& result) {
  KILN_ASSIGN_OR_RETURN(const std::vector<Value*> taps, TapsOf(builder, operands[0], conv.window, 0));
  const Shape filters = {conv.groups, result[1] / conv.groups, SplitAtAxis(operands[1]->shape(), 0).inner};
  const Built columns =
      builder.ReshapeTo(Stack(builder, taps, 2), {result[0], conv.groups, filters[2], result[2] * result[3]});
  const Built sums =
      builder.ReshapeTo(MatrixProduct(builder, builder.ReshapeTo(operands[1], filters), columns), result);
  return Clamped(builder, builder.Arithmetic(kAdd, sums, builder.ReshapeTo(operands[2], {1, -1, 1, 1})), conv.clamp);
}

Built PooledByTaps(ModelBuilder& builder, const Pool2D& pool, Value* map, const Shape& result) {
  const auto reduced = [&](const Built& source, Reduce::Kind kind, float padding) -> Built {
    KILN_ASSIGN_OR_RETURN(const std::vector<Value*> taps, TapsOf(builder, source, pool.window, padding));
    return builder.ReshapeTo(Along(builder, kind, Stack(builder, taps, 0), 0), result);
  };
  if (pool.kind == Pool2D::Kind::kMax) return reduced(map, Reduce::Kind::kMax, -INFINITY);
  const Built ones = BroadcastTo(builder, builder.ScalarLike(1, map), map->shape());
  return builder.Arithmetic(kDiv, reduced(map, Reduce::Kind::kSum, 0), reduced(ones, Reduce::Kind::kSum, 0));
}

Built Resampled(ModelBuilder& builder, const Resample& resample, Value* x, const Shape& result) {
  const AxisSplit split = SplitAtAxis(result, resample.axis);
  const Built terms = builder.ReshapeTo(builder.Add(Take{resample.axis, resample.indices}, {x}),
                                        {split.outer, split.size, resample.taps, split.inner});
  Value* weights = builder.Constant(Tensor::Of({1, split.size, resample.taps, 1}, resample.weights));
  return builder.ReshapeTo(Along(builder, Reduce::Kind::kSum, builder.Arithmetic(kMul, terms, weights), 2), result);
}

Built Decompose(ModelBuilder& builder, const Op& op, std::span<Value* const> operands) {
  std::vector<TensorType> narrow;
  for (const Value* operand : operands) narrow.push_back({DType::kFloat32, operand->shape()});
  KILN_ASSIGN_OR_RETURN(const std::vector<TensorType> results, op.InferTypes(narrow));
  Value* x = operands[0];
  if (const auto* clamp = op.as<Clamp>()) return Clamped(builder, x, clamp->range);
  if (const auto* conv = op.as<Conv2D>()) return ConvolvedByTaps(builder, *conv, operands, results[0].shape);
  if (const auto* pool = op.as<Pool2D>()) return PooledByTaps(builder, *pool, x, results[0].shape);
  if (const auto* resample = op.as<Resample>()) return Resampled(builder, *resample, x, results[0].shape);
  if (const auto* softmax = op.as<Softmax>()) {
    const Built largest = Along(builder, Reduce::Kind::kMax, x, softmax->axis);
    const Built powers = builder.Apply(Unary::Kind::kExp, builder.Arithmetic(kSub, x, largest));
    return builder.Arithmetic(kDiv, powers, Along(builder, Reduce::Kind::kSum, powers, softmax->axis));
  }
  if (const auto* norm = op.as<LayerNorm>()) {
    const Built centred = builder.Arithmetic(kSub, x, Along(builder, Reduce::Kind::kMean, x, norm->axis));
    const Built variance = Along(builder, Reduce::Kind::kMean, builder.Arithmetic(kMul, centred, centred), norm->axis);
    const Built floored = builder.Arithmetic(kAdd, variance, builder.Scalar(norm->epsilon));
    return builder.Arithmetic(kDiv, centred, builder.Apply(Unary::Kind::kSqrt, floored));
  }
  const Built weights = builder.Transposed(operands[1], {1, 0});
  const Built product = builder.Add(MatMul{}, {builder.ReshapeTo(x, WithRank(x->shape(), 3)),
                                               builder.ReshapeTo(weights, {1, x->shape()[1], results[0].shape[1]})});
  return Clamped(builder, builder.Arithmetic(kAdd, builder.ReshapeTo(product, results[0].shape), operands[2]),
                 op.as<Dense>()->clamp);
}

}  // namespace

std::optional<Built> DecomposeForFloat64(ModelBuilder& builder, const Op& op, std::span<Value* const> operands) {
  const bool lacks_float64 = op.as<Clamp>() || op.as<Conv2D>() || op.as<Pool2D>() || op.as<Resample>() ||
                             op.as<Softmax>() || op.as<LayerNorm>() || op.as<Dense>();
  return lacks_float64 ? std::optional(Decompose(builder, op, operands)) : std::nullopt;
}

}  // namespace kiln
