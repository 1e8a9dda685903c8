#include "targets/cpu/spatial.h"

#include <algorithm>

namespace kiln::cpu {
namespace {

template <class Original>
StatusOr<TensorType> InferThroughNchw(const Original& op, Types inputs) {
  KILN_RETURN_IF_ERROR(ExpectRank(inputs[0], 4, "input"));
  std::vector<TensorType> types(inputs.begin(), inputs.end());
  types[0] = Transposed(types[0], NhwcToNchw());
  KILN_ASSIGN_OR_RETURN(const TensorType result, op.InferType(types));
  return Transposed(result, NchwToNhwc());
}

template <class Original>
Tensor EvaluateThroughNchw(const Original& op, Tensors inputs, const TensorType& result_type) {
  std::vector<Tensor> tensors(inputs.begin(), inputs.end());
  tensors[0] = Transposed(tensors[0], NhwcToNchw());
  Tensor result(Transposed(result_type, NhwcToNchw()));
  op.Evaluate(tensors, result);
  return Transposed(result, NchwToNhwc());
}

}  // namespace

StatusOr<TensorType> ConvNhwc::InferType(Types inputs) const {
  if (inputs.size() != 3 && inputs.size() != 4) return Invalid("%s takes 3 or 4 operands", kInfo.name);
  KILN_ASSIGN_OR_RETURN(TensorType result, InferThroughNchw(conv, inputs.first(3)));
  if (inputs.size() == 4 && inputs[3] != result) return Invalid("the residual must be %s", ToString(result));
  return result;
}

void ConvNhwc::Evaluate(Tensors inputs, Tensor& result) const {
  result = EvaluateThroughNchw(Conv2D{conv.window, conv.groups}, inputs.first(3), result.type());
  const std::span<float> out = result.mutable_values<float>();
  for (size_t i = 0; i < out.size(); ++i) {
    out[i] = conv.clamp.Clamp(inputs.size() == 4 ? out[i] + inputs[3].values<float>()[i] : out[i]);
  }
}

StatusOr<TensorType> PoolNhwc::InferType(Types inputs) const { return InferThroughNchw(pool, inputs); }

void PoolNhwc::Evaluate(Tensors inputs, Tensor& result) const {
  result = EvaluateThroughNchw(pool, inputs, result.type());
}

StatusOr<Value*> InNhwc(const Node& node, Op nhwc_op, Rewriter& rewriter) {
  std::vector<Value*> operands(node.inputs().begin(), node.inputs().end());
  KILN_ASSIGN_OR_RETURN(operands[0], rewriter.Add(Transpose{NchwToNhwc()}, {operands[0]}));
  const TensorType type = Transposed(node.result()->type(), NchwToNhwc());
  return rewriter.Add(Transpose{NhwcToNchw()},
                      {rewriter.StoreAs(rewriter.Rebuild(node, std::move(nhwc_op), operands), type)});
}

kernels::WindowParams ToWindowParams(const Window& window, const Shape& input, const Shape& output) {
  const auto along = [&](const WindowAxis& axis, size_t index) {
    return kernels::WindowAxis{Narrow(input[index]), Narrow(output[index]), Narrow(axis.size),
                               Narrow(axis.stride),  Narrow(axis.dilation), Narrow(axis.pad_before)};
  };
  return {Narrow(input[0]), along(window.y, 1), along(window.x, 2)};
}

}  // namespace kiln::cpu
