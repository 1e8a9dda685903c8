// A chain of reshapes, transposes and slices as one strided view of the tensor that it starts from.
#pragma once

#include <vector>

#include "kiln/ir/graph.h"

namespace kiln {

/// The tensor of `shape` whose element at an index is a source's element number first + Offset(index, strides).
struct StridedView {
  Shape shape;
  Shape strides;
  int64_t first = 0;
  static constexpr auto Fields() {
    return std::tuple{Field{"shape", &StridedView::shape}, Field{"strides", &StridedView::strides},
                      Field{"first", &StridedView::first}};
  }

  static StridedView Whole(const Shape& shape) { return {shape, Strides(shape)}; }
  Tensor Read(const Tensor& source) const { return ReadStrided(source, shape, strides, first); }
  /// Fails if it reaches outside the source.
  Status Validate(const TensorType& source) const;
};

struct ViewedValue {
  Value* source;
  StridedView view;
  /// Whether nothing else reads the value, nor any between it and the source.
  bool is_only_use;
};

/// The ways to read `value` from an earlier one with the same encoding, nearest first.
std::vector<ViewedValue> ViewsOf(const Value* value);
/// The same for `value` reshaped.
std::vector<ViewedValue> ViewsOf(const Value* value, const Shape& shape);

}  // namespace kiln
