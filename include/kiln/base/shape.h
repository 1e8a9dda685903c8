// Shapes, axis orders and walks over dense row-major tensors.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace kiln {

/// Dimensions, outermost first. A scalar has none.
using Shape = std::vector<int64_t>;

inline constexpr int kMaxRank = 8;

int64_t ElementCount(std::span<const int64_t> shape);

/// "1x3x224x224", or "scalar".
std::string ToString(const Shape& shape);

/// The distance in elements between neighbours along each axis.
Shape Strides(const Shape& shape);

/// Strides with 0 on each axis of size 1, so that an index into a larger shape repeats the element.
Shape BroadcastStrides(const Shape& shape);

/// `shape` with 1s put in front until it has `rank` axes.
Shape WithRank(Shape shape, size_t rank);

/// A shape seen as three axes: all before one axis, that axis, and all after it.
struct AxisSplit {
  int64_t outer, size, inner;
};
AxisSplit SplitAtAxis(const Shape& shape, int64_t axis);

/// Axis i of the result is axis permutation[i] of the operand.
using Permutation = std::vector<int64_t>;

inline Permutation NchwToNhwc() { return {0, 2, 3, 1}; }
inline Permutation NhwcToNchw() { return {0, 3, 1, 2}; }

bool IsPermutation(const Permutation& permutation);
Permutation Inverse(const Permutation& permutation);

/// Reorders anything that has one entry per axis. Permute(first, second) is the two transposes as one.
std::vector<int64_t> Permute(const std::vector<int64_t>& per_axis, const Permutation& permutation);

/// Calls visit(index) for every index of `shape`, in row-major order.
template <class Visit>
void ForEachIndex(const Shape& shape, const Visit& visit) {
  Shape index(shape.size(), 0);
  for (int64_t left = ElementCount(shape); left > 0; --left) {
    visit(static_cast<const Shape&>(index));
    for (size_t axis = shape.size(); axis-- > 0; index[axis] = 0) {
      if (++index[axis] < shape[axis]) break;
    }
  }
}

inline int64_t Offset(const Shape& index, const Shape& strides) {
  int64_t offset = 0;
  for (size_t axis = 0; axis < index.size(); ++axis) offset += index[axis] * strides[axis];
  return offset;
}

}  // namespace kiln
