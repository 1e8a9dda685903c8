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
  bool calibrates = false;
  for (const Node* node : graph.order()) {
    if (node->is<Output>() && node->input()->constant() == nullptr && counted.insert(node->input()).second) {
      outputs += node->input()->type().byte_size();
      largest_map.Raise(&node->input()->producer(), outputs);
    }
    if (!NeedsDevice(*node)) continue;
    const bool is_quantized = settings.will_quantize(*node) || node->result()->type().quantization;
    calibrates |= settings.will_quantize(*node);
    largest_map.Raise(node, MainBytes(*node, is_quantized ? 1 : 4));
    if (!node->op().info().has_weights || !HasConstantWeights(*node) || !counted.insert(node->input(1)).second)
      continue;
    const int64_t bytes = node->input(1)->type().element_count() * (is_quantized ? settings.weight_bits / 8 : 4);
    weights += bytes;
    largest_weights.Raise(node, bytes);
  }

  const int64_t budget = FirmwareBudget(settings);
  if (!calibrates || weights + largest_map.bytes <= budget) return OkStatus();
  const bool blames_map = largest_map.bytes > weights;
  const Need& cause = blames_map ? largest_map : largest_weights;
  return TooLarge(
      "the network needs at least %d bytes of main memory, and the firmware leaves %d: %d for weights and %d for "
      "results. The most is for %s, with %d; %s",
      weights + largest_map.bytes, budget, weights, largest_map.bytes, Describe(*cause.node), cause.bytes,
      blames_map ? "use a smaller input or fewer channels there" : "use a smaller model");
}

}  // namespace

Pass CheckCapacity(const TargetSettings& settings) {
  return {"k210-check-capacity", [settings](Graph& graph) { return Check(graph, settings); }};
}

}  // namespace kiln::k210::lowering
