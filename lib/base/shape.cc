#include "kiln/base/shape.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include <absl/strings/str_join.h>

namespace kiln {

int64_t ElementCount(std::span<const int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

std::string ToString(const Shape& shape) { return shape.empty() ? "scalar" : absl::StrJoin(shape, "x"); }

Shape Strides(const Shape& shape) {
  Shape strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), int64_t{1}, std::multiplies());
  return strides;
}

Shape BroadcastStrides(const Shape& shape) {
  Shape strides = Strides(shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) strides[axis] = 0;
  }
  return strides;
}

Shape WithRank(Shape shape, size_t rank) {
  if (shape.size() < rank) shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

AxisSplit SplitAtAxis(const Shape& shape, int64_t axis) {
  const std::span dimensions(shape);
  return {ElementCount(dimensions.first(axis)), shape[axis], ElementCount(dimensions.subspan(axis + 1))};
}

bool IsPermutation(const Permutation& permutation) {
  Permutation identity(permutation.size());
  std::iota(identity.begin(), identity.end(), 0);
  return std::ranges::is_permutation(permutation, identity);
}

Permutation Inverse(const Permutation& permutation) {
  Permutation inverse(permutation.size());
  for (int64_t axis = 0; axis < std::ssize(permutation); ++axis) inverse[permutation[axis]] = axis;
  return inverse;
}

std::vector<int64_t> Permute(const std::vector<int64_t>& per_axis, const Permutation& permutation) {
  std::vector<int64_t> result(permutation.size());
  std::ranges::transform(permutation, result.begin(), [&](int64_t axis) { return per_axis[axis]; });
  return result;
}

}  // namespace kiln
