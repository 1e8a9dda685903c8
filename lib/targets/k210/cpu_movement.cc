// Data movement on the K210's CPU. Each opcode moves uint8 or float32 as it finds it, so operands and result share a
// range.
#include "targets/k210/v4_layer.h"

namespace kiln::k210 {
namespace {

using v4::Opcode;

StatusOr<Layer> ConvertConcat(NodeRef<Concat> concat) {
  const TensorType& type = concat.result()->type();
  const AxisSplit split = SplitAtAxis(type.shape, concat->axis);
  const std::span<Value* const> inputs = concat.node().inputs();
  Layer layer = MakeLayer(Opcode::kConcat, concat,
                          v4::ConcatArgs{static_cast<uint32_t>(split.inner * SizeOf(type.dtype)),
                                         static_cast<uint32_t>(split.outer), static_cast<uint32_t>(inputs.size())});
  for (const Value* input : inputs) Append(layer.arguments, static_cast<uint32_t>(input->shape()[concat->axis]));
  layer.inputs.assign(inputs.begin(), inputs.end());
  layer.sharing = split.outer == 1 ? Sharing::kConcat : Sharing::kNone;
  return layer;
}

StatusOr<Layer> ConvertTranspose(NodeRef<Transpose> transpose) {
  const auto added_axes = static_cast<int32_t>(4 - transpose->permutation.size());
  v4::Shape4 permutation = ToShape4(transpose->permutation);
  for (int32_t axis = 0; axis < 4; ++axis)
    permutation[axis] = axis < added_axes ? axis : permutation[axis] + added_axes;
  return MakeLayer(Opcode::kTranspose, transpose, v4::TransposeArgs{ToShape4(transpose.input()->shape()), permutation});
}

StatusOr<Layer> ConvertSlice(NodeRef<Slice> slice) {
  v4::StridedSliceArgs args{ToShape4(slice.input()->shape()), ToShape4(slice->start, 0), {}, ToShape4(slice->step)};
  const v4::Shape4 counts = ToShape4(slice->shape);
  for (size_t axis = 0; axis < 4; ++axis) {
    args.end[axis] = args.begin[axis] + (counts[axis] - 1) * args.step[axis] + (args.step[axis] > 0 ? 1 : -1);
  }
  return MakeLayer(Opcode::kStridedSlice, slice, args);
}

StatusOr<Layer> ConvertPad(NodeRef<Pad> pad) {
  const TensorType& type = pad.result()->type();
  v4::PadArgs args{.input = ToShape4(pad.input()->shape()), .element = ElementOf(type)};
  for (size_t axis = 0; axis < 4; ++axis)
    args.amounts[axis] = {ToShape4(pad->before, 0)[axis], ToShape4(pad->after, 0)[axis]};
  args.value = type.quantization ? std::array<uint8_t, 4>{Encoding::Of(pad.result()).Level(pad->value)}
                                 : std::bit_cast<std::array<uint8_t, 4>>(pad->value);
  return MakeLayer(Opcode::kPad, pad, args);
}

template <class T>
Converter<T> Moving(std::function<StatusOr<Layer>(NodeRef<T>)> convert,
                    typename Converter<T>::Limit limit = {kRankLimit, HasKmodelTensors}) {
  return {.limits = {std::move(limit)},
          .precision = Precision::kEither,
          .fix_ranges = ShareResultRange,
          .convert = std::move(convert)};
}

constexpr std::string_view kRealValued = "tensors are real-valued";

// A reshape is a view and never a memory_copy, which drops the last bytes of a size that is not a multiple of 4.
KILN_REGISTER_CONVERTER(kCpu, Moving<Reshape>(ConvertToView, {kRealValued, IsRealValued}));
KILN_REGISTER_CONVERTER(kCpu, Moving<Concat>(ConvertConcat, {kRealValued, IsRealValued}));
KILN_REGISTER_CONVERTER(kCpu, Moving<Transpose>(ConvertTranspose));
KILN_REGISTER_CONVERTER(kCpu, Moving<Slice>(ConvertSlice));
KILN_REGISTER_CONVERTER(kCpu, Moving<Pad>(ConvertPad));

}  // namespace
}  // namespace kiln::k210
