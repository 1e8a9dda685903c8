#include "kiln/ir/converter.h"

#include <algorithm>

namespace kiln {

const RegisteredConverter::Limit* RegisteredConverter::BrokenLimit(Node& node, const TargetSettings& settings) const {
  const auto broken = std::ranges::find_if(limits, [&](const Limit& limit) { return !limit.holds(node, settings); });
  return broken != limits.end() ? &*broken : nullptr;
}

void ShareResultRange(Node& node, RangeFixes& fixes) {
  for (const Value* input : node.inputs()) fixes.shared.emplace_back(input, node.result());
}

StatusOr<Layer> ConvertToView(Node& node) { return Layer{.inputs = {node.input()}, .sharing = Sharing::kView}; }

StatusOr<Layer> ConvertToControl(Node& node) {
  return Layer{.inputs = {node.inputs().begin(), node.inputs().end()}, .may_fail = true};
}

std::vector<size_t> ActivationOperands(const Node& node) {
  std::vector<size_t> operands;
  for (size_t i = 0; i < node.inputs().size(); ++i) {
    const bool parameter = node.op().info().has_weights && (i == 1 || i == 2);
    if (!parameter && node.input(i)->type().Real().dtype == DType::kFloat32) operands.push_back(i);
  }
  return operands;
}

bool HasConstantWeights(const Node& node) {
  return node.input(1)->constant() != nullptr && node.input(2)->constant() != nullptr;
}

bool IsRealValued(const Node& node) {
  const auto real = [](const TensorType& type) { return type.quantization || type.dtype == DType::kFloat32; };
  return std::ranges::all_of(node.input_types(), real) && std::ranges::all_of(node.result_types(), real);
}

}  // namespace kiln
