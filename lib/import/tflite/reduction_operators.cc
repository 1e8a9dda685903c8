// Operators that combine, rank or normalise the elements along an axis.
#include <algorithm>

#include "import/lengths/lengths.h"
#include "import/tflite/operators.h"

namespace kiln::tflite_import {
namespace {

using enum Binary::Kind;

template <Reduce::Kind kKind>
Built Reduction(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(const Ints axes, KnownSizes(builder, node.input(1), "list of axes"));
  if (axes.empty() || input->shape().empty()) return input;
  return builder.ReduceAxes(kKind, input, axes, node.options<schema::ReducerOptions>().keep_axes());
}

template <bool kLargest>
Built ArgExtreme(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(const int64_t axis, KnownAxis(builder, node.input(1), input->type().rank()));
  KILN_ASSIGN_OR_RETURN(Value* indices, builder.Add(TopIndices{axis, 1, kLargest}, {input}));
  return builder.Squeeze(indices, {axis});
}

StatusOr<Values> TopK(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(const Values count, SizesIn(builder, builder.ReshapeTo(node.input(1), {}), "count"));
  const int64_t last = input->type().rank() - 1;
  KILN_ASSIGN_OR_RETURN(Value* indices, TopIndicesOf(builder, input, last, count[0]));
  KILN_ASSIGN_OR_RETURN(Value* values, GatherNd(builder, input, Stack(builder, {indices}, last + 1), last));
  return Values{values, indices};
}

Built CumSum(TfliteNode& node, ModelBuilder& builder) {
  const auto& options = node.options<schema::CumsumOptions>();
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(const int64_t axis, KnownAxis(builder, node.input(1), input->type().rank()));
  return CumulativeSum(builder, input, axis, options.exclusive(), options.reverse());
}

Built SoftmaxOperator(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  const float beta = node.options<schema::SoftmaxOptions>().beta();
  const Built scaled = beta == 1 ? input : builder.Arithmetic(kMul, input, builder.Scalar(beta));
  return builder.Add(Softmax{input->type().rank() - 1}, {scaled});
}

Built LogSoftmaxOperator(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  return LogSoftmax(builder, input, input->type().rank() - 1);
}

Built L2Normalization(TfliteNode& node, ModelBuilder& builder) {
  constexpr float kLeastNorm = 1e-6F;
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(Value* squares, builder.Arithmetic(kMul, input, input));
  const Built norm = builder.Apply(Unary::Kind::kSqrt, builder.ReduceAxes(Reduce::Kind::kSum, squares, {-1}, true));
  return builder.Arithmetic(kDiv, input, Limit(builder, norm, {.min = kLeastNorm}));
}

// x * (bias + alpha * the sum of the squares within `radius` channels) ^ -beta
Built LocalResponseNormalization(TfliteNode& node, ModelBuilder& builder) {
  const auto& options = node.options<schema::LocalResponseOptions>();
  KILN_ASSIGN_OR_RETURN(Value* input, OfRank(node.input(), 4, "input"));
  const int64_t channels = input->shape()[3];
  const int64_t radius = std::min<int64_t>(options.radius(), channels);
  Resample window{3, 2 * radius + 1};
  if (radius < 0) return Invalid("its radius of %d is negative", radius);
  KILN_RETURN_IF_ERROR(builder.ReserveTable({channels, window.taps}));
  for (int64_t channel = 0; channel < channels; ++channel) {
    for (int64_t neighbour = channel - radius; neighbour <= channel + radius; ++neighbour) {
      window.indices.push_back(std::clamp<int64_t>(neighbour, 0, channels - 1));
      window.weights.push_back(window.indices.back() == neighbour ? options.alpha() : 0);
    }
  }
  const Built sums = builder.Add(std::move(window), {builder.Arithmetic(kMul, input, input)});
  const Built base = builder.Arithmetic(kAdd, sums, builder.Scalar(options.bias()));
  return builder.Arithmetic(kMul, input, builder.Arithmetic(kPow, base, builder.Scalar(-options.beta())));
}

}  // namespace

OperatorRows ReductionOperators() {
  using enum schema::BuiltinOperator;
  return {
      {ARG_MAX, ArgExtreme<true>},
      {ARG_MIN, ArgExtreme<false>},
      {CUMSUM, CumSum},
      {L2_NORMALIZATION, L2Normalization},
      {LOCAL_RESPONSE_NORMALIZATION, LocalResponseNormalization},
      {LOG_SOFTMAX, LogSoftmaxOperator},
      {MEAN, Reduction<Reduce::Kind::kMean>},
      {REDUCE_ALL, Reduction<Reduce::Kind::kMin>},
      {REDUCE_ANY, Reduction<Reduce::Kind::kMax>},
      {REDUCE_MAX, Reduction<Reduce::Kind::kMax>},
      {REDUCE_MIN, Reduction<Reduce::Kind::kMin>},
      {REDUCE_PROD, Reduction<Reduce::Kind::kProduct>},
      {SOFTMAX, SoftmaxOperator},
      {SUM, Reduction<Reduce::Kind::kSum>},
      {TOPK_V2, TopK},
  };
}

}  // namespace kiln::tflite_import
