// Data movement: a view where the bytes are already in order, and otherwise strided copies.
#include <algorithm>

#include "kernels/definitions/copy.h"
#include "kernels/definitions/gather.h"
#include "kernels/definitions/narrow_gather.h"
#include "kernels/definitions/scatter.h"
#include "targets/cpu/layers.h"
#include "targets/cpu/narrow_weights.h"

namespace kiln::cpu {
namespace {

using kernels::Loops;

// Copies into one result, each from a source of its own.
struct Copies {
  std::vector<kernels::Kernel> list;
  LayerInputs sources;

  void Add(LayerInputs::value_type source, DType dtype, Loops loops);
  // Copies all of `source` to a place in the result.
  void AddWhole(const Value* source, const Walk& destination) {
    if (source->type().element_count() == 0) return;
    Add(source, source->type().dtype, MakeLoops(source->shape(), {Strides(source->shape())}, {}, destination));
  }
  Layer layer() const { return LayerOf(list, sources); }
};

void Copies::Add(LayerInputs::value_type source, DType dtype, Loops loops) {
  // Loop interchange: a scalar copy is faster with its longer loop innermost, as when colour planes are interleaved.
  const int32_t step = loops.stride[Loops::kA][0];
  const bool in_vectors =
      loops.stride[Loops::kOut][0] == 1 && (step == 0 || step == 1 || (step == 2 && SizeOf(dtype) == 4));
  if ((!in_vectors || loops.size[0] <= 4) && loops.size[0] < loops.size[1]) {
    std::swap(loops.size[0], loops.size[1]);
    for (auto& strides : loops.stride) std::swap(strides[0], strides[1]);
  }
  sources.push_back(std::move(source));
  list.emplace_back(kernels::Copy{loops, Narrow(SizeOf(dtype))});
}

// The result as a strided read of the operand: a view if that is contiguous and aligned, and otherwise a copy.
Layer ViewOrCopy(const Node& node, const Walk& source) {
  const TensorType& type = node.result()->type();
  const Loops loops = MakeLoops(type.shape, source, {}, {Strides(type.shape)});
  const int64_t first_byte = source.first * SizeOf(type.dtype);
  if (loops.size[1] == 1 && loops.stride[Loops::kA][0] == 1 && first_byte % kAlignment == 0) {
    return {.inputs = {node.input()}, .sharing = Sharing::kView, .view_offset = first_byte};
  }
  Copies copies;
  copies.Add(node.input(), type.dtype, loops);
  return copies.layer();
}

StatusOr<Layer> ConvertTranspose(NodeRef<Transpose> transpose) {
  return ViewOrCopy(transpose, {Permute(Strides(transpose.input()->shape()), transpose->permutation)});
}

StatusOr<Layer> ConvertSlice(NodeRef<Slice> slice) {
  const Shape& input = slice.input()->shape();
  return ViewOrCopy(slice, {slice->SourceStrides(input), Offset(slice->start, Strides(input))});
}

StatusOr<Layer> ConvertConcat(NodeRef<Concat> concat) {
  const Shape& shape = concat.result()->shape();
  Copies copies;
  Walk destination{Strides(shape)};
  for (const Value* input : concat.node().inputs()) {
    copies.AddWhole(input, destination);
    destination.first += input->shape()[concat->axis] * destination.strides[concat->axis];
  }
  Layer layer = copies.layer();
  if (SplitAtAxis(shape, concat->axis).outer == 1) layer.sharing = Sharing::kConcat;
  return layer;
}

StatusOr<Layer> ConvertConcatPart(NodeRef<ConcatPart> part) {
  const auto& [view, slot] = *part;
  const Shape strides = Strides(part.result()->shape());
  Copies copies;
  copies.Add(part.input(), part.input()->type().dtype,
             MakeLoops(view.shape, {view.strides, view.first}, {}, {strides, slot.first * strides[slot.axis]}));
  Layer layer = copies.layer();
  slot.AddTo(layer, part);
  return layer;
}

StatusOr<Layer> ConvertPad(NodeRef<Pad> pad) {
  const TensorType& type = pad.result()->type();
  const Shape strides = Strides(type.shape);
  Copies copies;
  const Tensor value = Tensor::Of<float>({}, {pad->value});
  copies.Add(type.quantization ? Quantize(value, type.WithShape({})) : CastTo(value, type.dtype), type.dtype,
             MakeLoops(type.shape, {}, {}, {strides}));
  copies.AddWhole(pad.input(), {strides, Offset(pad->before, strides)});
  return copies.layer();
}

StatusOr<Layer> ConvertExpand(NodeRef<Expand> expand) {
  return ViewOrCopy(expand, {BroadcastStrides(expand.input()->shape())});
}

Layer GatherLayer(const Node& node, int64_t axis, std::variant<const Value*, Tensor> indices,
                  const TensorType& index_type) {
  const TensorType& type = node.input()->type();
  kernels::Gather gather{ToAxes(type.shape, axis), Narrow(index_type.element_count()), ElementOf(index_type)};
  gather.axes.inner *= Narrow(SizeOf(type.dtype));
  return LayerOf(gather, {node.input(), std::move(indices)});
}

StatusOr<Layer> ConvertTake(NodeRef<Take> take) {
  const Tensor indices = CastTo(Vector(take->indices), DType::kInt32);
  return GatherLayer(take, take->axis, indices, indices.type());
}

StatusOr<Layer> ConvertGather(NodeRef<Gather> gather) {
  const TensorType& indices = gather.input(1)->type();
  const Tensor* table = gather.input()->constant();
  const bool takes_rows = table != nullptr && table->type().rank() == 2 && gather->axis == 0;
  const kernels::NarrowWeights narrow = takes_rows ? NarrowFormOf(*table) : kernels::NarrowWeights{};
  if (narrow.format == kernels::WeightFormat::kFloat32)
    return GatherLayer(gather, gather->axis, gather.input(1), indices);
  KILN_ASSIGN_OR_RETURN(const Tensor panels, PackNarrow(*table, 1));
  return LayerOf(kernels::NarrowGather{Narrow(table->shape()[0]), Narrow(table->shape()[1]),
                                       Narrow(indices.element_count()), ElementOf(indices), narrow},
                 {panels, gather.input(1)});
}

StatusOr<Layer> ConvertScatter(NodeRef<Scatter> scatter) {
  const TensorType& type = scatter.result()->type();
  const int32_t count = Narrow(scatter.input(1)->shape()[0]);
  if (count == 0) return ConvertToView(scatter);
  KILN_ASSIGN_OR_RETURN(const auto op, CodeOf<kernels::BinaryOp>(scatter->kind));
  return LayerOf(
      kernels::Scatter{Narrow(type.shape[0]), Narrow(type.shape[1]), count, scatter->combines, op, ElementOf(type)},
      InputsOf(scatter));
}

// Quantised data can be moved unchanged if the result has the same encoding. Floats have no encoding yet.
bool KeepsEncoding(const Node& node) {
  std::vector<TensorType> types = {node.result()->type()};
  for (const size_t operand : ActivationOperands(node)) types.push_back(node.input(operand)->type());
  return ShareOneEncoding(types) || std::ranges::count(types, DType::kFloat32, &TensorType::dtype) > 0;
}

// As ShareResultRange, but a gather's indices have no range.
void ShareRanges(Node& node, RangeFixes& fixes) {
  for (const size_t operand : ActivationOperands(node)) fixes.shared.emplace_back(node.input(operand), node.result());
}

template <class T>
Converter<T> Movement(std::function<StatusOr<Layer>(NodeRef<T>)> convert) {
  Converter<T> converter = EitherPrecision<T>(KeepsEncoding, std::move(convert));
  converter.fix_ranges = ShareRanges;
  return converter;
}

KILN_REGISTER_CONVERTER(kCpu, Movement<Reshape>(ConvertToView));
KILN_REGISTER_CONVERTER(kCpu, Movement<Transpose>(ConvertTranspose));
KILN_REGISTER_CONVERTER(kCpu, Movement<Slice>(ConvertSlice));
KILN_REGISTER_CONVERTER(kCpu, Movement<Concat>(ConvertConcat));
KILN_REGISTER_CONVERTER(kCpu, Movement<ConcatPart>(ConvertConcatPart));
KILN_REGISTER_CONVERTER(kCpu, Movement<Pad>(ConvertPad));
KILN_REGISTER_CONVERTER(kCpu, Movement<Expand>(ConvertExpand));
KILN_REGISTER_CONVERTER(kCpu, Movement<Take>(ConvertTake));
KILN_REGISTER_CONVERTER(kCpu, Movement<Gather>(ConvertGather));
KILN_REGISTER_CONVERTER(kCpu, Converter<Scatter>{.convert = ConvertScatter});

}  // namespace
}  // namespace kiln::cpu
