#include "kiln/ir/ops/reduction.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

namespace kiln {
namespace {

constexpr double kLowest = -std::numeric_limits<double>::infinity();

}  // namespace

StatusOr<TensorType> Dense::InferType(Types inputs) const {
  KILN_RETURN_IF_ERROR(ExpectFloat(inputs));
  KILN_RETURN_IF_ERROR(ExpectRank(inputs[0], 2, "input"));
  KILN_RETURN_IF_ERROR(ExpectRank(inputs[1], 2, "weights"));
  KILN_RETURN_IF_ERROR(clamp.Validate());
  const Shape& input = inputs[0].shape;
  const Shape& weights = inputs[1].shape;
  if (input[1] != weights[1] || ElementCount(weights) == 0 || inputs[2].shape != Shape{weights[0]}) {
    return Invalid("input %s, weights %s and bias %s do not fit together", ToString(input), ToString(weights),
                   ToString(inputs[2].shape));
  }
  return inputs[0].WithShape({input[0], weights[0]});
}

void Dense::Evaluate(Tensors inputs, Tensor& result) const {
  const int64_t depth = inputs[0].shape()[1];
  const std::span<const float> x = inputs[0].values<float>();
  const std::span<const float> w = inputs[1].values<float>();
  float* out = result.mutable_values<float>().data();
  ForEachIndex(result.shape(), [&](const Shape& index) {
    double sum = inputs[2].values<float>()[index[1]];
    for (int64_t k = 0; k < depth; ++k) sum += double{x[index[0] * depth + k]} * w[index[1] * depth + k];
    *out++ = clamp.Clamp(static_cast<float>(sum));
  });
}

std::string_view Name(Reduce::Kind kind) {
  constexpr std::string_view kNames[] = {"sum", "mean", "max"};
  return kNames[static_cast<size_t>(kind)];
}

StatusOr<TensorType> Reduce::InferType(Types inputs) const {
  KILN_RETURN_IF_ERROR(ExpectFloat(inputs));
  if (std::ranges::adjacent_find(axes, std::greater_equal()) != axes.end()) {
    return Invalid("the axes to reduce repeat or are out of order");
  }
  TensorType result = inputs[0];
  for (const int64_t axis : axes) {
    KILN_RETURN_IF_ERROR(ExpectAxis(result, axis));
    result.shape[axis] = 1;
  }
  return result;
}

void Reduce::Evaluate(Tensors inputs, Tensor& result) const {
  std::vector<double> totals(result.size(), kind == Kind::kMax ? kLowest : 0);
  const Shape strides = BroadcastStrides(result.shape());
  const float* in = inputs[0].values<float>().data();
  ForEachIndex(inputs[0].shape(), [&](const Shape& index) {
    double& total = totals[Offset(index, strides)];
    const double x = *in++;
    total = kind == Kind::kMax ? std::max(total, x) : total + x;
  });
  const double count = static_cast<double>(inputs[0].size()) / static_cast<double>(result.size());
  std::ranges::transform(totals, result.mutable_values<float>().begin(),
                         [&](double total) { return static_cast<float>(kind == Kind::kMean ? total / count : total); });
}

Reduce Reduce::Permuted(const Permutation& permutation) const {
  std::vector<int64_t> moved = Permute(Inverse(permutation), axes);
  std::ranges::sort(moved);
  return {kind, moved};
}

StatusOr<TensorType> Softmax::InferType(Types inputs) const {
  KILN_RETURN_IF_ERROR(ExpectFloat(inputs));
  KILN_RETURN_IF_ERROR(ExpectAxis(inputs[0], axis));
  return inputs[0];
}

void Softmax::Evaluate(Tensors inputs, Tensor& result) const {
  const AxisSplit split = SplitAtAxis(result.shape(), axis);
  const std::span<const float> in = inputs[0].values<float>();
  const std::span<float> out = result.mutable_values<float>();
  ForEachIndex({split.outer, split.inner}, [&](const Shape& line) {
    const auto at = [&](int64_t i) { return (line[0] * split.size + i) * split.inner + line[1]; };
    double largest = kLowest;  // Subtracting it keeps exp from overflowing.
    double sum = 0;
    for (int64_t i = 0; i < split.size; ++i) largest = std::max<double>(largest, in[at(i)]);
    for (int64_t i = 0; i < split.size; ++i) sum += std::exp(in[at(i)] - largest);
    for (int64_t i = 0; i < split.size; ++i) out[at(i)] = static_cast<float>(std::exp(in[at(i)] - largest) / sum);
  });
}

}  // namespace kiln
