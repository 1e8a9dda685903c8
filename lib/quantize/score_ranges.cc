#include "quantize/score_ranges.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "kiln/base/similarity.h"
#include "kiln/ir/ops.h"
#include "quantize/channel_classes.h"
#include "quantize/observe.h"

namespace kiln {
namespace {

// Beyond these, a sigmoid is within 1/400 of its limits, and a softmax can put any class 3000 times above another.
constexpr Range kSigmoidLogits = {-6, 6};
constexpr Range kSoftmaxLogits = {-4, 4};
constexpr Range kProbabilityRange = {0, 1};

// The values of a node's other operand, if that is a finite constant.
std::optional<Range> ConstantBeside(const Node& node, size_t operand) {
  const Tensor* constant = node.input(1 - operand)->constant();
  if (constant == nullptr || constant->size() == 0 || !IsFloat(constant->type().Real().dtype)) return std::nullopt;
  Range range = kEmptyRange;
  return Widen(range, AsFloats(*constant).values<float>()) ? std::optional(range) : std::nullopt;
}

// The operands of x + k, x - k, x * k or x / k that give the ends of `result`.
std::optional<Range> Preimage(NodeRef<Binary> binary, size_t operand, Range result) {
  using enum Binary::Kind;
  const std::optional<Range> constants = ConstantBeside(binary, operand);
  if (!constants) return std::nullopt;
  Range needed = kZeroRange;
  for (const float k : {constants->min, constants->max}) {
    for (const float y : {result.min, result.max}) {
      const float x = binary->kind == kAdd                   ? y - k
                      : binary->kind == kSub                 ? (operand == 0 ? y + k : k - y)
                      : binary->kind == kMul                 ? y / k
                      : binary->kind == kDiv && operand == 0 ? y * k
                                                             : NAN;
      if (!Widen(needed, {&x, 1})) return std::nullopt;
    }
  }
  return needed;
}

// The backward transfer function: the range that one operand must hold, given that of the node's result.
ScoreRange AskedOf(Node& node, size_t operand, const ScoreRange& result) {
  if (node.is<Output>()) return {.is_read_raw = true};
  if (node.is<Softmax>()) return {kSoftmaxLogits};
  if (const NodeRef<Unary> unary(node); unary && unary->kind == Unary::Kind::kSigmoid) return {kSigmoidLogits};
  if (node.is<Compare>()) {
    const std::optional<Range> constants = ConstantBeside(node, operand);
    if (!constants) return {};
    const Range threshold = *constants;
    // A threshold of zero is a logit's.
    const float margin = threshold == kZeroRange ? 1 : std::max(-threshold.min, threshold.max) / 4;
    return {{threshold.min - margin, threshold.max + margin}};
  }
  if (const NodeRef<Binary> binary(node); binary && result.range != kZeroRange) {
    const std::optional<Range> constants = ConstantBeside(node, operand);
    const bool scales_unevenly = binary->kind != Binary::Kind::kAdd && constants && constants->min != constants->max;
    return {.range = Preimage(binary, operand, result.range).value_or(kZeroRange),
            .needs_detail = result.needs_detail || scales_unevenly};
  }
  const NodeRef<Reduce> reduce(node);
  const bool picks = reduce && (reduce->kind == Reduce::Kind::kMax || reduce->kind == Reduce::Kind::kMean);
  return node.op().info().moves_data || node.is<Convert>() || node.is<Resample>() || picks ? result : ScoreRange{};
}

bool GivesProbabilities(Node& node) {
  const NodeRef<Unary> unary(node);
  return node.is<Softmax>() || (unary && unary->kind == Unary::Kind::kSigmoid) || ClampOf(node) == kProbabilityRange;
}

}  // namespace

void ScoreRange::Merge(const ScoreRange& other) {
  range = Union(range, other.range);
  is_read_raw |= other.is_read_raw;
  needs_detail |= other.needs_detail;
}

bool LooksLikeIdleLogits(Range seen) { return seen.min < kSoftmaxLogits.min && seen.max < 1; }

Range ScoreRange::Covering(Range seen) const {
  if (is_read_raw && LooksLikeIdleLogits(seen)) seen.max = kSigmoidLogits.max;  // If it is no logit, this costs a bit.
  if (range == kZeroRange) return seen;
  if (!needs_detail) return Union(seen, range);
  // A small factor before a sigmoid asks for a huge range. Beyond that of plain logits, it may cost three bits.
  const float most = std::max({kSigmoidLogits.max, -8 * seen.min, 8 * seen.max});
  return Union(seen, {std::max(range.min, -most), std::min(range.max, most)});
}

std::unordered_map<const Value*, ScoreRange> FindScoreRanges(const Graph& graph) {
  std::unordered_map<const Value*, ScoreRange> ranges;
  // A sigmoid that feeds a layer with weights is a gate and not a score, and the samples do exercise it.
  std::vector<bool> feeds_layer(graph.id_limit());
  for (Node* node : graph.order() | std::views::reverse) {
    const bool is_inner = feeds_layer[node->id()];
    for (const Value* input : node->inputs()) {
      if (is_inner || node->op().info().has_weights) feeds_layer[input->producer().id()] = true;
      if (is_inner) ranges[input].needs_detail = true;
    }
    if (is_inner) continue;
    ScoreRange result;
    if (!node->results().empty()) {
      if (GivesProbabilities(*node)) ranges[node->result()].Merge({kProbabilityRange});
      result = ranges[node->result()];
    }
    for (size_t i = 0; i < node->inputs().size(); ++i) {
      if (node->input(i)->constant() != nullptr) continue;
      ScoreRange asked = AskedOf(*node, i, result);
      asked.needs_detail |= asked.range == kZeroRange;
      ranges[node->input(i)].Merge(asked);
    }
  }
  return ranges;
}

}  // namespace kiln
