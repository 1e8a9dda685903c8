// Removes copies around convolutions, which then read slices and transposes by strides and write concats in place.
#include "targets/cpu/conv_choice.h"
#include "targets/cpu/fusion.h"
#include "targets/cpu/layers.h"

namespace kiln::cpu {
namespace {

bool ReadsWholeOperand(NodeRef<ConvNhwc> conv) {
  const StridedView& view = conv->input;
  return view.shape == conv.input()->shape() && view.strides == Strides(view.shape);
}

// Strided channels cost a cache line each, so they are read in place only if they are few, as in a picture, or close.
bool CanRead(NodeRef<ConvNhwc> conv, const StridedView& view) {
  if (std::ranges::min(view.strides) < 0) return false;
  if (view.strides[3] == 1 || view.shape[3] == 1) return true;
  return (view.strides[3] == 2 || view.shape[3] <= 4) && !IsBytes(conv.input()->type()) &&
         ChoosePacking(*conv, conv.weights()->type()) == kernels::Packing::kPanels;
}

// conv(slice(transpose(x))) => conv(x) with other strides.
Match ReadInPlace(NodeRef<ConvNhwc> conv, Rewriter& rewriter) {
  if (!HasConstantWeights(conv) || !ReadsWholeOperand(conv))
    return NoMatch("it has variable weights, or a view already");
  std::vector<ViewedValue> views = ViewsOf(conv.input());
  std::erase_if(views, [&](const ViewedValue& viewed) { return !viewed.is_only_use || !CanRead(conv, viewed.view); });
  if (views.empty()) return NoMatch("the input is not a view that the kernel can walk");
  ConvNhwc fused = *conv;
  fused.input = views.back().view;
  std::vector<Value*> operands(conv.node().inputs().begin(), conv.node().inputs().end());
  operands[0] = views.back().source;
  return rewriter.Replace(conv, rewriter.Rebuild(conv, fused, operands));
}

NodeRef<ConvNhwc> PlaceableConv(const Value* part, int64_t axis) {
  const NodeRef<ConvNhwc> conv = Producer<ConvNhwc>(part);
  return conv && axis == 3 && part->uses().size() == 1 && conv->slot.size == 0 && HasConstantWeights(conv)
             ? conv
             : NodeRef<ConvNhwc>();
}

ViewedValue FarthestView(Value* value) {
  std::vector<ViewedValue> views = ViewsOf(value);
  std::erase_if(views, [](const ViewedValue& viewed) { return !viewed.is_only_use; });
  return views.empty() ? ViewedValue{value, StridedView::Whole(value->shape()), true} : views.back();
}

// concat(conv(x), slice(y)) => a chain of steps that each write their own part of one buffer.
Match WriteInPlace(NodeRef<Concat> concat, Rewriter& rewriter) {
  const TensorType& type = concat.result()->type();
  const std::span<Value* const> parts = concat.node().inputs();
  if (concat.node().device != kCpu.name || SplitAtAxis(type.shape, concat->axis).outer == 1) {
    return NoMatch("the memory planner can lay the parts end to end");
  }
  const auto gains = [&](Value* part) {
    return PlaceableConv(part, concat->axis) || (FarthestView(part).source != part && !part->producer().is<Reshape>());
  };
  const auto is_empty = [](const Value* part) { return part->type().element_count() == 0; };
  if (std::ranges::none_of(parts, gains) || std::ranges::any_of(parts, is_empty))
    return NoMatch("no copy would be saved");
  if (FarthestView(parts[0]).source->constant() != nullptr) return NoMatch("the chain would start in a constant");

  ConcatSlot slot{concat->axis, 0, type.shape[concat->axis]};
  Value* whole = nullptr;
  for (Value* part : parts) {
    const NodeRef<ConvNhwc> conv = PlaceableConv(part, concat->axis);
    const ViewedValue viewed = FarthestView(part);
    std::vector<Value*> operands = {viewed.source};
    if (conv) operands.assign(conv.node().inputs().begin(), conv.node().inputs().end());
    if (whole != nullptr) operands.push_back(whole);
    const StatusOr<Value*> placed =
        conv ? rewriter.Rebuild(conv, ConvNhwc{conv->layer, conv->input, conv->epilogue, slot}, operands)
             : rewriter.Rebuild(concat, ConcatPart{viewed.view, slot}, operands);
    KILN_ASSIGN_OR_RETURN(whole, rewriter.StoreAs(placed, type));
    slot.first += part->shape()[concat->axis];
  }
  return rewriter.Replace(concat, whole);
}

}  // namespace

Pass FuseMovement() { return RewritePass("cpu-fuse-movement", {ReadInPlace, WriteInPlace}); }

}  // namespace kiln::cpu
