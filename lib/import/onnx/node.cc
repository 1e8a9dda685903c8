#include "import/onnx/node.h"

#include "kiln/base/text.h"

namespace kiln::onnx_import {

StatusOr<std::vector<int64_t>> OnnxNode::IntsMovedToInput(const std::string& name, int64_t since, size_t index) {
  if (opset_ < since) return Ints(name);
  if (optional_input(index) == nullptr) return std::vector<int64_t>();
  return ConstantInts(input(index), "input " + Quoted(name));
}

StatusOr<float> OnnxNode::FloatMovedToInput(const std::string& name, int64_t since, size_t index, float fallback) {
  if (opset_ < since) return Float(name, fallback);
  if (optional_input(index) == nullptr) return fallback;
  return ConstantScalar(input(index), "input " + Quoted(name));
}

Status OnnxNode::CheckAllTaken() const {
  if (attributes_.empty()) return OkStatus();
  const auto& [name, value] = *attributes_.begin();
  if (const Status* unreadable = std::get_if<Status>(&value))
    return WithContext(*unreadable, "attribute " + Quoted(name));
  return Unsupported("attribute %s is not supported, or has the wrong type", Quoted(name));
}

}  // namespace kiln::onnx_import
