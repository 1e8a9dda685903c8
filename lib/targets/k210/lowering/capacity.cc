// Refuses a model that cannot fit main RAM, before any time goes into calibration. Every figure here is a lower bound.
#include <algorithm>
#include <set>

#include "targets/k210/cpu.h"
#include "targets/k210/lowering/matchers.h"
#include "targets/k210/lowering/passes.h"

namespace kiln::k210::lowering {
namespace {

// The main RAM that the node's result is sure to need. A result counts only if it is larger than all of KPU RAM, and
// not if it is a data movement's or has a pool or activation fused after it, since those may never be stored whole.
int64_t MainBytes(const Node& node, int64_t element_bytes) {
  const Value* result = node.result();
  const bool is_pooled =
      result->uses().size() == 1 && (result->uses()[0].node->is<Pool2D>() || IsActivation(*result->uses()[0].node));
  if (is_pooled || node.op().info().moves_data) return 0;
  const int64_t bytes = result->type().element_count() * element_bytes;
  return bytes > kKpuRamBytes ? bytes : 0;
}

Status Check(const Graph& graph, const TargetSettings& settings) {
  struct Need {
    int64_t bytes = 0;
    std::string text;

    void Raise(int64_t more, const std::string& what) {
      if (more > bytes) *this = {more, what};
    }
  };
  Need largest;
  int64_t weights = 0, outputs = 0, largest_map = 0;
  const bool gives_bytes = WantsByteOutputs(graph, settings);
  const auto is_quantized = [&](const Node& node) {
    return settings.will_quantize(node) || node.result()->type().quantization;
  };
  std::set<const Value*> counted;
  for (const Node* node : graph.order()) {
    if (node->is<Output>() && node->input()->constant() == nullptr && counted.insert(node->input()).second) {
      const TensorType type{gives_bytes ? DType::kUInt8 : DType::kFloat32, node->input()->shape()};
      outputs += type.byte_size();
      largest.Raise(type.byte_size(), DescribeOutputSize(node->name, type));
    }
    if (!NeedsDevice(*node)) continue;
    const int64_t map = MainBytes(*node, is_quantized(*node) ? 1 : 4);
    largest_map = std::max(largest_map, map);
    largest.Raise(map, Formatted("%d for the result of %s", map, Describe(*node)));
    if (!node->op().info().has_weights || !HasConstantWeights(*node) || !counted.insert(node->input(1)).second)
      continue;
    const int64_t bytes = node->input(1)->type().element_count() * (is_quantized(*node) ? settings.weight_bits / 8 : 4);
    weights += bytes;
    largest.Raise(bytes, Formatted("%d for the weights of %s", bytes, Describe(*node)));
  }

  KILN_ASSIGN_OR_RETURN(const Profile profile, Profile::Of(settings));
  const int64_t results = std::max(outputs, largest_map);
  if (weights + results <= profile.budget) return OkStatus();
  return profile.OverBudget(
      Formatted("weights of %d and results of %d alone (the largest part is %s)", weights, results, largest.text),
      weights + results);
}

}  // namespace

Pass CheckCapacity(const TargetSettings& settings) {
  return {"k210-check-capacity", [settings](Graph& graph) { return Check(graph, settings); }};
}

}  // namespace kiln::k210::lowering
