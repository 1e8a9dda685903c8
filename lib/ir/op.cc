#include "kiln/ir/op.h"

#include <algorithm>

#include "kiln/base/cancellation.h"

namespace kiln {

bool ShareOneEncoding(Types types) {
  const TensorType& first = types.front();
  return first.has_one_scale() && std::ranges::all_of(types, [&](const TensorType& type) {
           return type.dtype == first.dtype && type.quantization == first.quantization;
         });
}

const Op* Op::Find(std::string_view name) {
  const auto found = std::ranges::find(Registry<Op>(), name, &Op::name);
  return found != Registry<Op>().end() ? &*found : nullptr;
}

StatusOr<Op> Op::WithAttributes(std::span<const Attribute> changed) const {
  const auto alike = [](const Attribute& a, const Attribute& b) { return a.value.index() == b.value.index(); };
  if (!std::ranges::equal(changed, attributes(), alike)) return BadUsage("these are not the fields of %s", name());
  std::span<const Attribute> rest = changed;
  if (std::optional<Op> op = self_->Take(rest)) return *std::move(op);
  return Invalid("field %s of %s cannot have that value", changed[changed.size() - rest.size() - 1].name, name());
}

StatusOr<std::vector<TensorType>> Op::InferTypes(Types inputs) const {
  CancellationPoint();  // Whatever builds or verifies a graph comes here for each node.
  if (info().inputs == OpInfo::kOneOrMore ? inputs.empty() : std::ssize(inputs) != info().inputs) {
    return Invalid("%s cannot take %d operands", name(), inputs.size());
  }
  std::vector<TensorType> seen(inputs.begin(), inputs.end());
  if (!info().sees_stored_values) std::ranges::transform(inputs, seen.begin(), &TensorType::Real);

  KILN_ASSIGN_OR_RETURN(std::vector<TensorType> results, self_->InferTypes(seen));
  for (TensorType& result : results) {
    if (info().moves_data && ShareOneEncoding(inputs)) result = inputs.front().WithShape(result.shape);
    KILN_RETURN_IF_ERROR(Validate(result));
  }
  return results;
}

StatusOr<std::vector<Tensor>> Op::Evaluate(Tensors inputs, Types results) const {
  CancellationPoint();
  const bool real = !info().sees_stored_values;
  std::vector<Tensor> seen(inputs.begin(), inputs.end());
  if (real) std::ranges::transform(inputs, seen.begin(), Dequantize);
  std::vector<Tensor> tensors;
  for (const TensorType& type : results) tensors.emplace_back(real ? type.Real() : type);

  // An empty tensor's other axes may be huge, and an op would loop over them for nothing.
  const bool is_empty = std::ranges::all_of(tensors, [](const Tensor& tensor) { return tensor.size() == 0; });
  if (!is_empty) KILN_RETURN_IF_ERROR(self_->Evaluate(seen, tensors));
  for (size_t i = 0; i < results.size(); ++i) {
    if (real && results[i].quantization) tensors[i] = Quantize(tensors[i], results[i]);
  }
  return tensors;
}

Status ExpectFloat(Types inputs) {
  for (const TensorType& type : inputs) {
    if (type.dtype != DType::kFloat32) return Unsupported("an operand is %s, but must be float32", Name(type.dtype));
  }
  return OkStatus();
}

Status ExpectAnyFloat(Types inputs) {
  const bool all_wide = std::ranges::count(inputs, DType::kFloat64, &TensorType::dtype) == std::ssize(inputs);
  return all_wide ? OkStatus() : ExpectFloat(inputs);
}

Status ExpectRank(const TensorType& type, int64_t rank, std::string_view role) {
  if (type.rank() == rank) return OkStatus();
  return Invalid("the %s must have rank %d, but has shape %s", role, rank, ToString(type.shape));
}

Status ExpectIndices(std::span<const int64_t> indices, int64_t size) {
  for (const int64_t index : indices) {
    if (index < 0 || index >= size) return Invalid("index %d is outside an axis of size %d", index, size);
  }
  return OkStatus();
}

Status ExpectAxis(const TensorType& type, int64_t axis) {
  if (axis >= 0 && axis < type.rank()) return OkStatus();
  return Invalid("shape %s has no axis %d", ToString(type.shape), axis);
}

}  // namespace kiln
