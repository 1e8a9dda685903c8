// Convolution, pooling, matrix products and batch normalisation.
#include <numeric>

#include "import/onnx/node.h"
#include "kiln/base/text.h"

namespace kiln::onnx_import {
namespace {

using enum Binary::Kind;

Built Map2D(const OnnxNode& node) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  if (input->type().rank() != 4) return Unsupported("only maps with two spatial axes are supported");
  return input;
}

StatusOr<Window> ReadWindow(OnnxNode& node, const Shape& input, const std::vector<int64_t>& default_size) {
  const std::vector<int64_t> size = node.Ints("kernel_shape", default_size);
  const std::vector<int64_t> strides = node.Ints("strides", {1, 1});
  const std::vector<int64_t> dilations = node.Ints("dilations", {1, 1});
  const std::vector<int64_t> pads = node.Ints("pads", {0, 0, 0, 0});  // Top, left, bottom, right.
  const std::string auto_pad = node.String("auto_pad", "NOTSET");
  if (size.size() != 2 || strides.size() != 2 || dilations.size() != 2 || pads.size() != 4) {
    return Invalid("kernel_shape, strides, dilations or pads does not fit two spatial axes");
  }

  WindowAxis axes[2];
  for (size_t i = 0; i < 2; ++i) {
    WindowAxis& axis = axes[i] = {size[i], strides[i], dilations[i], pads[i], pads[i + 2]};
    KILN_RETURN_IF_ERROR(axis.Validate());
    if (auto_pad == "SAME_UPPER" || auto_pad == "SAME_LOWER") {
      axis.PadToSame(input[2 + i]);
      if (auto_pad == "SAME_LOWER") std::swap(axis.pad_before, axis.pad_after);
    } else if (auto_pad == "VALID") {
      axis.pad_before = axis.pad_after = 0;
    } else if (auto_pad != "NOTSET" && !auto_pad.empty()) {
      return Invalid("auto_pad %s is unknown", Quoted(auto_pad));
    }
  }
  return Window{axes[0], axes[1]};
}

Built Conv(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, Map2D(node));
  KILN_ASSIGN_OR_RETURN(Value* weights, node.input(1));
  KILN_RETURN_IF_ERROR(ExpectRank(weights->type(), 4, "weights"));
  KILN_ASSIGN_OR_RETURN(const Window window,
                        ReadWindow(node, input->shape(), {weights->shape()[2], weights->shape()[3]}));
  return builder.Add(Conv2D{window, node.Int("group", 1)},
                     {input, weights, builder.BiasOrZeros(node.optional_input(2), weights)});
}

// ceil_mode keeps a last window that runs over the end, unless it would start in the padding. Returns how far it runs.
int64_t CeilModeOverhang(const WindowAxis& axis, int64_t input_size) {
  const int64_t padded = input_size + axis.pad_before + axis.pad_after;
  const int64_t last_start = RoundUp(std::max<int64_t>(padded - axis.extent(), 0), axis.stride);
  return last_start < input_size + axis.pad_before ? last_start + axis.extent() - padded : 0;
}

template <Pool2D::Kind kKind>
Built Pool(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, Map2D(node));
  KILN_ASSIGN_OR_RETURN(Window window, ReadWindow(node, input->shape(), {}));
  node.Ignore("storage_order");  // It concerns only the indices.
  const bool ceil_mode = node.Int("ceil_mode", 0) != 0;
  const int64_t overhang_y = ceil_mode ? CeilModeOverhang(window.y, input->shape()[2]) : 0;
  const int64_t overhang_x = ceil_mode ? CeilModeOverhang(window.x, input->shape()[3]) : 0;

  Built source = input;
  if (node.Int("count_include_pad", 0) != 0) {  // Pool2D never counts its own padding, but it counts real zeros.
    const Pad zeros{{0, 0, std::exchange(window.y.pad_before, 0), std::exchange(window.x.pad_before, 0)},
                    {0, 0, std::exchange(window.y.pad_after, 0), std::exchange(window.x.pad_after, 0)}};
    source = builder.Add(zeros, {input});
  }
  window.y.pad_after += overhang_y;
  window.x.pad_after += overhang_x;
  return builder.Add(Pool2D{kKind, window}, {source});
}

template <Reduce::Kind kKind>
Built GlobalPool(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_RETURN_IF_ERROR(ExpectAxis(input->type(), 2));
  std::vector<int64_t> axes(input->type().rank() - 2);
  std::iota(axes.begin(), axes.end(), 2);
  return builder.Add(Reduce{kKind, axes}, {input});
}

// `weights` is [O, K].
Built Product(ModelBuilder& builder, const Built& input, const Built& weights) {
  return builder.Add(Dense{}, {input, weights, builder.BiasOrZeros(nullptr, weights)});
}

// alpha * A x B + beta * C. A constant scale and shift are fused into the dense layer later.
Built Gemm(OnnxNode& node, ModelBuilder& builder) {
  const Transpose swap{{1, 0}};
  const Built a = node.Int("transA", 0) != 0 ? builder.Add(swap, {node.input(0)}) : node.input(0);
  const Built b = node.Int("transB", 0) != 0 ? node.input(1) : builder.Add(swap, {node.input(1)});
  const auto scaled = [&](const Built& value, float factor) {
    return factor == 1 ? value : builder.Arithmetic(kMul, value, builder.Scalar(factor));
  };
  const float beta = node.Float("beta", 1);
  Built product = scaled(Product(builder, a, b), node.Float("alpha", 1));
  if (node.optional_input(2) == nullptr) return product;
  return builder.Arithmetic(kAdd, product, scaled(node.input(2), beta));
}

Built MatMul(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* a, node.input(0));
  KILN_ASSIGN_OR_RETURN(Value* b, node.input(1));
  if (a->shape().empty() || b->type().rank() != 2) return Unsupported("the second operand must be a matrix");
  Shape shape = a->shape();
  const int64_t depth = std::exchange(shape.back(), b->shape()[1]);
  return builder.ReshapeTo(Product(builder, builder.ReshapeTo(a, {-1, depth}), builder.Add(Transpose{{1, 0}}, {b})),
                           shape);
}

// x * s + (bias - mean * s), with s = scale / sqrt(variance + epsilon).
Built BatchNormalization(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_RETURN_IF_ERROR(ExpectAxis(input->type(), 1));
  node.Ignore("momentum");
  if (node.Int("training_mode", 0) != 0) return Unsupported("it is in training mode; export the model for inference");
  if (node.Int("spatial", 1) != 1) return Unsupported("statistics for each position are not supported");

  const Built variance = builder.Arithmetic(kAdd, node.input(4), builder.Scalar(node.Float("epsilon", 1e-5F)));
  const Built scale = builder.Arithmetic(kDiv, node.input(1), builder.Add(Unary{Unary::Kind::kSqrt}, {variance}));
  const Built shift = builder.Arithmetic(kSub, node.input(2), builder.Arithmetic(kMul, node.input(3), scale));
  Shape per_channel(input->type().rank(), 1);
  per_channel[1] = input->shape()[1];
  const Built scaled = builder.Arithmetic(kMul, input, builder.ReshapeTo(scale, per_channel));
  return builder.Arithmetic(kAdd, scaled, builder.ReshapeTo(shift, per_channel));
}

}  // namespace

OperatorTable LayerOperators() {
  return {
      {"AveragePool", Pool<Pool2D::Kind::kMean>},
      {"BatchNormalization", BatchNormalization},
      {"Conv", Conv},
      {"Gemm", Gemm},
      {"GlobalAveragePool", GlobalPool<Reduce::Kind::kMean>},
      {"GlobalMaxPool", GlobalPool<Reduce::Kind::kMax>},
      {"MatMul", MatMul},
      {"MaxPool", Pool<Pool2D::Kind::kMax>},
  };
}

}  // namespace kiln::onnx_import
