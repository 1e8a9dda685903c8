// Refuses what cannot fit before any time goes into calibration. Every figure here is a lower bound.
#include <algorithm>
#include <set>

#include "targets/k210/firmware.h"
#include "targets/k210/lowering/passes.h"
#include "targets/k210/lowering/placement.h"

namespace kiln::k210::lowering {
namespace {

// A map that a layer makes from far fewer bytes, or pools at once, need never be whole, so only those count that are
// larger than all of KPU RAM.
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
    const Node* node = nullptr;
    int64_t bytes = 0;

    void Raise(const Node* to, int64_t more) {
      if (more > bytes) *this = {to, more};
    }
  };
  Need largest_map, largest_weights;
  int64_t weights = 0;
  int64_t outputs = 0;
  std::set<const Value*> counted;
  for (const Node* node : graph.order()) {
    if (node->is<Output>() && node->input()->constant() == nullptr && counted.insert(node->input()).second) {
      outputs += node->input()->type().byte_size();
      largest_map.Raise(&node->input()->producer(), outputs);
    }
    if (!NeedsDevice(*node)) continue;
    const bool is_quantized = settings.will_quantize(*node) || node->result()->type().quantization;
    largest_map.Raise(node, MainBytes(*node, is_quantized ? 1 : 4));
    if (!node->op().info().has_weights || !HasConstantWeights(*node) || !counted.insert(node->input(1)).second)
      continue;
    const int64_t bytes = node->input(1)->type().element_count() * (is_quantized ? settings.weight_bits / 8 : 4);
    weights += bytes;
    largest_weights.Raise(node, bytes);
  }

  KILN_ASSIGN_OR_RETURN(const Profile profile, Profile::Of(settings));
  if (weights + largest_map.bytes <= profile.budget) return OkStatus();
  const Need& cause = largest_map.bytes > weights ? largest_map : largest_weights;
  return profile.OverBudget(
      Formatted("its weights and largest results alone, %d of them for %s", cause.bytes, Describe(*cause.node)),
      weights + largest_map.bytes);
}

}  // namespace

Pass CheckCapacity(const TargetSettings& settings) {
  return {"k210-check-capacity", [settings](Graph& graph) { return Check(graph, settings); }};
}

}  // namespace kiln::k210::lowering
