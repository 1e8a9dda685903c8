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
std::optional<std::string> Objection(const Machine& machine, std::string_view device, Node& node,
                                     const TargetSettings& settings) {
  const RegisteredConverter* converter = machine.converter(device, node.op().name());
  if (converter == nullptr) return Formatted("the %s has no %s", device, node.op().name());
  const auto has_float64 = [](Types types) {
    return std::ranges::count(types, DType::kFloat64, &TensorType::dtype) > 0;
  };
  if (!machine.device(device)->has_float64 && (has_float64(node.input_types()) || has_float64(node.result_types()))) {
    return Formatted("the %s has no float64", device);
  }
  if (const RegisteredConverter::Limit* broken = converter->BrokenLimit(node, settings))
    return Formatted("the %s requires that %s", device, broken->sentence);
  if (converter->precision == Precision::kQuantized && !settings.will_quantize(node) &&
      !HasQuantizedResults(node, machine)) {
    return Formatted("the %s requires quantisation, and this layer is float", device);
  }
  return std::nullopt;
}

void ChooseDevice(Node& node, const Machine& machine, const TargetSettings& settings) {
  node.device.clear();
  node.notes.clear();
  const Device* last_resort = nullptr;
  for (const Device& device : machine.devices()) {
    if (std::optional<std::string> objection = Objection(machine, device.name, node, settings)) {
      node.notes.push_back(*std::move(objection));
      continue;
    }
    const RegisteredConverter& converter = *machine.converter(device.name, node.op().name());
    if (!converter.pays || converter.pays(node, machine, settings)) {
      node.device = device.name;
      return;
    }
    node.notes.push_back(Formatted("the %s requires that %s", device.name, kPays));
    if (last_resort == nullptr) last_resort = &device;
  }
  if (last_resort == nullptr) return;
  node.device = last_resort->name;
  node.notes.resize(last_resort - machine.devices().data());
}

Status Assign(Graph& graph, const Machine& machine, const TargetSettings& settings) {
  std::vector<const Node*> refused;
  std::vector<std::string> refusals;
  for (Node* node : graph.order()) {
    if (!NeedsDevice(*node)) continue;
    if (node->device.empty() || Objection(machine, node->device, *node, settings))
      ChooseDevice(*node, machine, settings);
    if (!node->device.empty()) continue;
    refused.push_back(node);
    refusals.push_back(Formatted("%s: %s", Describe(*node), Join(node->notes, "; ")));
  }
  if (refusals.empty()) return OkStatus();
  const Target& target = machine.target();
  const std::string advice = target.advice ? target.advice(settings) : "";
  Status error = Unsupported(
      "target %s cannot run %d of the nodes; %s:\n  %s", target.name, refusals.size(),
      advice.empty() ? "replace them in the model, end it before them with --output, or choose another target" : advice,
      Join(refusals, "\n  "));
  for (size_t i = 0; i < refused.size(); ++i) error = Blame(std::move(error), refused[i]->name, refusals[i]);
  return error;
}

}  // namespace

Pass AssignDevices(const Machine& machine, TargetSettings settings) {
  return InEveryGraph({"assign-devices", [&machine, given = std::move(settings)](Graph& graph) {
                         return Assign(graph, machine, given);
                       }});
}

}  // namespace kiln
