// The CPU's own ops, each of which is one step. Feature maps are NHWC, so that a vector holds neighbouring channels.
#pragma once

#include "kiln/passes/strided_view.h"
#include "targets/cpu/cpu.h"

namespace kiln::cpu {

/// The ops that are fused after a layer's bias and clamp, in this order. Channels are the last axis, and an empty list
/// does nothing. Stage files call it "tail".
struct Epilogue {
  bool activates = false;
  Unary::Kind activation = Unary::Kind::kSigmoid;
  std::vector<float> slopes, scales, shifts;
  /// The operand after the bias is added to the first channels, once the layer's own result is quantised as `rounding`.
  bool adds_residual = false;
  TensorType rounding;
  Range residual_clamp;
  static constexpr auto Fields() {
    return std::tuple{Field{"activates", &Epilogue::activates}, Field{"activation", &Epilogue::activation},
                      Field{"slopes", &Epilogue::slopes},       Field{"scales", &Epilogue::scales},
                      Field{"shifts", &Epilogue::shifts},       Field{"adds_residual", &Epilogue::adds_residual},
                      Field{"rounding", &Epilogue::rounding},   Field{"residual_clamp", &Epilogue::residual_clamp}};
  }

  Status Validate(const TensorType& sums, Types residual) const;
  Tensor Apply(Tensor sums, Tensors residual) const;
};

/// Makes an op write its part of a concat in place: the indices from `first` on, along an axis of `size`. If there are
/// earlier parts, the op's last operand holds them, and its result aliases that operand.
struct ConcatSlot {
  int64_t axis = 0, first = 0;
  int64_t size = 0;  // 0 if the result stands alone.
  static constexpr auto Fields() {
    return std::tuple{Field{"axis", &ConcatSlot::axis}, Field{"first", &ConcatSlot::first},
                      Field{"size", &ConcatSlot::size}};
  }

  bool has_earlier_parts() const { return first > 0; }
  StatusOr<TensorType> InferType(TensorType part, Types operands) const;
  Tensor Place(const Tensor& part, Tensors operands) const;
  /// If there are earlier parts, makes them the layer's first input, which its result continues.
  void AddTo(Layer& layer, const Node& node) const;
};

/// Operands: a tensor of which the input is a view, weights and bias as for Conv2D, and those of the epilogue and slot.
struct ConvNhwc {
  static constexpr OpInfo kInfo = {.name = "cpu.conv2d", .inputs = OpInfo::kOneOrMore, .has_weights = true};
  Conv2D layer;
  StridedView input;
  Epilogue epilogue;
  ConcatSlot slot;
  static constexpr auto Fields() {
    return std::tuple{Field{"layer", &ConvNhwc::layer}, Field{"input", &ConvNhwc::input},
                      Field{"tail", &ConvNhwc::epilogue}, Field{"placement", &ConvNhwc::slot}};
  }

  /// The shape of its own part, if it writes into a concat.
  Shape ResultShape(const Shape& weights) const;

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const;
  int64_t Macs(Types inputs, const TensorType& result) const;
};

struct DenseLayer {
  static constexpr OpInfo kInfo = {.name = "cpu.dense", .inputs = OpInfo::kOneOrMore, .has_weights = true};
  Dense layer;
  Epilogue epilogue;
  static constexpr auto Fields() {
    return std::tuple{Field{"layer", &DenseLayer::layer}, Field{"tail", &DenseLayer::epilogue}};
  }

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const;
  int64_t Macs(Types inputs, const TensorType& result) const { return layer.Macs(inputs, result); }
};

/// A dense layer from floats to floats. If it `rounds`, its weights are int8 and it quantises its input dynamically.
struct DynamicDense {
  static constexpr OpInfo kInfo = {.name = "cpu.dynamic_dense", .inputs = OpInfo::kOneOrMore, .has_weights = true};
  Dense layer;
  Epilogue epilogue;
  bool rounds = false;
  DynamicQuantize rounding;
  static constexpr auto Fields() {
    return std::tuple{Field{"layer", &DynamicDense::layer}, Field{"tail", &DynamicDense::epilogue},
                      Field{"rounds", &DynamicDense::rounds}, Field{"rounding", &DynamicDense::rounding}};
  }

  StatusOr<TensorType> InferType(Types inputs) const { return DenseLayer{layer, epilogue}.InferType(inputs); }
  void Evaluate(Tensors inputs, Tensor& result) const;
  int64_t Macs(Types inputs, const TensorType& result) const { return layer.Macs(inputs, result); }
};

struct PoolNhwc {
  static constexpr OpInfo kInfo = {.name = "cpu.pool2d"};
  Pool2D pool;
  static constexpr auto Fields() { return std::tuple{Field{"pool", &PoolNhwc::pool}}; }

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const;
};

/// Copies a view of operand 0 to its place in a concat.
struct ConcatPart {
  static constexpr OpInfo kInfo = {.name = "cpu.concat", .inputs = OpInfo::kOneOrMore};
  StridedView input;
  ConcatSlot slot;
  static constexpr auto Fields() {
    return std::tuple{Field{"input", &ConcatPart::input}, Field{"placement", &ConcatPart::slot}};
  }

  StatusOr<TensorType> InferType(Types inputs) const;
  void Evaluate(Tensors inputs, Tensor& result) const { result = slot.Place(input.Read(inputs[0]), inputs); }
};

/// A product of matrices is a 1x1 window over one column of pixels.
inline ConvNhwc AsConv(int64_t rows, int64_t depth, Range clamp = {}, Epilogue epilogue = {}) {
  return {{.clamp = clamp}, StridedView::Whole({1, rows, 1, depth}), std::move(epilogue)};
}

/// Converts a node whose operands are those of `conv`, with its weights packed.
StatusOr<Layer> ConvLayer(const Node& node, const ConvNhwc& conv);

/// The node as `nhwc_op`, between transposes of its first operand and of its result.
StatusOr<Value*> InNhwc(const Node& node, Op nhwc_op, Rewriter& rewriter);

/// The shapes are NHWC.
kernels::WindowParams ToWindowParams(const Window& window, const Shape& input, const Shape& output);
kernels::MapStrides ToMapStrides(const StridedView& view);

}  // namespace kiln::cpu
