// Convolutions, pools, matrix products and resizes. Spatial ops are wrapped in transposes to NCHW, which later cancel.
#include <algorithm>
#include <cmath>

#include "import/tflite/operators.h"
#include "import/windows.h"
#include "ir/move_axis.h"

namespace kiln::tflite_import {
namespace {

StatusOr<WindowAxis> Padded(WindowAxis axis, schema::Padding padding, int64_t size) {
  KILN_RETURN_IF_ERROR(axis.Validate());
  if (padding == schema::Padding::SAME) axis.PadToSame(size);
  return axis;
}

StatusOr<Window> Padded(Window window, schema::Padding padding, int64_t height, int64_t width) {
  KILN_ASSIGN_OR_RETURN(window.y, Padded(window.y, padding, height));
  KILN_ASSIGN_OR_RETURN(window.x, Padded(window.x, padding, width));
  return window;
}

// Weights are [O, KH, KW, C / groups], or [1, KH, KW, O] if depthwise.
template <class Options>
Built Convolution(TfliteNode& node, ModelBuilder& builder) {
  constexpr bool kDepthwise = std::is_same_v<Options, schema::DepthwiseConv2DOptions>;
  KILN_ASSIGN_OR_RETURN(Value* map, OfRank(node.input(), 4, "input"));
  const Built stored = Weights(builder, OfRank(node.input(1), 4, "weights"), map->type().dtype);
  KILN_ASSIGN_OR_RETURN(Value* weights,
                        builder.Transposed(stored, kDepthwise ? Permutation{3, 0, 1, 2} : NhwcToNchw()));
  const auto& options = node.options<Options>();
  const Shape& input = map->shape();
  const Shape& filter = weights->shape();
  const Window unpadded{{filter[2], options.stride_y(), options.dilation_y()},
                        {filter[3], options.stride_x(), options.dilation_x()}};
  KILN_ASSIGN_OR_RETURN(const Window window, Padded(unpadded, options.padding(), input[1], input[2]));
  const Conv2D conv{window, input[3] / std::max<int64_t>(filter[1], 1)};
  const Built bias = Bias(builder, node.optional_input(2), map, weights);
  const Built sums = builder.Add(conv, {ToNchw(builder, map), weights, bias});
  return ToNhwc(builder, Encoded(builder, Activate(builder, sums, options.activation()), node.outputs[0]));
}

// `size` is the shape of the side that is padded: a convolution's input, or a transposed one's result.
StatusOr<WindowAxes> WindowIn3D(const TfliteNode& node, const Shape& filter, const Shape& size) {
  const auto& options = node.options<schema::Conv3DOptions>();
  WindowAxes axes = {{filter[0], options.stride_z(), options.dilation_z()},
                     {filter[1], options.stride_y(), options.dilation_y()},
                     {filter[2], options.stride_x(), options.dilation_x()}};
  for (size_t i = 0; i < axes.size(); ++i) {
    KILN_ASSIGN_OR_RETURN(axes[i], Padded(axes[i], options.padding(), size[1 + i]));
  }
  return axes;
}

// Weights are [KD, KH, KW, C, O]. A transposed one first takes its result's shape, and has O before C.
template <bool kIsTransposed>
Built Convolution3D(TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* given, OfRank(node.input(kIsTransposed ? 2 : 0), 5, "input"));
  KILN_ASSIGN_OR_RETURN(Value* stored, OfRank(node.input(1), 5, "weights"));
  KILN_ASSIGN_OR_RETURN(const Shape size,
                        kIsTransposed ? KnownSizes(builder, node.input(0), "output shape") : given->shape());
  if (size.size() != 5) return Invalid("the output shape must have rank 5, but is %s", ToString(size));
  KILN_RETURN_IF_ERROR(Validate({DType::kFloat32, size}));
  KILN_ASSIGN_OR_RETURN(const WindowAxes axes, WindowIn3D(node, stored->shape(), size));
  KILN_ASSIGN_OR_RETURN(Value* volume, builder.Transposed(given, {0, 4, 1, 2, 3}));
  KILN_ASSIGN_OR_RETURN(Value* weights, builder.Transposed(stored, {4, 3, 0, 1, 2}));
  const Built sums = kIsTransposed ? Deconvolved(builder, volume, weights, node.optional_input(3), axes, 1,
                                                 {size[1], size[2], size[3]})
                                   : Convolved(builder, volume, weights, node.optional_input(2), axes, 1);
  return Activate(builder, builder.Transposed(sums, {0, 2, 3, 4, 1}),
                  node.options<schema::Conv3DOptions>().activation());
}

// The padding is that of the convolution which takes the result back to the input. Weights are [O, KH, KW, C].
Built Deconvolve(ModelBuilder& builder, Value* map, Value* weights, Value* bias, const Window& unpadded,
                 schema::Padding padding, int64_t height, int64_t width) {
  KILN_RETURN_IF_ERROR(Validate({DType::kFloat32, {height, width}}));
  KILN_ASSIGN_OR_RETURN(const Window window, Padded(unpadded, padding, height, width));
  return ToNhwc(builder, ConvTranspose(builder, ToNchw(builder, map), builder.Transposed(weights, {3, 0, 1, 2}),
                                       Bias(builder, bias, map, weights), window, 1, height, width));
}

Built TransposeConvolution(TfliteNode& node, ModelBuilder& builder) {
  const auto& options = node.options<schema::TransposeConvOptions>();
  KILN_ASSIGN_OR_RETURN(const Shape size, KnownSizes(builder, node.input(0), "output shape"));
  KILN_ASSIGN_OR_RETURN(Value* weights, OfRank(node.input(1), 4, "weights"));
  KILN_ASSIGN_OR_RETURN(Value* map, OfRank(node.input(2), 4, "input"));
  if (size.size() != 4) return Invalid("the output shape must have rank 4, but is %s", ToString(size));
  const Window window{{weights->shape()[1], options.stride_y()}, {weights->shape()[2], options.stride_x()}};
  const Built sums =
      Deconvolve(builder, map, weights, node.optional_input(3), window, options.padding(), size[1], size[2]);
  // Rounding commutes with a clamp, and in this order it can fuse into the convolution.
  return Activate(builder, Encoded(builder, sums, node.outputs[0]), options.activation());
}

// MediaPipe's custom operator. Its options are a C struct as it lies in memory.
Built TransposeConvolutionWithBias(TfliteNode& node, ModelBuilder& builder) {
  struct RawOptions {
    int32_t padding, stride_x, stride_y;
  };
  constexpr int32_t kSame = 1, kValid = 2;
  const auto options = ByteReader(node.custom_options).Read<RawOptions>();
  if (options.padding != kSame && options.padding != kValid) return Invalid("its options are missing or damaged");
  KILN_ASSIGN_OR_RETURN(Value* map, OfRank(node.input(0), 4, "input"));
  KILN_ASSIGN_OR_RETURN(Value* weights, OfRank(node.input(1), 4, "weights"));
  const Window window{{weights->shape()[1], options.stride_y}, {weights->shape()[2], options.stride_x}};
  const bool same = options.padding == kSame;
  const auto grown = [&](int64_t size, const WindowAxis& axis) {
    return (size - 1) * axis.stride + (same ? axis.stride : axis.size);
  };
  return Deconvolve(builder, map, weights, node.optional_input(2), window,
                    same ? schema::Padding::SAME : schema::Padding::VALID, grown(map->shape()[1], window.y),
                    grown(map->shape()[2], window.x));
}

// With `kOfSquares` it is the root of the mean square.
template <Pool2D::Kind kKind, bool kOfSquares = false>
Built Pool(TfliteNode& node, ModelBuilder& builder) {
  const auto& options = node.options<schema::Pool2DOptions>();
  KILN_ASSIGN_OR_RETURN(Value* map, ToNchw(builder, OfRank(node.input(), 4, "input")));
  const Window unpadded{{options.size_y(), options.stride_y()}, {options.size_x(), options.stride_x()}};
  KILN_ASSIGN_OR_RETURN(const Window window, Padded(unpadded, options.padding(), map->shape()[2], map->shape()[3]));
  Built pooled =
      builder.Add(Pool2D{kKind, window}, {kOfSquares ? builder.Arithmetic(Binary::Kind::kMul, map, map) : map});
  if (kOfSquares) pooled = builder.Apply(Unary::Kind::kSqrt, pooled);
  // Rounding commutes with a clamp, and in this order it can fuse into the pool.
  if (options.activation() != schema::Activation::TANH) pooled = Encoded(builder, pooled, node.outputs[0]);
  return ToNhwc(builder, Encoded(builder, Activate(builder, pooled, options.activation()), node.outputs[0]));
}

Built FullyConnected(TfliteNode& node, ModelBuilder& builder) {
  const auto& options = node.options<schema::FullyConnectedOptions>();
  if (options.weights_format() != 0) return Unsupported("shuffled weights are not supported");
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(Value* weights, Weights(builder, OfRank(node.input(1), 2, "weights"), input->type().dtype));

  const Built rows = builder.ReshapeTo(input, {-1, weights->shape()[1]});
  const bool is_hybrid = input->type().dtype == DType::kFloat32 && weights->type().quantization;
  const Built sums = builder.Add(Dense{.may_round = is_hybrid},
                                 {rows, weights, Bias(builder, node.optional_input(2), input, weights)});
  Built result = Encoded(builder, Activate(builder, sums, options.activation()), node.outputs[0]);
  if (!options.keep_axes() || input->shape().empty()) return result;
  Shape shape = input->shape();
  shape.back() = weights->shape()[0];
  return builder.ReshapeTo(result, shape);
}

Built BatchMatMul(TfliteNode& node, ModelBuilder& builder) {
  const auto operand = [&](size_t index, bool transposed) -> Built {
    KILN_ASSIGN_OR_RETURN(Value* value, node.input(index));
    const int64_t rank = value->type().rank();
    if (rank < 2) return Invalid("input %d must have at least two axes", index);
    return transposed ? builder.Transposed(value, MoveAxis(rank, rank - 1, rank - 2)) : value;
  };
  const auto& options = node.options<schema::BatchMatMulOptions>();
  const Built left = operand(0, options.transpose_left());
  return MatrixProduct(builder, left, operand(1, options.transpose_right()));
}

// Positions are worked out in float32, as TFLite does, since that decides which way a tie goes.
template <ResizeAxis::Filter kFilter, class Options>
Built ResizeOperator(TfliteNode& node, ModelBuilder& builder) {
  constexpr int64_t kMaxSize = int64_t{1} << 24;
  const auto& options = node.options<Options>();
  KILN_ASSIGN_OR_RETURN(Value* map, OfRank(node.input(), 4, "input"));
  KILN_ASSIGN_OR_RETURN(const Shape size, KnownSizes(builder, node.input(1), "new size"));
  if (size.size() != 2 || std::ranges::min(size) < 1 || std::ranges::max(size) > kMaxSize) {
    return Invalid("the new size must be a height and a width from 1 to %d, but is %s", kMaxSize, ToString(size));
  }
  for (const int64_t axis : {2, 1}) {  // Rows last, since they move in the longest runs.
    const int64_t count = size[axis - 1];
    const int64_t ends = options.align_corners() && count > 1 ? 1 : 0;
    const float scale = static_cast<float>(map->shape()[axis] - ends) / static_cast<float>(count - ends);
    const float centre = options.half_pixel() ? 0.5F : 0;
    ResizeAxis resize{axis, {}, kFilter};
    for (int64_t i = 0; i < count; ++i) {
      const float at = (static_cast<float>(i) + centre) * scale;
      const float nearest = options.align_corners() ? std::round(at) : std::floor(at);
      resize.positions.push_back(kFilter == ResizeAxis::Filter::kNearest ? nearest : at - centre);
    }
    KILN_ASSIGN_OR_RETURN(map, Resize(builder, builder.AsMap(map, Layout::kNhwc), resize));
  }
  return map;
}

}  // namespace

OperatorRows LayerOperators() {
  using enum schema::BuiltinOperator;
  return {
      {AVERAGE_POOL_2D, Pool<Pool2D::Kind::kMean>},
      {BATCH_MATMUL, BatchMatMul},
      {CONV_2D, Convolution<schema::Conv2DOptions>},
      {CONV_3D, Convolution3D<false>},
      {CONV_3D_TRANSPOSE, Convolution3D<true>},
      {CUSTOM, TransposeConvolutionWithBias, {}, "Convolution2DTransposeBias"},
      {DEPTHWISE_CONV_2D, Convolution<schema::DepthwiseConv2DOptions>},
      {FULLY_CONNECTED, FullyConnected, "No shuffled weights, and no scales for blocks of weights."},
      {L2_POOL_2D, Pool<Pool2D::Kind::kMean, true>},
      {MAX_POOL_2D, Pool<Pool2D::Kind::kMax>},
      {RESIZE_BILINEAR, ResizeOperator<ResizeAxis::Filter::kLinear, schema::ResizeBilinearOptions>},
      {RESIZE_NEAREST_NEIGHBOR, ResizeOperator<ResizeAxis::Filter::kNearest, schema::ResizeNearestOptions>},
      {TRANSPOSE_CONV, TransposeConvolution},
  };
}

}  // namespace kiln::tflite_import
