#include "kiln/passes/strided_view.h"

#include <optional>
#include <ranges>

#include "kiln/ir/ops/movement.h"

namespace kiln {
namespace {

constexpr size_t kLongestChain = 6;  // A channel shuffle and split takes five nodes.

// Axes can be split freely, but merged only where they are contiguous in the source.
std::optional<StridedView> Reshaped(const StridedView& view, const Shape& shape) {
  StridedView result{shape, Shape(shape.size(), 0), view.first};
  size_t next = view.shape.size();
  int64_t left = 1;
  int64_t stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    while (left % shape[axis] != 0) {
      if (view.shape[--next] == 1) continue;
      if (left == 1) stride = view.strides[next];
      if (view.strides[next] != stride * left) return std::nullopt;
      left *= view.shape[next];
    }
    result.strides[axis] = stride;
    stride *= shape[axis];
    left /= shape[axis];
  }
  return result;
}

std::optional<StridedView> After(const Node& node, StridedView view) {
  if (const auto* transpose = node.op().as<Transpose>()) {
    return StridedView{node.result()->shape(), Permute(view.strides, transpose->permutation), view.first};
  }
  if (const auto* slice = node.op().as<Slice>()) {
    view.first += Offset(slice->start, view.strides);
    view.shape = slice->shape;
    for (size_t axis = 0; axis < view.shape.size(); ++axis) {
      if (view.shape[axis] > 1) view.strides[axis] *= slice->step[axis];
    }
    return view;
  }
  return Reshaped(view, node.result()->shape());
}

}  // namespace

Status StridedView::Validate(const TensorType& source) const {
  if (strides.size() != shape.size()) return Invalid("a view needs a stride for each axis");
  int64_t low = first;
  int64_t high = first;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    (strides[axis] < 0 ? low : high) += (shape[axis] - 1) * strides[axis];
  if (ElementCount(shape) == 0 || (low >= 0 && high < source.element_count())) return OkStatus();
  return Invalid("a view of %s reaches outside %s", ToString(shape), ToString(source));
}

std::vector<ViewedValue> ViewsOf(const Value* value) { return ViewsOf(value, value->shape()); }

std::vector<ViewedValue> ViewsOf(const Value* value, const Shape& shape) {
  std::vector<ViewedValue> views;
  std::vector<const Node*> chain;
  for (bool is_only_use = true; chain.size() < kLongestChain && value->type().element_count() > 0;) {
    const Node& node = value->producer();
    if (!node.is<Reshape>() && !node.is<Transpose>() && !node.is<Slice>()) break;
    if (node.input()->type().WithShape(value->shape()) != value->type()) break;
    if (value->type().quantization && value->type().quantization->per_axis()) break;
    is_only_use = is_only_use && value->uses().size() == 1;
    chain.push_back(&node);
    value = node.input();

    std::optional<StridedView> view = StridedView::Whole(value->shape());
    // A last reshape may join axes that `shape` keeps apart.
    for (const Node* step : chain | std::views::drop(chain[0]->is<Reshape>() ? 1 : 0) | std::views::reverse) {
      if (view) view = After(*step, *view);
    }
    if (view && (view->shape != shape || chain[0]->is<Reshape>())) view = Reshaped(*view, shape);
    if (view) views.push_back({node.input(), *std::move(view), is_only_use});
  }
  return views;
}

}  // namespace kiln
