#include "targets/cpu/integer/integer.h"

#include <ranges>

#include "kiln/base/diagnostic.h"
#include "kiln/base/text.h"

namespace kiln::cpu {
namespace {

bool ComputesInFloat(const Node& node) {
  const OpInfo& op = node.op().info();
  const auto is_float = [](const Value* value) { return value->constant() == nullptr && IsFloat(value->type().dtype); };
  return !op.moves_data && !op.sees_stored_values && !node.is<Convert>() && BodiesOf(node.op()).empty() &&
         std::ranges::any_of(node.inputs(), is_float);
}

Status CheckForFloatIslands(const Graph& graph, const NodePredicate& is_allowed) {
  const auto is_quantized = [](const Value* value) {
    return value->constant() == nullptr && value->type().quantization;
  };
  std::vector<bool> follows(graph.id_limit()), precedes(graph.id_limit());
  for (const Node* node : graph.order()) {
    follows[node->id()] = std::ranges::any_of(
        node->inputs(), [&](const Value* input) { return is_quantized(input) || follows[input->producer().id()]; });
  }
  const Node* first = nullptr;
  std::vector<std::string> names;
  for (const Node* node : graph.order() | std::views::reverse) {
    for (const Value* input : node->inputs()) {
      if (precedes[node->id()] || is_quantized(input)) precedes[input->producer().id()] = true;
    }
    if (!follows[node->id()] || !precedes[node->id()] || !ComputesInFloat(*node) || is_allowed(*node)) continue;
    first = node;
    if (std::ranges::count(names, Quoted(node->name)) == 0) names.insert(names.begin(), Quoted(node->name));
  }
  if (first == nullptr) return OkStatus();
  const std::string limits = Formatted(" (a layer's weights need one zero point, and a filter may have at most %d)",
                                       kernels::kMaxQuantizedDepth);
  const Status error = Unsupported(
      "%s has no integer kernel%s, so its results could differ from TFLite's; use --arithmetic float, or let it run in "
      "float with --float-layer for %s",
      Describe(*first), first->op().info().has_weights ? limits : "", Join(names, ", "));
  return Blame(error, first->name, Message(error));
}

}  // namespace

RegisteredConverter RegisteredFor(std::string_view op) {
  return *std::ranges::find_if(Registry<RegisteredConverter>(), [&](const RegisteredConverter& converter) {
    return converter.device.target == kCpu.target && converter.op == op;
  });
}

void UseIntegerArithmetic(kernels::CoreKind core, Target& target) {
  if (target.quantization) target.quantization->rescales_after_activation = nullptr;
  for (const Converters& list :
       {LayerConverters(core), ArithmeticConverters(), TableConverters(), LstmConverters(core), SvdfConverters(core)})
    target.converters.insert(target.converters.end(), list.begin(), list.end());
}

Pass RecognizeIntegerLayers() {
  return RewritePass("cpu-recognize-integer-layers", {LstmPattern(), SvdfPattern(), TabulateLeakyRelu});
}

Pass RefuseFloatIslands(NodePredicate is_allowed) {
  return InEveryGraph({"cpu-refuse-float-islands", [allowed = std::move(is_allowed)](Graph& graph) {
                         return CheckForFloatIslands(graph, allowed);
                       }});
}

}  // namespace kiln::cpu
