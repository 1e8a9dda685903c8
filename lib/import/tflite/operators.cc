// What each TFLite operator means. Spatial operators are wrapped in transposes to NCHW, which later cancel.
#include "import/tflite/operators.h"

#include <map>

namespace kiln::tflite_import {
namespace {

using schema::Activation;

template <class Options>
StatusOr<const Options*> RequiredOptions(const TfliteNode& node) {
  if (node.proto.options_type() != schema::OptionsTraits<Options>::enum_value || node.proto.options() == nullptr) {
    return Invalid("its options are missing");
  }
  return static_cast<const Options*>(node.proto.options());
}

Built Activate(ModelBuilder& builder, const Built& value, Activation activation) {
  switch (activation) {
    case Activation::NONE:
      return value;
    case Activation::RELU:
      return builder.Add(Clamp{Range::Relu()}, {value});
    case Activation::RELU_N1_TO_1:
      return builder.Add(Clamp{{-1, 1}}, {value});
    case Activation::RELU6:
      return builder.Add(Clamp{{0, 6}}, {value});
    default:
      return Unsupported("fused activation %d is not supported", static_cast<int>(activation));
  }
}

Built ToNchw(ModelBuilder& builder, const Built& value) { return builder.Add(Transpose{NhwcToNchw()}, {value}); }
Built ToNhwc(ModelBuilder& builder, const Built& value) { return builder.Add(Transpose{NchwToNhwc()}, {value}); }

StatusOr<Window> WithPadding(Window window, schema::Padding padding, const Shape& nchw) {
  KILN_RETURN_IF_ERROR(window.y.Validate());
  KILN_RETURN_IF_ERROR(window.x.Validate());
  if (padding == schema::Padding::SAME) {
    window.y.PadToSame(nchw[2]);
    window.x.PadToSame(nchw[3]);
  }
  return window;
}

// Weights are [O, KH, KW, C / groups], or [1, KH, KW, O] if depthwise.
template <class Options>
Built Convolution(const TfliteNode& node, ModelBuilder& builder) {
  constexpr bool kDepthwise = std::is_same_v<Options, schema::DepthwiseConv2DOptions>;
  KILN_ASSIGN_OR_RETURN(const Options* options, RequiredOptions<Options>(node));
  KILN_ASSIGN_OR_RETURN(Value* input, ToNchw(builder, node.input()));
  const Transpose to_oihw{kDepthwise ? Permutation{3, 0, 1, 2} : NhwcToNchw()};
  KILN_ASSIGN_OR_RETURN(Value* weights, builder.Add(to_oihw, {node.input(1)}));

  const Shape& filter = weights->shape();
  const Window unpadded{{filter[2], options->stride_y(), options->dilation_y()},
                        {filter[3], options->stride_x(), options->dilation_x()}};
  KILN_ASSIGN_OR_RETURN(const Window window, WithPadding(unpadded, options->padding(), input->shape()));
  const Conv2D conv{window, input->shape()[1] / std::max<int64_t>(filter[1], 1)};
  const Built result = builder.Add(conv, {input, weights, builder.BiasOrZeros(node.optional_input(2), weights)});
  return ToNhwc(builder, Activate(builder, result, options->activation()));
}

template <Pool2D::Kind kKind>
Built Pool(const TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const auto* options, RequiredOptions<schema::Pool2DOptions>(node));
  KILN_ASSIGN_OR_RETURN(Value* input, ToNchw(builder, node.input()));
  const Window unpadded{{options->size_y(), options->stride_y()}, {options->size_x(), options->stride_x()}};
  KILN_ASSIGN_OR_RETURN(const Window window, WithPadding(unpadded, options->padding(), input->shape()));
  return ToNhwc(builder, Activate(builder, builder.Add(Pool2D{kKind, window}, {input}), options->activation()));
}

Built FullyConnected(const TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(Value* weights, node.input(1));
  KILN_RETURN_IF_ERROR(ExpectRank(weights->type(), 2, "weights"));
  const auto* options = node.proto.options_as_FullyConnectedOptions();
  if (options != nullptr && options->weights_format() != 0) return Unsupported("shuffled weights are not supported");

  const Built rows = builder.ReshapeTo(input, {-1, weights->shape()[1]});
  const Built product = builder.Add(Dense{}, {rows, weights, builder.BiasOrZeros(node.optional_input(2), weights)});
  Built result = Activate(builder, product, options != nullptr ? options->activation() : Activation::NONE);
  if (options == nullptr || !options->keep_axes() || input->shape().empty()) return result;
  Shape shape = input->shape();
  shape.back() = weights->shape()[0];
  return builder.ReshapeTo(result, shape);
}

template <Binary::Kind kKind, class Options>
Built Arithmetic(const TfliteNode& node, ModelBuilder& builder) {
  const Options* options = RequiredOptions<Options>(node).value_or(nullptr);
  const Built result = builder.Arithmetic(kKind, node.input(0), node.input(1));
  return Activate(builder, result, options != nullptr ? options->activation() : Activation::NONE);
}

template <Activation kActivation>
Built LoneActivation(const TfliteNode& node, ModelBuilder& builder) {
  return Activate(builder, node.input(), kActivation);
}

template <Unary::Kind kKind>
Built Function(const TfliteNode& node, ModelBuilder& builder) {
  return builder.Add(Unary{kKind}, {node.input()});
}

Built SoftmaxOperator(const TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const auto* options, RequiredOptions<schema::SoftmaxOptions>(node));
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  const Built scaled =
      options->beta() == 1 ? input : builder.Arithmetic(Binary::Kind::kMul, input, builder.Scalar(options->beta()));
  return builder.Add(Softmax{input->type().rank() - 1}, {scaled});
}

Built Mean(const TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(const std::vector<int64_t> axes, builder.KnownInts(node.input(1), "list of axes"));
  const auto* options = node.proto.options_as_ReducerOptions();
  return builder.ReduceAxes(Reduce::Kind::kMean, input, axes, options != nullptr && options->keep_axes());
}

// A second input that is a vector gives the shape, and otherwise the options do.
Built ReshapeOperator(const TfliteNode& node, ModelBuilder& builder) {
  if (Value* operand = node.optional_input(1); operand != nullptr && operand->type().rank() == 1) {
    KILN_ASSIGN_OR_RETURN(const Shape shape, builder.KnownInts(operand, "new shape"));
    return builder.ReshapeTo(node.input(), shape);
  }
  KILN_ASSIGN_OR_RETURN(const auto* options, RequiredOptions<schema::ReshapeOptions>(node));
  return builder.ReshapeTo(node.input(), ToInts(options->shape()));
}

Built Squeeze(const TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  const auto* options = node.proto.options_as_SqueezeOptions();
  return builder.Squeeze(input, ToInts(options != nullptr ? options->axes() : nullptr));
}

Built TransposeOperator(const TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Permutation permutation, builder.KnownInts(node.input(1), "permutation"));
  for (int64_t& axis : permutation) {
    KILN_ASSIGN_OR_RETURN(axis, ResolveAxis(axis, std::ssize(permutation)));
  }
  return builder.Add(Transpose{permutation}, {node.input()});
}

Built Concatenation(const TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const auto* options, RequiredOptions<schema::ConcatenationOptions>(node));
  KILN_ASSIGN_OR_RETURN(const Value* first, node.input());
  for (size_t i = 1; i < node.inputs.size(); ++i) KILN_RETURN_IF_ERROR(node.input(i).status());
  KILN_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(options->axis(), first->type().rank()));
  return Activate(builder, builder.Add(Concat{axis}, node.inputs), options->activation());
}

Built PadOperator(const TfliteNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const std::vector<int64_t> amounts, builder.KnownInts(node.input(1), "padding"));
  Pad pad;
  for (size_t i = 0; i < amounts.size(); ++i) (i % 2 == 0 ? pad.before : pad.after).push_back(amounts[i]);
  return builder.Add(pad, {node.input()});
}

}  // namespace

OperatorFunction FindOperator(schema::BuiltinOperator code) {
  using enum schema::BuiltinOperator;
  static const std::map<schema::BuiltinOperator, OperatorFunction> kOperators = {
      {ADD, Arithmetic<Binary::Kind::kAdd, schema::AddOptions>},
      {AVERAGE_POOL_2D, Pool<Pool2D::Kind::kMean>},
      {CONCATENATION, Concatenation},
      {CONV_2D, Convolution<schema::Conv2DOptions>},
      {DEPTHWISE_CONV_2D, Convolution<schema::DepthwiseConv2DOptions>},
      {DIV, Arithmetic<Binary::Kind::kDiv, schema::DivOptions>},
      {EXP, Function<Unary::Kind::kExp>},
      {FULLY_CONNECTED, FullyConnected},
      {LOGISTIC, Function<Unary::Kind::kSigmoid>},
      {MAX_POOL_2D, Pool<Pool2D::Kind::kMax>},
      {MEAN, Mean},
      {MUL, Arithmetic<Binary::Kind::kMul, schema::MulOptions>},
      {PAD, PadOperator},
      {RELU, LoneActivation<Activation::RELU>},
      {RELU6, LoneActivation<Activation::RELU6>},
      {RESHAPE, ReshapeOperator},
      {SOFTMAX, SoftmaxOperator},
      {SQUEEZE, Squeeze},
      {SUB, Arithmetic<Binary::Kind::kSub, schema::SubOptions>},
      {TANH, Function<Unary::Kind::kTanh>},
      {TRANSPOSE, TransposeOperator},
  };
  const auto found = kOperators.find(code);
  return found != kOperators.end() ? found->second : nullptr;
}

}  // namespace kiln::tflite_import
