// Convolution and pooling.
#include "import/onnx/values.h"
#include "kiln/base/text.h"

namespace kiln::onnx_import {
namespace {

using enum Binary::Kind;
using Axes = std::vector<WindowAxis>;

enum class AutoPad : uint8_t { kNotSet, kValid, kSameUpper, kSameLower };

StatusOr<AutoPad> ReadAutoPad(OnnxNode& node) {
  const std::string name = node.String("auto_pad", "");
  if (name.empty() || name == "NOTSET") return AutoPad::kNotSet;
  if (name == "VALID") return AutoPad::kValid;
  if (name == "SAME_UPPER") return AutoPad::kSameUpper;
  if (name == "SAME_LOWER") return AutoPad::kSameLower;
  return Invalid("auto_pad %s is unknown", Quoted(name));
}

// One for each spatial axis, with no padding if `auto_pad` decides it.
StatusOr<Axes> ReadAxes(OnnxNode& node, const Value* input, const Ints& default_size, AutoPad auto_pad) {
  KILN_RETURN_IF_ERROR(ExpectAxis(input->type(), 2));
  const size_t count = input->shape().size() - 2;
  const Ints size = node.List("kernel_shape", default_size);
  const Ints strides = node.List("strides", Ints(count, 1));
  const Ints dilations = node.List("dilations", Ints(count, 1));
  Ints pads = node.List("pads", Ints(2 * count));  // All those before, then all those after.
  if (auto_pad != AutoPad::kNotSet) pads.assign(2 * count, 0);
  if (size.size() != count || strides.size() != count || dilations.size() != count || pads.size() != 2 * count) {
    return Invalid("kernel_shape, strides, dilations or pads does not fit %d spatial axes", count);
  }
  Axes axes;
  for (size_t i = 0; i < count; ++i) {
    axes.push_back({size[i], strides[i], dilations[i], pads[i], pads[count + i]});
    KILN_RETURN_IF_ERROR(axes.back().Validate());
  }
  return axes;
}

StatusOr<Axes> ReadPaddedAxes(OnnxNode& node, const Value* input, const Ints& default_size) {
  KILN_ASSIGN_OR_RETURN(const AutoPad auto_pad, ReadAutoPad(node));
  KILN_ASSIGN_OR_RETURN(Axes axes, ReadAxes(node, input, default_size, auto_pad));
  for (size_t i = 0; i < axes.size() && auto_pad >= AutoPad::kSameUpper; ++i) {
    axes[i].PadToSame(input->shape()[2 + i]);
    if (auto_pad == AutoPad::kSameLower) std::swap(axes[i].pad_before, axes[i].pad_after);
  }
  return axes;
}

// A signal with one spatial axis is a map of height 1.
Built AsMap(ModelBuilder& builder, Value* value) {
  const Shape& shape = value->shape();
  return shape.size() == 3 ? builder.ReshapeTo(value, {shape[0], shape[1], 1, shape[2]}) : value;
}

Window AsWindow(const Axes& axes) { return {axes.size() == 2 ? axes[0] : WindowAxis{}, axes.back()}; }

Built FromMap(ModelBuilder& builder, const Built& map, const Axes& axes) {
  return map.ok() && axes.size() == 1 ? builder.Squeeze(*map, {2}) : map;
}

StatusOr<Ints> KernelSize(const Value* input, const Value* weights) {
  if (input->type().rank() != 3 && input->type().rank() != 4)
    return Unsupported("only one or two spatial axes are supported");
  KILN_RETURN_IF_ERROR(ExpectRank(weights->type(), input->type().rank(), "weights"));
  return Ints(weights->shape().begin() + 2, weights->shape().end());
}

Built Conv(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input(0));
  KILN_ASSIGN_OR_RETURN(Value* weights, node.input(1));
  KILN_ASSIGN_OR_RETURN(const Ints size, KernelSize(input, weights));
  KILN_ASSIGN_OR_RETURN(const Axes axes, ReadPaddedAxes(node, input, size));
  const Built map = builder.Add(
      Conv2D{AsWindow(axes), node.Int("group", 1)},
      {AsMap(builder, input), AsMap(builder, weights), builder.BiasOrZeros(node.optional_input(2), weights)});
  return FromMap(builder, map, axes);
}

Built ConvTransposeOperator(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input(0));
  KILN_ASSIGN_OR_RETURN(Value* weights, node.input(1));
  KILN_ASSIGN_OR_RETURN(const Ints size, KernelSize(input, weights));
  KILN_ASSIGN_OR_RETURN(const AutoPad auto_pad, ReadAutoPad(node));
  KILN_ASSIGN_OR_RETURN(Axes axes, ReadAxes(node, input, size, auto_pad));
  const Ints extra = node.List("output_padding", Ints(axes.size()));
  Ints given = node.List("output_shape");
  if (given.size() == axes.size() + 2) given.erase(given.begin(), given.begin() + 2);
  const auto sane = [](int64_t amount) { return amount >= 0 && amount <= kMaxTensorBytes; };
  if (extra.size() != axes.size() || (!given.empty() && given.size() != axes.size()) ||
      !std::ranges::all_of(extra, sane) || !std::ranges::all_of(given, sane)) {
    return Invalid("output_padding or output_shape does not fit %d spatial axes", axes.size());
  }

  Ints output;
  for (size_t i = 0; i < axes.size(); ++i) {
    WindowAxis& axis = axes[i];
    const int64_t whole = axis.stride * (input->shape()[2 + i] - 1) + axis.extent() + extra[i];
    if (given.empty() && auto_pad < AutoPad::kSameUpper) {
      output.push_back(whole - axis.pad_before - axis.pad_after);
      continue;
    }
    output.push_back(given.empty() ? input->shape()[2 + i] * axis.stride : given[i]);
    const int64_t cropped = std::max<int64_t>(whole - output[i], 0);
    axis.pad_before = auto_pad == AutoPad::kSameUpper ? cropped / 2 : cropped - cropped / 2;
  }
  const Built map =
      ConvTranspose(builder, AsMap(builder, input), AsMap(builder, weights), node.optional_input(2), AsWindow(axes),
                    node.Int("group", 1), axes.size() == 2 ? output[0] : 1, output.back());
  return FromMap(builder, map, axes);
}

// ceil_mode keeps a last window that runs over the end, unless it would start in the padding. Returns how far it runs.
int64_t CeilModeOverhang(const WindowAxis& axis, int64_t input_size) {
  const int64_t padded = input_size + axis.pad_before + axis.pad_after;
  const int64_t last_start = RoundUp(std::max<int64_t>(padded - axis.extent(), 0), axis.stride);
  return last_start < input_size + axis.pad_before ? last_start + axis.extent() - padded : 0;
}

// A window is a box, so over more than two axes it can be pooled along one at a time.
Built Pooled(ModelBuilder& builder, Value* input, Pool2D::Kind kind, const Axes& axes) {
  if (axes.size() <= 2)
    return FromMap(builder, builder.Add(Pool2D{kind, AsWindow(axes)}, {AsMap(builder, input)}), axes);
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    Shape shape = input->shape();
    const AxisSplit split = SplitAtAxis(shape, 2 + i);
    KILN_ASSIGN_OR_RETURN(Value* map,
                          builder.Add(Pool2D{kind, {axes[i], {}}},
                                      {builder.ReshapeTo(input, {1, split.outer, split.size, split.inner})}));
    shape[2 + i] = map->shape()[2];
    KILN_ASSIGN_OR_RETURN(input, builder.ReshapeTo(map, shape));
  }
  return input;
}

// Pool2D never counts its own padding, but it counts real zeros. This moves the padding of `axes` into the input.
Built WithRealPadding(ModelBuilder& builder, Value* input, Axes& axes) {
  Pad zeros{{0, 0}, {0, 0}};
  for (WindowAxis& axis : axes) {
    zeros.before.push_back(std::exchange(axis.pad_before, 0));
    zeros.after.push_back(std::exchange(axis.pad_after, 0));
  }
  const Ints none(zeros.before.size());
  return zeros.before == none && zeros.after == none ? input : builder.Add(zeros, {input});
}

Ints Overhangs(OnnxNode& node, const Value* input, const Axes& axes) {
  Ints overhangs(axes.size());
  if (!node.Flag("ceil_mode")) return overhangs;
  for (size_t i = 0; i < axes.size(); ++i) overhangs[i] = CeilModeOverhang(axes[i], input->shape()[2 + i]);
  return overhangs;
}

void Extend(Axes& axes, const Ints& overhangs) {
  for (size_t i = 0; i < axes.size(); ++i) axes[i].pad_after += overhangs[i];
}

Built AveragePool(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(Axes axes, ReadPaddedAxes(node, input, {}));
  const Ints overhangs = Overhangs(node, input, axes);
  if (node.Flag("count_include_pad")) {
    KILN_ASSIGN_OR_RETURN(input, WithRealPadding(builder, input, axes));
  }
  Extend(axes, overhangs);
  return Pooled(builder, input, Pool2D::Kind::kMean, axes);
}

Built MaxPool(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(Axes axes, ReadPaddedAxes(node, input, {}));
  Extend(axes, Overhangs(node, input, axes));
  node.Ignore("storage_order");  // It concerns only the indices.
  if (IsFloat(input)) return Pooled(builder, input, Pool2D::Kind::kMax, axes);
  if (SizeOf(RealType(input)) > 2) return Invalid("it cannot take %s", Name(RealType(input)));

  // The maximum is the same under any scale. The one that the integers were made with lets the conversions cancel.
  const NodeRef<Reinterpret> stripped = Producer<Reinterpret>(input);
  const std::optional<Quantization> source =
      stripped && stripped.input()->type().has_one_scale() ? stripped.input()->type().quantization : std::nullopt;
  const Quantization scale = source.value_or(Quantization::PerTensor(1, 0));
  KILN_ASSIGN_OR_RETURN(Value* real, builder.Cast(builder.Reinterpreted(input, scale), DType::kFloat32));
  return builder.Reinterpreted(
      builder.Quantized(Pooled(builder, real, Pool2D::Kind::kMax, axes), RealType(input), scale), std::nullopt);
}

Built LpPool(OnnxNode& node, ModelBuilder& builder) {
  const auto p = static_cast<double>(node.Int("p", 2));
  if (p < 1) return Invalid("p must be positive");
  KILN_ASSIGN_OR_RETURN(Value* powers, WithNumber(builder, kPow, builder.Apply(Unary::Kind::kAbs, node.input()), p));
  KILN_ASSIGN_OR_RETURN(Axes axes, ReadPaddedAxes(node, powers, {}));
  Extend(axes, Overhangs(node, powers, axes));
  KILN_ASSIGN_OR_RETURN(powers, WithRealPadding(builder, powers, axes));
  double taps = 1;
  for (const WindowAxis& axis : axes) taps *= static_cast<double>(axis.size);
  return WithNumber(builder, kPow, WithNumber(builder, kMul, Pooled(builder, powers, Pool2D::Kind::kMean, axes), taps),
                    1 / p);
}

}  // namespace

OperatorTable WindowOperators() {
  return {
      {"AveragePool", AveragePool},
      {"Conv", Conv, "One or two spatial axes."},
      {"ConvTranspose", ConvTransposeOperator, "One or two spatial axes."},
      {"LpPool", LpPool},
      {"MaxPool", MaxPool, "No output of indices."},
  };
}

}  // namespace kiln::onnx_import
