#include <algorithm>

#include "kiln/base/diagnostic.h"
#include "kiln/base/text.h"
#include "schedule/devices.h"

namespace kiln {
namespace {

bool HasQuantizedResults(const Node& node, const Machine& machine) {
  return machine.LayerResult(node)->type().quantization.has_value();
}

// Why the device cannot run the node, or nothing if it can.
std::optional<std::string> Objection(const Machine& machine, std::string_view device, Node& node, bool will_quantize) {
  const RegisteredConverter* converter = machine.converter(device, node.op().name());
  if (converter == nullptr) return Formatted("the %s has no %s", device, node.op().name());
  const auto has_float64 = [](Types types) {
    return std::ranges::count(types, DType::kFloat64, &TensorType::dtype) > 0;
  };
  if (!machine.device(device)->has_float64 && (has_float64(node.input_types()) || has_float64(node.result_types()))) {
    return Formatted("the %s has no float64", device);
  }
  for (const RegisteredConverter::Limit& limit : converter->limits) {
    if (!limit.holds(node)) return Formatted("the %s requires that %s", device, limit.sentence);
  }
  if (converter->precision == Precision::kQuantized && !will_quantize && !HasQuantizedResults(node, machine)) {
    return Formatted("the %s requires quantisation, and this layer is float", device);
  }
  return std::nullopt;
}

Status Assign(Graph& graph, const Machine& machine, const NodePredicate& is_to_be_quantized) {
  std::vector<const Node*> refused;
  std::vector<std::string> refusals;
  for (Node* node : graph.order()) {
    if (!NeedsDevice(*node)) continue;
    const bool will_quantize = is_to_be_quantized && is_to_be_quantized(*node);
    if (!node->device.empty() && !Objection(machine, node->device, *node, will_quantize)) continue;
    node->device.clear();
    node->notes.clear();
    for (const Device& device : machine.devices()) {
      std::optional<std::string> objection = Objection(machine, device.name, *node, will_quantize);
      if (!objection) {
        node->device = device.name;
        break;
      }
      node->notes.push_back(*std::move(objection));
    }
    if (!node->device.empty()) continue;
    refused.push_back(node);
    refusals.push_back(Formatted("%s: %s", Describe(*node), Join(node->notes, "; ")));
  }
  if (refusals.empty()) return OkStatus();
  Status error =
      Unsupported("target %s cannot run %d of the nodes; replace them in the model, or choose another target:\n  %s",
                  machine.target().name, refusals.size(), Join(refusals, "\n  "));
  for (size_t i = 0; i < refused.size(); ++i) error = Blame(std::move(error), refused[i]->name, refusals[i]);
  return error;
}

}  // namespace

Pass AssignDevices(const Machine& machine, NodePredicate will_quantize) {
  return {"assign-devices",
          [&machine, will = std::move(will_quantize)](Graph& graph) { return Assign(graph, machine, will); }};
}

}  // namespace kiln
