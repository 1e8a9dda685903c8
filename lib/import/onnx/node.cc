#include "import/onnx/node.h"

#include "kiln/base/text.h"

namespace kiln::onnx_import {

StatusOr<std::vector<int64_t>> OnnxNode::IntsMovedToInput(const std::string& name, int64_t since, size_t index) {
  if (opset_ < since) return Ints(name);
  if (optional_input(index) == nullptr) return std::vector<int64_t>();
  return builder_.KnownInts(input(index), "input " + Quoted(name));
}

StatusOr<float> OnnxNode::FloatMovedToInput(const std::string& name, int64_t since, size_t index, float fallback) {
  if (opset_ < since) return Float(name, fallback);
  if (optional_input(index) == nullptr) return fallback;
  KILN_ASSIGN_OR_RETURN(const Tensor tensor, builder_.Known(input(index), "input " + Quoted(name)));
  if (tensor.size() != 1) return Invalid("input %s must be one number", Quoted(name));
  return CastTo(tensor, DType::kFloat32).values<float>()[0];
}

Status OnnxNode::CheckAllTaken() const {
  if (attributes_.empty()) return OkStatus();
  const auto& [name, value] = *attributes_.begin();
  if (const Status* unreadable = std::get_if<Status>(&value))
    return WithContext(*unreadable, "attribute " + Quoted(name));
  return Unsupported("attribute %s is not supported, or has the wrong type", Quoted(name));
}

}  // namespace kiln::onnx_import
