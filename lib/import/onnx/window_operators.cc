// Convolution and pooling.
#include "import/onnx/window_operators.h"

#include "import/expression.h"
#include "import/onnx/values.h"
#include "kiln/base/text.h"

namespace kiln::onnx_import {
namespace {

using enum Binary::Kind;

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
StatusOr<WindowAxes> ReadAxes(OnnxNode& node, size_t count, const Ints& default_size, AutoPad auto_pad) {
  const Ints size = node.List("kernel_shape", default_size);
  const Ints strides = node.List("strides", Ints(count, 1));
  const Ints dilations = node.List("dilations", Ints(count, 1));
  Ints pads = node.List("pads", Ints(2 * count));  // All those before, then all those after.
  if (auto_pad != AutoPad::kNotSet) pads.assign(2 * count, 0);
  if (size.size() != count || strides.size() != count || dilations.size() != count || pads.size() != 2 * count) {
    return Invalid("kernel_shape, strides, dilations or pads does not fit %d spatial axes", count);
  }
  WindowAxes axes;
  for (size_t i = 0; i < count; ++i) {
    axes.push_back({size[i], strides[i], dilations[i], pads[i], pads[count + i]});
    KILN_RETURN_IF_ERROR(axes.back().Validate());
  }
  return axes;
}

StatusOr<Ints> KernelSize(const Value* input, const Value* weights) {
  KILN_RETURN_IF_ERROR(ExpectAxis(input->type(), 2));
  KILN_RETURN_IF_ERROR(ExpectRank(weights->type(), input->type().rank(), "weights"));
  return Ints(weights->shape().begin() + 2, weights->shape().end());
}

Built Conv(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input(0));
  KILN_ASSIGN_OR_RETURN(Value* weights, node.input(1));
  KILN_ASSIGN_OR_RETURN(const Ints size, KernelSize(input, weights));
  KILN_ASSIGN_OR_RETURN(const WindowAxes axes, ReadPaddedAxes(node, input, size));
  return Convolved(builder, input, weights, node.optional_input(2), axes, node.Int("group", 1));
}

Built ConvTransposeOperator(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input(0));
  KILN_ASSIGN_OR_RETURN(Value* weights, node.input(1));
  KILN_ASSIGN_OR_RETURN(const Ints size, KernelSize(input, weights));
  KILN_ASSIGN_OR_RETURN(const AutoPad auto_pad, ReadAutoPad(node));
  KILN_ASSIGN_OR_RETURN(WindowAxes axes, ReadAxes(node, size.size(), size, auto_pad));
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
  return Deconvolved(builder, input, weights, node.optional_input(2), axes, node.Int("group", 1), output);
}

Ints Overhangs(OnnxNode& node, const Value* input, const WindowAxes& axes) {
  Ints overhangs(axes.size());
  if (!node.Flag("ceil_mode")) return overhangs;
  for (size_t i = 0; i < axes.size(); ++i) overhangs[i] = CeilModeOverhang(axes[i], input->shape()[2 + i]);
  return overhangs;
}

Built AveragePool(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(const WindowAxes axes, ReadPaddedAxes(node, input, {}));
  return Pooled(builder, input, Pool2D::Kind::kMean, axes, node.Flag("count_include_pad"),
                Overhangs(node, input, axes));
}

// Where each window's first maximum lies in the flattened input.
Built IndicesOfMaxima(ModelBuilder& builder, Value* input, const WindowAxes& axes, bool is_column_major) {
  Shape shape = input->shape(), spatial(shape.begin() + 2, shape.end());
  KILN_ASSIGN_OR_RETURN(WindowTable table, TableOf(builder, spatial, axes));
  // In place of its padding, a window reads its first real tap again.
  for (auto taps = table.offsets.begin(); taps != table.offsets.end(); taps += table.taps) {
    const auto real = std::find_if(taps, taps + table.taps, [](int64_t offset) { return offset >= 0; });
    if (real == taps + table.taps) return Invalid("a window holds nothing but padding");
    std::replace(taps, taps + table.taps, int64_t{-1}, int64_t{*real});
  }
  const int64_t maps = shape[0] * shape[1], pixels = ElementCount(spatial), windows = ElementCount(table.positions);
  const Expr read = Expr(builder, input).Reshaped({maps, pixels}).Then(Take{1, table.offsets});
  const Expr best = read.Reshaped({maps, windows, table.taps}).Then(TopIndices{2}).Reshaped({maps, windows});
  Expr offsets = Expr(builder, builder.Constant(Vector(table.offsets)))
                     .At(best + Expr(builder, Iota(builder, {windows}, table.taps)));
  if (is_column_major) {
    Ints reversed = Sequence(0, std::ssize(spatial));
    std::ranges::reverse(reversed);
    offsets =
        Expr(builder, Iota(builder, Permute(spatial, reversed))).Transposed(reversed).Reshaped({pixels}).At(offsets);
  }
  std::ranges::copy(table.positions, shape.begin() + 2);
  return (offsets + Expr(builder, Iota(builder, {maps, 1}, pixels))).Reshaped(shape);
}

Built MaxPool(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(WindowAxes axes, ReadPaddedAxes(node, input, {}));
  for (size_t i = 0; const int64_t overhang : Overhangs(node, input, axes)) axes[i++].pad_after += overhang;
  const bool is_column_major = node.Flag("storage_order");
  if (node.wants(1)) KILN_RETURN_IF_ERROR(node.SetOutput(1, IndicesOfMaxima(builder, input, axes, is_column_major)));
  if (IsFloat(input)) return Pooled(builder, input, Pool2D::Kind::kMax, axes);
  if (SizeOf(RealType(input)) > 2) return Invalid("it cannot take %s", Name(RealType(input)));

  // The maximum is the same under any encoding. Using the one that the integers came from lets the conversions cancel.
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
  KILN_ASSIGN_OR_RETURN(WindowAxes axes, ReadPaddedAxes(node, powers, {}));
  double taps = 1;
  for (size_t i = 0; const int64_t overhang : Overhangs(node, powers, axes)) {
    axes[i].pad_after += overhang;
    taps *= static_cast<double>(axes[i++].size);
  }
  return Pow(Expr(builder, Pooled(builder, powers, Pool2D::Kind::kMean, axes, true)) * taps, 1 / p);
}

Built MaxUnpool(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_RETURN_IF_ERROR(ExpectAxis(input->type(), 2));
  KILN_ASSIGN_OR_RETURN(const WindowAxes axes, ReadAxes(node, input->shape().size() - 2, {}, AutoPad::kNotSet));
  Shape shape = input->shape();
  for (size_t i = 0; i < axes.size(); ++i)
    shape[2 + i] = (shape[2 + i] - 1) * axes[i].stride + axes[i].size - axes[i].pad_before - axes[i].pad_after;
  if (node.optional_input(2) != nullptr) {
    // ONNX Runtime reads the indices as offsets in the stated shape, and ONNX's own example as offsets in the default.
    KILN_ASSIGN_OR_RETURN(const Shape stated, builder.KnownInts(node.input(2), "output shape"));
    KILN_ASSIGN_OR_RETURN(const Value* indices, node.input(1));
    if (stated != shape && indices->producer().is<Input>()) {
      return Unsupported(
          "runtimes disagree on whether given indices are offsets in %s or in %s; export it with its MaxPool",
          ToString(shape), ToString(stated));
    }
    shape = stated;
  }
  KILN_RETURN_IF_ERROR(Validate({DType::kFloat32, shape}));
  const Built zeros = BroadcastTo(builder, builder.ScalarLike(0, input), {ElementCount(shape), 1});
  const Built targets = builder.ReshapeTo(node.input(1), {-1});
  return builder.ReshapeTo(builder.Add(Scatter{}, {zeros, targets, builder.ReshapeTo(input, {-1, 1})}), shape);
}

// Each column is added to where its window lies.
Built Col2Im(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* columns, node.input());
  KILN_RETURN_IF_ERROR(ExpectRank(columns->type(), 3, "input"));
  KILN_ASSIGN_OR_RETURN(Shape shape, builder.KnownInts(node.input(1), "image's shape"));
  KILN_ASSIGN_OR_RETURN(const Ints block, builder.KnownInts(node.input(2), "block's shape"));
  KILN_RETURN_IF_ERROR(Validate({DType::kFloat32, shape}));
  KILN_ASSIGN_OR_RETURN(const WindowAxes axes, ReadAxes(node, shape.size(), block, AutoPad::kNotSet));
  KILN_ASSIGN_OR_RETURN(const WindowTable table, TableOf(builder, shape, axes));
  const int64_t batch = columns->shape()[0], channels = columns->shape()[1] / table.taps;
  const Expr blocks = Expr(builder, columns).Reshaped({batch * channels, table.taps, ElementCount(table.positions)});
  const Built updates = blocks.Transposed({2, 1, 0}).Reshaped({std::ssize(table.offsets), batch * channels});
  const Built zeros = BroadcastTo(builder, builder.ScalarLike(0, columns), {ElementCount(shape), batch * channels});
  shape.insert(shape.begin(), {batch, channels});
  const Expr sums(builder,
                  builder.Add(Scatter{.combines = true}, {zeros, builder.Constant(Vector(table.offsets)), updates}));
  return sums.Transposed({1, 0}).Reshaped(shape);
}

}  // namespace

StatusOr<WindowAxes> ReadPaddedAxes(OnnxNode& node, const Value* input, const Ints& default_size) {
  KILN_ASSIGN_OR_RETURN(const AutoPad auto_pad, ReadAutoPad(node));
  KILN_RETURN_IF_ERROR(ExpectAxis(input->type(), 2));
  KILN_ASSIGN_OR_RETURN(WindowAxes axes, ReadAxes(node, input->shape().size() - 2, default_size, auto_pad));
  for (size_t i = 0; i < axes.size() && auto_pad >= AutoPad::kSameUpper; ++i) {
    axes[i].PadToSame(input->shape()[2 + i]);
    if (auto_pad == AutoPad::kSameLower) std::swap(axes[i].pad_before, axes[i].pad_after);
  }
  return axes;
}

OperatorTable WindowOperators() {
  return {
      {"AveragePool", AveragePool},
      {"Col2Im", Col2Im},
      {"Conv", Conv, "Up to three spatial axes."},
      {"ConvTranspose", ConvTransposeOperator, "Up to three spatial axes."},
      {"LpPool", LpPool},
      {"MaxPool", MaxPool},
      {"MaxUnpool", MaxUnpool},
  };
}

}  // namespace kiln::onnx_import
