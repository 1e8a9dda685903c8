#include "targets/cpu/tail.h"

namespace kiln::cpu {
namespace {

enum class Place : uint8_t { kNone, kClamp, kActivation, kScale, kShift };

Place PlaceOf(const Node& node) {
  if (node.is<Clamp>()) return Place::kClamp;
  if (const Unary* unary = node.op().as<Unary>()) {
    using enum Unary::Kind;
    return std::ranges::count(std::array{kSigmoid, kSilu, kHardSwish, kGelu, kGeluTanh, kTanh}, unary->kind) > 0
               ? Place::kActivation
               : Place::kNone;
  }
  const Binary* binary = node.op().as<Binary>();
  const Tensor* constant = binary != nullptr ? node.input(1)->constant() : nullptr;
  if (constant == nullptr || !binary->clamp.is_everything() || constant->shape().size() < 2 ||
      constant->size() != constant->shape()[1] || node.input()->shape() != node.result()->shape()) {
    return Place::kNone;
  }
  return binary->kind == Binary::Kind::kPRelu ? Place::kActivation
         : binary->kind == Binary::Kind::kMul ? Place::kScale
         : binary->kind == Binary::Kind::kAdd ? Place::kShift
                                              : Place::kNone;
}

// A layer that is part integers and part floats runs in float.
Match RunInFloat(Node& node, Rewriter& rewriter) {
  const bool head = node.op().info().has_weights && !node.result()->type().quantization &&
                    node.input()->type().quantization.has_value();
  const bool tail = (node.is<Clamp>() || node.is<Unary>() || node.is<Binary>()) && !node.input()->type().quantization &&
                    node.result()->type().quantization.has_value();
  if (!head && !tail) return NoMatch("it has one precision");
  std::vector<Value*> operands(node.inputs().begin(), node.inputs().end());
  for (Value*& operand : operands) {
    KILN_ASSIGN_OR_RETURN(operand, rewriter.StoreAs(operand, operand->type().Real()));
  }
  return rewriter.Replace(node, rewriter.Add(Convert{}, {rewriter.Rebuild(node, node.op(), operands)}));
}

}  // namespace

bool ExtendsLayer(const Node& node) {
  for (const Node* tail = &node; PlaceOf(*tail) != Place::kNone;) {
    if (tail->input()->uses().size() != 1 || tail->input()->type().quantization) return false;
    const Node& before = tail->input()->producer();
    if (before.is<Conv2D>() || before.is<Dense>()) return HasConstantWeights(before);
    if (PlaceOf(before) >= PlaceOf(*tail)) return false;
    tail = &before;
  }
  return false;
}

std::vector<Pattern> TailPatterns() { return {RunInFloat}; }

}  // namespace kiln::cpu
