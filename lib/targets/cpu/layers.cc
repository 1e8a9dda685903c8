#include "targets/cpu/layers.h"

#include <algorithm>

namespace kiln::cpu {
namespace {

template <class Original>
StatusOr<TensorType> InferThroughNchw(const Original& op, std::vector<TensorType> inputs) {
  KILN_RETURN_IF_ERROR(ExpectRank(inputs[0], 4, "input"));
  inputs[0] = Transposed(inputs[0], NhwcToNchw());
  KILN_ASSIGN_OR_RETURN(const TensorType result, op.InferType(inputs));
  return Transposed(result, NchwToNhwc());
}

template <class Original>
Tensor EvaluateThroughNchw(const Original& op, std::vector<Tensor> inputs, const Shape& result_shape) {
  inputs[0] = Transposed(inputs[0], NhwcToNchw());
  Tensor result(TensorType{.shape = Permute(result_shape, NhwcToNchw())});
  op.Evaluate(inputs, result);
  return Transposed(result, NchwToNhwc());
}

Status ExpectOperands(Types inputs, size_t count) {
  return inputs.size() == count ? OkStatus() : Invalid("it takes %d operands, not %d", count, inputs.size());
}

Tensor RoundedAs(const Tensor& real, const TensorType& type) {
  return type.quantization ? Dequantize(Quantize(real, type.WithShape(real.shape()))) : real;
}

}  // namespace

Status Epilogue::Validate(const TensorType& sums, Types residual) const {
  for (const std::vector<float>* list : {&slopes, &scales, &shifts}) {
    if (!list->empty() && std::ssize(*list) != sums.shape.back())
      return Invalid("its epilogue does not have one value for each channel");
  }
  if (!adds_residual) return OkStatus();
  TensorType widened = residual[0];
  if (widened.rank() == sums.rank()) widened.shape.back() = std::max(widened.shape.back(), sums.shape.back());
  return widened == sums ? OkStatus() : Invalid("the residual must be %s, or have fewer channels", ToString(sums));
}

Tensor Epilogue::Apply(Tensor sums, Tensors residual) const {
  if (activates) {
    Tensor activated(sums.type());
    Unary{activation}.Evaluate({&sums, 1}, activated);
    sums = activated;
  }
  const int64_t channels = sums.shape().back();
  for (int64_t i = 0; float& y : sums.mutable_values<float>()) {
    const int64_t channel = i++ % channels;
    if (!slopes.empty() && y < 0) y *= slopes[channel];
    if (!scales.empty()) y *= scales[channel];
    if (!shifts.empty()) y += shifts[channel];
  }
  if (!adds_residual) return sums;
  sums = RoundedAs(sums, rounding);
  const int64_t added = residual[0].shape().back();
  for (int64_t i = 0; float& y : sums.mutable_values<float>()) {
    if (i % channels < added) y += residual[0].values<float>()[i / channels * added + i % channels];
    y = residual_clamp.Clamp(y);
    ++i;
  }
  return sums;
}

StatusOr<TensorType> ConcatSlot::InferType(TensorType part, Types operands) const {
  if (size == 0) return part;
  KILN_RETURN_IF_ERROR(ExpectAxis(part, axis));
  if (first < 0 || first + part.shape[axis] > size) return Invalid("the part lies outside the whole");
  part.shape[axis] = size;
  if (has_earlier_parts() && operands.back() != part) return Invalid("the earlier parts must be %s", ToString(part));
  return part;
}

Tensor ConcatSlot::Place(const Tensor& part, Tensors operands) const {
  if (size == 0) return part;
  Shape shape = part.shape();
  shape[axis] = size;
  Tensor whole(part.type().WithShape(shape));
  if (has_earlier_parts()) std::ranges::copy(operands.back().bytes(), whole.mutable_bytes().begin());
  WriteStrided(part, whole, Strides(shape), first * Strides(shape)[axis]);
  return whole;
}

void ConcatSlot::AddTo(Layer& layer, const Node& node) const {
  if (!has_earlier_parts()) return;
  layer.inputs.emplace(layer.inputs.begin(), node.inputs().back());
  layer.sharing = Sharing::kContinue;
}

Shape ConvNhwc::ResultShape(const Shape& weights) const {
  return {input.shape[0], layer.window.y.OutputSize(input.shape[1]), layer.window.x.OutputSize(input.shape[2]),
          weights[0]};
}

StatusOr<TensorType> ConvNhwc::InferType(Types inputs) const {
  KILN_RETURN_IF_ERROR(ExpectOperands(inputs, 3 + epilogue.adds_residual + slot.has_earlier_parts()));
  KILN_RETURN_IF_ERROR(input.Validate(inputs[0]));
  KILN_ASSIGN_OR_RETURN(TensorType sums,
                        InferThroughNchw(layer, {inputs[0].WithShape(input.shape), inputs[1], inputs[2]}));
  KILN_RETURN_IF_ERROR(epilogue.Validate(sums, inputs.subspan(3)));
  return slot.InferType(std::move(sums), inputs);
}

void ConvNhwc::Evaluate(Tensors inputs, Tensor& result) const {
  Tensor sums =
      EvaluateThroughNchw(layer, {input.Read(inputs[0]), inputs[1], inputs[2]}, ResultShape(inputs[1].shape()));
  result = slot.Place(epilogue.Apply(std::move(sums), inputs.subspan(3)), inputs);
}

int64_t ConvNhwc::Macs(Types inputs, const TensorType&) const {
  return layer.Macs(inputs, {.shape = Permute(ResultShape(inputs[1].shape), NhwcToNchw())});
}

StatusOr<TensorType> DenseLayer::InferType(Types inputs) const {
  KILN_RETURN_IF_ERROR(ExpectOperands(inputs, 3 + epilogue.adds_residual));
  KILN_ASSIGN_OR_RETURN(TensorType sums, layer.InferType(inputs.first(3)));
  KILN_RETURN_IF_ERROR(epilogue.Validate(sums, inputs.subspan(3)));
  return sums;
}

void DenseLayer::Evaluate(Tensors inputs, Tensor& result) const {
  layer.Evaluate(inputs.first(3), result);
  result = epilogue.Apply(result, inputs.subspan(3));
}

StatusOr<TensorType> PoolNhwc::InferType(Types inputs) const { return InferThroughNchw(pool, {inputs[0]}); }

void PoolNhwc::Evaluate(Tensors inputs, Tensor& result) const {
  result = EvaluateThroughNchw(pool, {inputs[0]}, result.shape());
}

StatusOr<TensorType> ConcatPart::InferType(Types inputs) const {
  KILN_RETURN_IF_ERROR(ExpectOperands(inputs, 1 + slot.has_earlier_parts()));
  KILN_RETURN_IF_ERROR(input.Validate(inputs[0]));
  return slot.InferType(inputs[0].WithShape(input.shape), inputs);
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

kernels::MapStrides ToMapStrides(const StridedView& view) {
  const Shape& strides = view.strides;
  return {Narrow(view.first), Narrow(strides[0]), Narrow(strides[1]), Narrow(strides[2]),
          Narrow(view.shape[3] == 1 ? 1 : strides[3])};
}

}  // namespace kiln::cpu
