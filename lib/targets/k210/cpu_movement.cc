// Data movement on the K210's CPU. Each kernel moves uint8 or float32 as it finds it, so operands and result share a
// range.
#include <numeric>

#include "targets/k210/cpu.h"

namespace kiln::k210 {
namespace {

constexpr int64_t kMainAlignment = 8;

// Whether to move quantised bytes. If all readers want floats, dequantising first costs no more, and keeps each
// operand's own encoding.
bool GainsFromBytes(Node& node) {
  return node.result()->type().quantization || !EveryReader(node.result(), [](const Node& reader) {
           return reader.is<Output>() || reader.is<Softmax>() ||
                  (reader.is<Convert>() && !reader.result()->type().quantization);
         });
}

// op(q) => op(requantize(q)) where a kernel would otherwise copy bytes into another encoding.
Match ShareEncoding(Node& node, Rewriter& rewriter) {
  if (!node.op().info().moves_data && !node.is<Pool2D>()) return NoMatch("it does not move bytes");
  const TensorType& type = node.result()->type();
  std::vector<Value*> operands;
  for (Value* operand : node.inputs()) {
    KILN_ASSIGN_OR_RETURN(operands.emplace_back(), rewriter.StoreAs(operand, type.WithShape(operand->shape())));
  }
  if (std::ranges::equal(operands, node.inputs())) return NoMatch("the encodings agree");
  return rewriter.Replace(node, rewriter.Rebuild(node, node.op(), operands));
}

// ---- Concat

StatusOr<Layer> ConvertConcat(NodeRef<Concat> concat) {
  const TensorType& type = concat.result()->type();
  const AxisSplit split = SplitAtAxis(type.shape, concat->axis);
  const std::span<Value* const> inputs = concat.node().inputs();
  ConcatWork work{{static_cast<uint32_t>(split.inner * SizeOf(type.dtype)), static_cast<uint32_t>(split.outer),
                   static_cast<uint32_t>(inputs.size())}};
  for (const Value* input : inputs) work.sizes.push_back(static_cast<uint32_t>(input->shape()[concat->axis]));
  Layer layer = MakeLayer(concat, std::move(work));
  layer.inputs.assign(inputs.begin(), inputs.end());
  layer.sharing = split.outer == 1 ? Sharing::kConcat : Sharing::kNone;
  return layer;
}

// ---- Transpose

// The same transpose without axes of size 1, and with the axes that stay neighbours merged.
std::pair<Shape, Permutation> Merged(const Shape& shape, const Permutation& permutation) {
  std::vector<int64_t> order, axes;  // Of the axes that remain: in the result, and in the operand.
  std::ranges::copy_if(permutation, std::back_inserter(order), [&](int64_t axis) { return shape[axis] != 1; });
  axes = order;
  std::ranges::sort(axes);

  Shape sizes;
  std::vector<int64_t> group_at(order.size(), -1);
  for (size_t i = 0; i < axes.size(); ++i) {
    const size_t position = std::ranges::find(order, axes[i]) - order.begin();
    if (i == 0 || position == 0 || order[position - 1] != axes[i - 1]) {
      group_at[position] = std::ssize(sizes);
      sizes.push_back(1);
    }
    sizes.back() *= shape[axes[i]];
  }
  std::erase(group_at, -1);
  return {sizes, group_at};
}

StatusOr<Layer> ConvertTranspose(NodeRef<Transpose> transpose) {
  const auto [shape, merged] = Merged(transpose.input()->shape(), transpose->permutation);
  if (shape.size() <= 1) return ConvertToView(transpose);
  const auto added_axes = static_cast<int32_t>(4 - merged.size());
  v4::Shape4 permutation = ToShape4(merged);
  for (int32_t axis = 0; axis < 4; ++axis)
    permutation[axis] = axis < added_axes ? axis : permutation[axis] + added_axes;
  return MakeLayer(transpose, v4::TransposeArgs{ToShape4(shape), permutation});
}

// With more than four axes, the first that is out of place moves on its own: [A, B, x, C] => [A, x, B, C].
Match SplitTranspose(NodeRef<Transpose> transpose, Rewriter& rewriter) {
  const auto [shape, permutation] = Merged(transpose.input()->shape(), transpose->permutation);
  if (shape.size() <= 4) return NoMatch("it has four axes at most");
  Permutation first(shape.size());
  std::iota(first.begin(), first.end(), 0);
  const auto [wanted, place] = std::ranges::mismatch(permutation, first);
  std::rotate(place, first.begin() + *wanted, first.begin() + *wanted + 1);
  CpuBuilder cpu(transpose, rewriter);
  const auto moved = cpu.Add(Transpose{first}, {cpu.Add(Reshape{shape}, {transpose.input()})});
  return cpu.Replace(cpu.Add(Reshape{transpose.result()->shape()},
                             {cpu.Add(Transpose{Permute(Inverse(first), permutation)}, {moved})}));
}

// ---- Slice and pad

MergedAxes AxesOf(NodeRef<Slice> slice) {
  const Shape& input = slice.input()->shape();
  return {input, [&](size_t axis) {
            const bool whole = slice->shape[axis] == input[axis] && (slice->step[axis] == 1 || input[axis] == 1);
            return whole ? 0 : MergedAxes::kDistinct;
          }};
}

// Where the slice starts in its operand's bytes, if it is one unbroken run of them.
std::optional<int64_t> ContiguousFrom(NodeRef<Slice> slice) {
  const TensorType& input = slice.input()->type();
  const Shape source = slice->SourceStrides(input.shape);
  const Shape dense = Strides(slice->shape);
  for (size_t axis = 0; axis < dense.size(); ++axis) {
    if (slice->shape[axis] > 1 && source[axis] != dense[axis]) return std::nullopt;
  }
  return Offset(slice->start, Strides(input.shape)) * SizeOf(input.dtype);
}

StatusOr<Layer> ConvertSlice(NodeRef<Slice> slice) {
  if (const std::optional<int64_t> start = ContiguousFrom(slice); start && *start % kMainAlignment == 0) {
    return Layer{.inputs = {slice.input()}, .sharing = Sharing::kView, .view_offset = *start};
  }
  const MergedAxes axes = AxesOf(slice);
  v4::StridedSliceArgs args{
      axes.Sizes(slice.input()->shape()), axes.Firsts(slice->start, 0), {}, axes.Firsts(slice->step, 1)};
  const v4::Shape4 counts = axes.Sizes(slice->shape);
  for (size_t axis = 0; axis < 4; ++axis) {
    if (counts[axis] == 1) args.step[axis] = 1;
    args.end[axis] = args.begin[axis] + (counts[axis] - 1) * args.step[axis] + (args.step[axis] > 0 ? 1 : -1);
  }
  return MakeLayer(slice, args);
}

MergedAxes AxesOf(NodeRef<Pad> pad) {
  return {pad.input()->shape(),
          [&](size_t axis) { return pad->before[axis] + pad->after[axis] == 0 ? 0 : MergedAxes::kDistinct; }};
}

StatusOr<Layer> ConvertPad(NodeRef<Pad> pad) {
  const DType dtype = pad.result()->type().dtype;
  const MergedAxes axes = AxesOf(pad);
  v4::PadArgs args{.input = axes.Sizes(pad.input()->shape()), .element = ElementOf(dtype)};
  for (size_t axis = 0; axis < 4; ++axis) {
    args.amounts[axis] = {axes.Firsts(pad->before, 0)[axis], axes.Firsts(pad->after, 0)[axis]};
  }
  args.value = dtype == DType::kUInt8 ? std::array<uint8_t, 4>{Encoding::Of(pad.result()).Level(pad->value)}
                                      : std::bit_cast<std::array<uint8_t, 4>>(pad->value);
  return MakeLayer(pad, args);
}

// With more than four axes, a slice or a pad goes one axis at a time.
Match SplitSlice(NodeRef<Slice> slice, Rewriter& rewriter) {
  if (AxesOf(slice).fits()) return NoMatch("it has four axes at most");
  CpuBuilder cpu(slice, rewriter);
  CpuBuilder::Result value = slice.input();
  for (size_t axis = 0; axis < slice->shape.size() && value.ok(); ++axis) {
    Slice one = Slice::Whole((*value)->shape());
    one.start[axis] = slice->start[axis];
    one.step[axis] = slice->step[axis];
    one.shape[axis] = slice->shape[axis];
    value = cpu.Add(one, {value});
  }
  return cpu.Replace(value);
}

Match SplitPad(NodeRef<Pad> pad, Rewriter& rewriter) {
  if (AxesOf(pad).fits()) return NoMatch("it has four axes at most");
  CpuBuilder cpu(pad, rewriter);
  CpuBuilder::Result value = pad.input();
  for (size_t axis = 0; axis < pad->before.size(); ++axis) {
    Pad one{Shape(pad->before.size()), Shape(pad->after.size()), pad->value};
    one.before[axis] = pad->before[axis];
    one.after[axis] = pad->after[axis];
    if (one.before[axis] + one.after[axis] > 0) value = cpu.Add(one, {value});
  }
  return cpu.Replace(value);
}

// ---- Take and expand

StatusOr<Layer> ConvertTake(NodeRef<Take> take) {
  AxisSplit split = SplitAtAxis(take.input()->shape(), take->axis);
  split.inner *= SizeOf(take.input()->type().dtype);
  return MakeLayer(take, TakeWork{split, take->indices});
}

// A take is written as a list of byte ranges to copy. Where that list would be long: take => a concat of strided
// slices.
Match TakeBySlices(NodeRef<Take> take, Rewriter& rewriter) {
  constexpr int64_t kMostRanges = 1024;
  const std::vector<int64_t>& indices = take->indices;
  int64_t runs = 0;
  for (size_t i = 0; i < indices.size(); ++i) runs += i == 0 || indices[i] != indices[i - 1] + 1 ? 1 : 0;
  const int64_t outer = SplitAtAxis(take.input()->shape(), take->axis).outer;
  if (IsResize(take)) return NoMatch("the resize kernel does it");
  if (outer == 1 || outer * runs <= kMostRanges) return NoMatch("it has few ranges");

  CpuBuilder cpu(take, rewriter);
  std::vector<Value*> parts;
  for (size_t first = 0, end = 0; first < indices.size(); first = end) {
    const int64_t step = first + 1 < indices.size() ? indices[first + 1] - indices[first] : 0;
    for (end = first + 1; step != 0 && end < indices.size() && indices[end] - indices[end - 1] == step;) ++end;
    Slice slice = Slice::Whole(take.input()->shape());
    slice.start[take->axis] = indices[first];
    slice.step[take->axis] = step != 0 ? step : 1;
    slice.shape[take->axis] = static_cast<int64_t>(end - first);
    KILN_ASSIGN_OR_RETURN(parts.emplace_back(), cpu.Add(slice, {take.input()}));
  }
  return cpu.Replace(parts.size() == 1 ? parts[0] : rewriter.Rebuild(take, Concat{take->axis}, parts));
}

// expand(x) => a take of element 0 along each axis that grows.
StatusOr<Value*> LowerExpand(NodeRef<Expand> expand, Rewriter& rewriter) {
  CpuBuilder cpu(expand, rewriter);
  CpuBuilder::Result value = expand.input();
  for (int64_t axis = std::ssize(expand->shape); axis-- > 0;) {
    const int64_t size = expand->shape[axis];
    if (size != expand.input()->shape()[axis]) value = cpu.Add(Take{axis, std::vector<int64_t>(size)}, {value});
  }
  return value;
}

// ---- Registration

template <class T>
Converter<T> Moving(std::function<StatusOr<Layer>(NodeRef<T>)> convert) {
  Converter<T> converter{.limits = {{kKmodelElements, HasKmodelElements}},
                         .precision = Precision::kEither,
                         .fix_ranges = ShareResultRange,
                         .convert = std::move(convert)};
  if constexpr (std::is_same_v<T, Concat> || std::is_same_v<T, Transpose>) converter.has_integer_form = GainsFromBytes;
  return converter;
}

// A reshape is a view and never a memory_copy, which drops the last bytes of a size that is not a multiple of 4.
KILN_REGISTER_CONVERTER(kCpu, Moving<Reshape>(ConvertToView));
KILN_REGISTER_CONVERTER(kCpu, Moving<Concat>(ConvertConcat));
KILN_REGISTER_CONVERTER(kCpu, Moving<Transpose>(ConvertTranspose));
KILN_REGISTER_CONVERTER(kCpu, Moving<Slice>(ConvertSlice));
KILN_REGISTER_CONVERTER(kCpu, Moving<Pad>(ConvertPad));
KILN_REGISTER_CONVERTER(kCpu, Moving<Take>(ConvertTake));
KILN_REGISTER_CONVERTER(kCpu, Converter<Expand>{.limits = {{kKmodelElements, HasKmodelElements}},
                                                .precision = Precision::kEither,
                                                .fix_ranges = ShareResultRange,
                                                .lower = LowerExpand});

}  // namespace

std::vector<Pattern> MovementPatterns() { return {ShareEncoding, SplitTranspose, SplitSlice, SplitPad, TakeBySlices}; }

}  // namespace kiln::k210
