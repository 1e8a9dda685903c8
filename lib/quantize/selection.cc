#include "quantize/selection.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "ir/disjoint_sets.h"
#include "kiln/ir/ops.h"
#include "quantize/encoding.h"
#include "quantize/observe.h"

namespace kiln {
namespace {

bool IsFiniteConstant(const Value* value) {
  Range range = kZeroRange;
  return value->constant() != nullptr && Widen(range, Dequantize(*value->constant()).values<float>());
}

// The operand of an elementwise function of one tensor, or null for any other node.
const Value* SoleOperand(const Node& node) {
  if (!node.op().info().elementwise) return nullptr;
  auto operands = node.inputs() | std::views::filter([](const Value* operand) { return !operand->constant(); });
  return std::ranges::distance(operands) == 1 ? operands.front() : nullptr;
}

// Whether it is the input or the output of a state.
bool IsOfState(const Graph& graph, const Node& node) {
  return std::ranges::any_of(graph.states(),
                             [&](const Graph::State& state) { return state.input == &node || state.output == &node; });
}

// By node id, whether it could be quantised, given its producers. A node on an integer-only device always is, unless
// `may_leave_device` and `will_quantize` declines it.
std::vector<bool> Candidates(const Graph& graph, const Machine& machine, const NodePredicate& will_quantize,
                             bool may_leave_device = false) {
  std::vector<bool> candidate(graph.id_limit());
  const auto arrives_quantized = [&](const Value* value) {
    return value->constant() == nullptr && (candidate[value->producer().id()] || value->type().quantization);
  };
  for (Node* node : graph.order()) {
    const RegisteredConverter* converter = machine.converter(*node);
    if (converter == nullptr || converter->precision == Precision::kFloat || node->op().info().sees_stored_values)
      continue;
    if (converter->precision == Precision::kInside || node->result()->type().Real().dtype != DType::kFloat32) continue;
    if (converter->precision == Precision::kQuantized) {
      candidate[node->id()] = !may_leave_device || will_quantize(*node);
    } else if (machine.IsInternal(node->input())) {
      candidate[node->id()] = candidate[node->input()->producer().id()];
    } else if (will_quantize(*node) && (!converter->has_integer_form || converter->has_integer_form(*node))) {
      std::vector<const Value*> operands;
      for (const size_t i : ActivationOperands(*node)) operands.push_back(node->input(i));
      std::erase_if(operands, IsFiniteConstant);
      // State that holds a history of results takes the encoding of the new result that is appended to it.
      if (node->is<Concat>())
        std::erase_if(operands, [&](const Value* value) { return IsOfState(graph, value->producer()); });
      candidate[node->id()] = converter->precision == Precision::kPreferQuantized ||
                              (!operands.empty() && std::ranges::all_of(operands, arrives_quantized));
    }
  }
  return candidate;
}

template <class Test>
bool AnyReader(const Node& node, const Test& test) {
  return std::ranges::any_of(node.results(),
                             [&](const Value& result) { return std::ranges::any_of(result.uses(), test, &Use::node); });
}

// A node of Precision::kEither is left in float if only float nodes read it, since it would gain little and round once
// more. That keeps the decoding at the end of a detector exact.
void DropTrailingNodes(const Graph& graph, const Machine& machine, std::vector<bool>& chosen) {
  for (const Node* node : graph.order() | std::views::reverse) {
    if (!chosen[node->id()] || machine.converter(*node)->precision != Precision::kEither) continue;
    if (machine.IsInternal(node->input()) || node->result()->type().quantization) continue;
    chosen[node->id()] = AnyReader(*node, [&](const Node* reader) {
      return chosen[reader->id()] || (node->op().info().moves_data && IsOfState(graph, *reader));
    });
  }
  for (const Node* node : graph.order()) {
    if (chosen[node->id()] && machine.IsInternal(node->input()))
      chosen[node->id()] = chosen[node->input()->producer().id()];
  }
}

// By node id, whether no chosen node is downstream of it.
std::vector<bool> FinalNodes(const Graph& graph, const std::vector<bool>& chosen) {
  std::vector<bool> final(graph.id_limit());
  for (const Node* node : graph.order() | std::views::reverse) {
    final[node->id()] =
        !AnyReader(*node, [&](const Node* reader) { return chosen[reader->id()] || !final[reader->id()]; });
  }
  return final;
}

// Values that are the graph's inputs, normalised or rearranged, with the range that is known of each beforehand.
std::unordered_map<const Value*, Range> InputRanges(const Graph& graph) {
  std::unordered_map<const Value*, Range> ranges;
  for (Node* node : graph.order()) {
    if (node->is<Input>()) ranges[node->result()] = kZeroRange;
    if (const NodeRef<Normalize> normalize(*node); normalize) ranges[node->result()] = normalize->ResultRange();
    if (!node->op().info().moves_data) continue;
    for (const Value* input : node->inputs()) {
      if (!ranges.contains(input)) continue;
      const Range before = ranges.at(input);
      Range& after = ranges.try_emplace(node->result(), before).first->second;
      after = Union(after, before);
    }
  }
  return ranges;
}

class Grouper {
 public:
  Grouper(const Graph& graph, const Machine& machine, DType dtype, Selection& selection)
      : machine_(machine),
        dtype_(dtype),
        selection_(selection),
        input_ranges_(InputRanges(graph)),
        score_ranges_(FindScoreRanges(graph)) {}

  Status Run(const std::vector<bool>& chosen, const std::vector<bool>& final) {
    RangeFixes fixes;
    for (Node* node : selection_.nodes) {
      for (const size_t i : StoredOperands(*node, machine_)) Add(node->input(i));
      for (const Value& result : node->results()) {
        if (!machine_.IsInternal(&result)) Add(&result);
      }
      if (const auto& fix = machine_.converter(*node)->fix_ranges) fix(*node, fixes);
    }
    for (const auto& [a, b] : fixes.shared) {
      if (!index_.contains(a) || !index_.contains(b)) return NotStored();
      sets_.Join(index_.at(a), index_.at(b));
    }
    for (const Value* value : values_) {
      const size_t root = sets_.Root(index_.at(value));
      const size_t group = root == index_.at(value) ? selection_.groups.size() : selection_.group_of.at(values_[root]);
      if (group == selection_.groups.size()) selection_.groups.emplace_back();
      selection_.group_of[value] = group;
      Describe(selection_.groups[group], value, chosen[value->producer().id()]);
      if (final[value->producer().id()]) selection_.groups[group].may_clip = false;
    }
    for (const auto& [value, range] : fixes.covered) {
      if (!index_.contains(value)) return NotStored();
      Range& required = selection_.groups[selection_.group_of.at(value)].required;
      required = Union(required, range);
    }
    return OkStatus();
  }

 private:
  static Status NotStored() { return InternalError("a range fix-up names a value that is not being quantised"); }

  void Add(const Value* value) {
    if (!index_.try_emplace(value, values_.size()).second) return;
    values_.push_back(value);
    sets_.Add();
  }

  bool CopiesItsGroup(const Node& node) {
    return node.op().info().moves_data && std::ranges::all_of(node.inputs(), [&](const Value* input) {
             return index_.contains(input) && sets_.Root(index_.at(input)) == sets_.Root(index_.at(node.result()));
           });
  }

  void Describe(EncodingGroup& group, const Value* value, bool made_by_chosen) {
    if (const std::optional<Quantization> given = AsByteEncoding(value->type(), dtype_)) {
      if (std::ranges::count(group.given, *given) == 0) group.given.push_back(*given);
    } else if (value->constant() != nullptr) {
      Widen(group.required, Dequantize(*value->constant()).values<float>());
    } else if (!made_by_chosen || !CopiesItsGroup(value->producer())) {
      group.sources.push_back(value);
    } else if (const NodeRef<Pad> pad = Producer<Pad>(value); pad && std::abs(pad->value) < kStandsForInfinity) {
      Widen(group.required, {&pad->value, 1});
    }
    const auto input = input_ranges_.find(value);
    const bool is_bounded = value->type().quantization || (input != input_ranges_.end() && input->second != kZeroRange);
    if (!is_bounded) group.scores.Merge(score_ranges_[value]);
    if (input != input_ranges_.end()) {
      if (!value->type().quantization) group.required = Union(group.required, input->second);
      group.may_clip = false;
    }
  }

  // Such a pad comes before a max pool, and the lowest level serves as well.
  static constexpr float kStandsForInfinity = 1e30F;

  const Machine& machine_;
  DType dtype_;
  Selection& selection_;
  std::unordered_map<const Value*, Range> input_ranges_;
  std::unordered_map<const Value*, ScoreRange> score_ranges_;
  std::vector<const Value*> values_;
  std::unordered_map<const Value*, size_t> index_;
  DisjointSets sets_;
};

// With one pixel, each channel is a class that the samples may never have shown, and so its range is unknown.
bool CanBeHead(Node& node, const Selection& selection) {
  const NodeRef<Conv2D> conv(node);
  if (!conv || !conv->clamp.is_everything() || !selection.group_of.contains(conv.result())) return false;
  const EncodingGroup& group = selection.groups[selection.group_of.at(conv.result())];
  const AxisSplit split = SplitAtAxis(conv.result()->shape(), 1);
  return group.sources.size() == 1 && group.given.empty() && group.required == kZeroRange && split.size > 1 &&
         split.inner > 1;
}

}  // namespace

// An activation stays in float with its layer, since rounding between them would undo the gain. This is asked while the
// target is still fusing, so it cannot rely on Machine::IsInternal.
bool IsInLayers(const Node& node, std::span<const std::string> layers) {
  constexpr int kLongestActivation = 8;  // Keeps a long chain of such functions from costing quadratic time.
  if (layers.empty()) return false;
  const Node* at = &node;
  for (int i = 0; std::ranges::count(layers, at->name) == 0; ++i) {
    const Value* operand = SoleOperand(*at);
    if (operand == nullptr || i == kLongestActivation) return false;
    at = &operand->producer();
  }
  return true;
}

const Node& FirstNodeOfLayer(const Node& node, const Machine& machine) {
  const Node* first = &node;
  while (NeedsDevice(*first) && machine.IsInternal(first->input())) first = &first->input()->producer();
  return *first;
}

Selection WithoutLayers(const Graph& graph, const Machine& machine, Selection selection,
                        std::span<const std::string> layers) {
  std::vector<bool> stays(graph.id_limit());
  for (const Node* node : selection.nodes) stays[node->id()] = !IsInLayers(*node, layers);
  std::vector<bool> chosen =
      Candidates(graph, machine, [&](const Node& node) -> bool { return stays[node.id()]; }, true);
  DropTrailingNodes(graph, machine, chosen);
  std::erase_if(selection.nodes, [&](const Node* node) { return !chosen[node->id()]; });
  std::erase_if(selection.quantized_inside, [&](const Node* node) { return IsInLayers(*node, layers); });
  return selection;
}

std::vector<size_t> StoredOperands(const Node& node, const Machine& machine) {
  std::vector<size_t> operands = ActivationOperands(node);
  if (machine.IsInternal(node.input())) {
    std::erase_if(operands, [&](size_t i) { return i == 0 || node.input(i)->constant() != nullptr; });
  }
  return operands;
}

StatusOr<Selection> SelectNodes(const Graph& graph, const Machine& machine, const QuantizationScheme& scheme,
                                const NodePredicate& will_quantize) {
  std::vector<bool> chosen = Candidates(graph, machine, will_quantize);
  DropTrailingNodes(graph, machine, chosen);
  const std::vector<bool> final = FinalNodes(graph, chosen);

  Selection selection;
  std::ranges::copy_if(graph.order(), std::back_inserter(selection.nodes),
                       [&](const Node* node) { return chosen[node->id()]; });
  std::ranges::copy_if(graph.order(), std::back_inserter(selection.quantized_inside), [&](const Node* node) {
    const RegisteredConverter* converter = machine.converter(*node);
    return converter != nullptr && converter->precision == Precision::kInside && will_quantize(*node);
  });
  KILN_RETURN_IF_ERROR(Grouper(graph, machine, scheme.activations, selection).Run(chosen, final));
  const bool can_reinterpret = std::ranges::any_of(machine.devices(), [&](const Device& device) {
    return device.memory == kMainMemory && machine.converter(device.name, Reinterpret::kInfo.name) != nullptr;
  });
  for (Node* node : selection.nodes) {
    if (can_reinterpret && final[node->id()] && CanBeHead(*node, selection)) selection.heads.push_back(node);
  }
  return selection;
}

}  // namespace kiln
