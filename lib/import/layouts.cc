#include "import/layouts.h"

#include <deque>
#include <unordered_map>
#include <unordered_set>

#include "kiln/ir/ops.h"

namespace kiln {
namespace {

// For each axis of a value, which axis of NCHW it is.
using AxisRoles = Permutation;

// Height and width may have changed places.
Layout LayoutOf(const AxisRoles& roles) {
  return roles[0] != 0 ? Layout::kNone : roles[1] == 1 ? Layout::kNchw : roles[3] == 1 ? Layout::kNhwc : Layout::kNone;
}

bool KeepsAxes(const Node& node) {
  return node.op().info().elementwise || node.is<Concat>() || node.is<Slice>() || node.is<Pad>() || node.is<Expand>() ||
         node.is<Take>() || node.is<Resample>() || node.is<Reduce>() || node.is<Softmax>() || node.is<LayerNorm>() ||
         node.is<TopIndices>() || node.is<Reinterpret>() || node.is<DynamicQuantize>();
}

// Exporters write a transpose that moves only axes of size 1 as a reshape.
std::optional<AxisRoles> ThroughReshape(const AxisRoles& roles, const Shape& from, const Shape& to) {
  const Layout layout = LayoutOf(roles);
  if (layout == Layout::kNone) return std::nullopt;
  const Permutation turn = layout == Layout::kNchw ? NchwToNhwc() : NhwcToNchw();
  const int64_t channels = from[ChannelAxis(layout)];
  const bool moves_nothing = channels == 1 || from[0] * channels == ElementCount(from);
  return moves_nothing && Permute(from, turn) == to ? std::optional(Permute(roles, turn)) : std::nullopt;
}

class AxisTracer {
 public:
  AxisTracer(std::span<const KnownMap> maps, std::span<const ValuesAlike> alike) {
    std::unordered_map<const Value*, std::vector<const Value*>> partners;
    for (const auto& [a, b] : alike) partners[a].push_back(b), partners[b].push_back(a);
    for (const auto& [value, layout] : maps)
      Reach(value, layout == Layout::kNhwc ? NchwToNhwc() : AxisRoles{0, 1, 2, 3});
    for (; !open_.empty(); open_.pop_front()) {
      const Value* value = open_.front();
      for (const Value* partner : partners[value]) Reach(partner, AxisRoles(roles_.at(value)));
      Node& producer = value->producer();
      for (const Value* operand : producer.inputs()) Cross(producer, value, operand);
      for (const Use use : value->uses()) {
        if (!use.node->results().empty()) Cross(*use.node, value, use.node->result());
      }
    }
  }

  Layout Of(const Value* value) const {
    const auto found = roles_.find(value);
    return found == roles_.end() || disputed_.contains(value) ? Layout::kNone : LayoutOf(found->second);
  }

 private:
  void Reach(const Value* value, const AxisRoles& roles) {
    if (value->type().rank() != 4 || value->constant() != nullptr) return;
    const auto [entry, is_new] = roles_.try_emplace(value, roles);
    if (is_new) open_.push_back(value);
    if (LayoutOf(entry->second) != LayoutOf(roles)) disputed_.insert(value);
  }

  void Cross(Node& node, const Value* from, const Value* to) {
    const AxisRoles roles = roles_.at(from);
    if (const NodeRef<Transpose> transpose(node); transpose) {
      Reach(to, Permute(roles, to == node.result() ? transpose->permutation : Inverse(transpose->permutation)));
    } else if (node.is<Reshape>()) {
      if (const std::optional<AxisRoles> turned = ThroughReshape(roles, from->shape(), to->shape())) Reach(to, *turned);
    } else if (KeepsAxes(node)) {
      Reach(to, roles);
    }
  }

  std::unordered_map<const Value*, AxisRoles> roles_;
  std::unordered_set<const Value*> disputed_;
  std::deque<const Value*> open_;
};

}  // namespace

Status InferLayouts(Graph& graph, std::span<const KnownMap> maps, std::span<const ValuesAlike> alike) {
  const AxisTracer tracer(maps, alike);
  for (Node* output : graph.outputs()) graph.RedefineOutput(*output, output->input(), tracer.Of(output->input()));
  for (Node* input : graph.inputs()) {
    KILN_RETURN_IF_ERROR(graph.RedefineInput(*input, {input->result()->type(), tracer.Of(input->result())}));
  }
  return OkStatus();
}

}  // namespace kiln
