// Elementwise arithmetic, activations and reductions.
#include <numeric>

#include "import/onnx/node.h"

namespace kiln::onnx_import {
namespace {

template <Unary::Kind kKind>
Built Function(OnnxNode& node, ModelBuilder& builder) {
  return builder.Add(Unary{kKind}, {node.input()});
}

template <Binary::Kind kKind>
Built Arithmetic(OnnxNode& node, ModelBuilder& builder) {
  return builder.Arithmetic(kKind, node.input(0), node.input(1));
}

template <Binary::Kind kKind>
Built Variadic(OnnxNode& node, ModelBuilder& builder) {
  Built result = node.input();
  for (size_t i = 1; i < node.input_count(); ++i) result = builder.Arithmetic(kKind, result, node.input(i));
  return result;
}

Built Relu(OnnxNode& node, ModelBuilder& builder) { return builder.Add(Clamp{Range::Relu()}, {node.input()}); }

Built Clip(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const float min, node.FloatMovedToInput("min", 11, 1, Range{}.min));
  KILN_ASSIGN_OR_RETURN(const float max, node.FloatMovedToInput("max", 11, 2, Range{}.max));
  return builder.Add(Clamp{{std::min(min, max), max}}, {node.input()});  // With reversed bounds, the maximum wins.
}

Built SoftmaxOperator(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  const bool flattens = node.opset() < 13;  // Until then it ran over all the axes from `axis` on.
  KILN_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(node.Int("axis", flattens ? 1 : -1), input->type().rank()));
  const AxisSplit split = SplitAtAxis(input->shape(), axis);
  if (!flattens || split.inner == 1) return builder.Add(Softmax{axis}, {input});
  const Built rows = builder.ReshapeTo(input, {split.outer, split.size * split.inner});
  return builder.ReshapeTo(builder.Add(Softmax{1}, {rows}), input->shape());
}

template <Reduce::Kind kKind, int64_t kAxesAreInputSince>
Built Reduction(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  KILN_ASSIGN_OR_RETURN(std::vector<int64_t> axes, node.IntsMovedToInput("axes", kAxesAreInputSince, 1));
  if (node.Int("noop_with_empty_axes", 0) == 0 && axes.empty()) {
    axes.resize(input->type().rank());
    std::iota(axes.begin(), axes.end(), 0);
  }
  return builder.ReduceAxes(kKind, input, axes, node.Int("keepdims", 1) != 0);
}

}  // namespace

OperatorTable MathOperators() {
  return {
      {"Abs", Function<Unary::Kind::kAbs>},
      {"Add", Arithmetic<Binary::Kind::kAdd>},
      {"Clip", Clip},
      {"Div", Arithmetic<Binary::Kind::kDiv>},
      {"Exp", Function<Unary::Kind::kExp>},
      {"Log", Function<Unary::Kind::kLog>},
      {"Max", Variadic<Binary::Kind::kMax>},
      {"Min", Variadic<Binary::Kind::kMin>},
      {"Mul", Arithmetic<Binary::Kind::kMul>},
      {"Neg", Function<Unary::Kind::kNeg>},
      {"ReduceMax", Reduction<Reduce::Kind::kMax, 18>},
      {"ReduceMean", Reduction<Reduce::Kind::kMean, 18>},
      {"ReduceSum", Reduction<Reduce::Kind::kSum, 13>},
      {"Relu", Relu},
      {"Sigmoid", Function<Unary::Kind::kSigmoid>},
      {"Softmax", SoftmaxOperator},
      {"Sqrt", Function<Unary::Kind::kSqrt>},
      {"Sub", Arithmetic<Binary::Kind::kSub>},
      {"Sum", Variadic<Binary::Kind::kAdd>},
      {"Tanh", Function<Unary::Kind::kTanh>},
  };
}

}  // namespace kiln::onnx_import
