#include "import/tflite/node.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace kiln::tflite_import {

Built TfliteNode::input(size_t index) const {
  if (optional_input(index) == nullptr) return Invalid("input %d is missing", index);
  return inputs[index];
}

StatusOr<Values> TfliteNode::all_inputs() const {
  for (size_t i = 0; i < inputs.size(); ++i) KILN_RETURN_IF_ERROR(input(i).status());
  return inputs;
}

const void* TfliteNode::EmptyTable() {
  // A FlatBuffers vtable with no fields, only its two sizes, and then the table, which is the offset back to it.
  alignas(4) static constexpr uint8_t kBytes[] = {4, 0, 4, 0, 4, 0, 0, 0};
  return kBytes + 4;
}

int32_t VariableNumber(const TfliteNode& handle) {
  const auto& options = handle.options<schema::VarHandleOptions>();
  auto& numbers = handle.model.variable_numbers;
  const std::pair key{flatbuffers::GetString(options.container()), flatbuffers::GetString(options.name())};
  return numbers.try_emplace(key, static_cast<int32_t>(numbers.size())).first->second;
}

Built AsComplex(ModelScope& model, ModelBuilder& builder, const Built& real, const Built& imaginary) {
  KILN_ASSIGN_OR_RETURN(Value* own, builder.Add(Convert{}, {real}));
  KILN_ASSIGN_OR_RETURN(model.imaginary_parts[own], builder.Cast(imaginary, DType::kFloat32));
  return own;
}

StatusOr<Ints> KnownSizes(ModelBuilder& builder, const Built& value, std::string_view role) {
  KILN_ASSIGN_OR_RETURN(Ints sizes, builder.KnownInts(value, role));
  for (int64_t& size : sizes) size = std::clamp(size, -kMaxTensorBytes - 1, kMaxTensorBytes + 1);
  return sizes;
}

StatusOr<int64_t> KnownSize(ModelBuilder& builder, const Built& value, std::string_view role) {
  KILN_ASSIGN_OR_RETURN(const Ints sizes, KnownSizes(builder, value, role));
  if (sizes.size() != 1) return Invalid("the %s must be one number, but has %d", role, sizes.size());
  return sizes[0];
}

StatusOr<int64_t> KnownAxis(ModelBuilder& builder, const Built& value, int64_t rank) {
  KILN_ASSIGN_OR_RETURN(const int64_t axis, KnownSize(builder, value, "axis"));
  return ResolveAxis(axis, rank);
}

Built OfRank(const Built& value, int64_t rank, std::string_view role) {
  KILN_RETURN_IF_ERROR(value.status());
  KILN_RETURN_IF_ERROR(ExpectRank((*value)->type(), rank, role));
  return value;
}

Built Limit(ModelBuilder& builder, const Built& value, Range range) {
  KILN_RETURN_IF_ERROR(value.status());
  if ((*value)->type().Real().dtype == DType::kFloat32) return builder.Add(Clamp{range}, {value});
  const auto bounded = [&](Binary::Kind kind, const Built& x, float bound) {
    return std::isinf(bound) ? x : builder.Arithmetic(kind, x, builder.ScalarLike(bound, x));
  };
  return bounded(Binary::Kind::kMin, bounded(Binary::Kind::kMax, value, range.min), range.max);
}

Built Activate(ModelBuilder& builder, const Built& value, schema::Activation activation) {
  switch (activation) {
    case schema::Activation::NONE:
      return value;
    case schema::Activation::RELU:
      return Limit(builder, value, Range::Relu());
    case schema::Activation::RELU_N1_TO_1:
      return Limit(builder, value, {-1, 1});
    case schema::Activation::RELU6:
      return Limit(builder, value, {0, 6});
    case schema::Activation::TANH:
      return builder.Apply(Unary::Kind::kTanh, value);
    default:
      return Unsupported("fused activation %d is not supported", static_cast<int>(activation));
  }
}

Built Weights(ModelBuilder& builder, const Built& weights, DType activations) {
  KILN_RETURN_IF_ERROR(weights.status());
  const Tensor* constant = (*weights)->constant();
  if (constant == nullptr || activations != DType::kFloat32) return weights;
  TensorType type = constant->type();
  if (type.dtype != DType::kUInt8 || !type.quantization || type.quantization->zero_points != std::vector{0})
    return weights;
  type.dtype = DType::kInt8;
  return builder.Constant(constant->ViewAs(type));
}

Built Bias(ModelBuilder& builder, Value* bias, const Value* input, Value* weights) {
  if (bias == nullptr) return builder.BiasOrZeros(nullptr, weights);
  Built vector = builder.ReshapeTo(bias, {-1});
  const std::optional<Quantization>& of_input = input->type().quantization;
  const std::optional<Quantization>& of_weights = weights->type().quantization;
  if (bias->type().dtype == DType::kFloat32 || !of_input || of_input->per_axis() || !of_weights ||
      of_weights->axis != 0) {
    return vector;
  }
  Quantization product{of_weights->scales, std::vector<int32_t>(of_weights->scales.size())};
  for (float& scale : product.scales) scale = std::max(scale * of_input->scale(), std::numeric_limits<float>::min());
  return builder.Reinterpreted(vector, product);
}

}  // namespace kiln::tflite_import
