// Idiom recognition: patterns that find one op in the several that an exporter decomposed it into.
#include <algorithm>
#include <cmath>

#include "kiln/ir/ops.h"
#include "kiln/passes/passes.h"
#include "passes/patterns.h"

namespace kiln {
namespace {

using enum Binary::Kind;

bool IsPlainFloat(const Value* value) { return value->type().dtype == DType::kFloat32; }

std::optional<float> ScalarOf(const Value* value) {
  const Tensor* constant = value->constant();
  if (constant == nullptr || constant->size() != 1 || !IsPlainFloat(value)) return std::nullopt;
  return constant->values<float>()[0];
}

// ---- Activations

// The inputs at which a candidate function is sampled: close together where activations bend, and out to 2^40 to expose
// a clamp.
const Tensor& Probes() {
  static const Tensor kProbes = [] {
    std::vector<float> points;
    for (int i = -200; i <= 200; ++i) points.push_back(static_cast<float>(i) * 0.0473F);
    for (int power = 4; power <= 40; ++power)
      points.insert(points.end(), {std::ldexp(1.0F, power), -std::ldexp(1.0F, power)});
    return Tensor::Of({std::ssize(points)}, points);
  }();
  return kProbes;
}

enum class Roundings : bool { kKept, kDropped };

// `value` at the probes, if it is a function of `x` and scalars alone. The budget bounds the recursion.
std::optional<Tensor> Sample(const Value* value, const Value* x, Roundings roundings, int& budget,
                             bool is_root = false) {
  if (value == x) return Probes();
  if (const std::optional<float> scalar = ScalarOf(value)) return Tensor::Of<float>({1}, {*scalar});
  const Node& node = value->producer();
  const bool is_real = IsPlainFloat(value) || (roundings == Roundings::kDropped && value->type().quantization);
  if (--budget < 0 || !(is_root || is_real) || !(node.is<Binary>() || node.is<Unary>() || node.is<Clamp>()))
    return std::nullopt;
  std::vector<Tensor> operands;
  for (const Value* input : node.inputs()) {
    std::optional<Tensor> operand = Sample(input, x, roundings, budget);
    if (!operand) return std::nullopt;
    operands.push_back(*std::move(operand));
  }
  const StatusOr<std::vector<Tensor>> results = node.op().Evaluate(operands, {&Probes().type(), 1});
  return results.ok() ? std::optional(results->front()) : std::nullopt;
}

// Exporters round their constants, to within about 1e-7, or 5e-4 in a float16 model, and the tolerance allows for that.
// The two forms of GELU also differ by only 5e-4, so the nearest match is taken.
std::optional<Unary> ActivationMatching(const Tensor& sampled, bool has_half_constants) {
  static const auto kKnown = [] {
    std::vector<std::pair<Unary, Tensor>> known;
    for (const Unary unary :
         {Unary{Unary::Kind::kSilu}, {Unary::Kind::kHardSwish}, {Unary::Kind::kGelu}, {Unary::Kind::kGeluTanh}})
      unary.Evaluate({&Probes(), 1}, known.emplace_back(unary, Tensor(Probes().type())).second);
    return known;
  }();
  std::optional<Unary> nearest;
  float tolerance = has_half_constants ? 2.5e-4F : 2e-6F;
  for (const auto& [unary, expected] : kKnown) {
    float worst = 0;
    const auto close = [&](float a, float b) {
      const float error = std::abs(a - b) / std::max(std::abs(b), 1.0F);
      worst = std::max(worst, error);
      return error <= tolerance;
    };
    if (std::ranges::equal(sampled.values<float>(), expected.values<float>(), close))
      nearest = unary, tolerance = worst;
  }
  return nearest;
}

// Whether `value` is computed from `x` with one of GELU's or hard-swish's constants, rounded to float16.
bool HasHalfConstant(const Value* value, const Value* x) {
  // sqrt(2), its inverse, sqrt(2 / pi) and 1 / 6.
  constexpr float kRounded[] = {1448 * 0x1p-10F, 1448 * 0x1p-11F, 1634 * 0x1p-11F, 1365 * 0x1p-13F};
  if (const std::optional<float> scalar = ScalarOf(value)) return std::ranges::count(kRounded, *scalar) > 0;
  return value != x &&
         std::ranges::any_of(value->producer().inputs(), [&](const Value* input) { return HasHalfConstant(input, x); });
}

// SiLU, hard-swish and GELU have too many decompositions to list, so they are recognised numerically. Each is x times a
// function of x, where x is at most two products above the root.
template <Roundings kRoundings>
Match RecognizeActivation(NodeRef<Binary> root, Rewriter& rewriter) {
  if (root->kind != kMul && root->kind != kDiv) return NoMatch("not a product");
  std::vector<Value*> candidates(root.node().inputs().begin(), root.node().inputs().end());
  for (const Value* factor : root.node().inputs()) {
    if (const NodeRef<Binary> inner = Producer<Binary>(factor))
      candidates.insert(candidates.end(), {inner.input(0), inner.input(1)});
  }
  for (Value* x : candidates) {
    if (x->uses().size() < 2 || x->constant() != nullptr || x->type().Real() != root.result()->type().Real()) continue;
    if (x->type().Real().dtype != DType::kFloat32) continue;
    int budget = 12;
    const std::optional<Tensor> sampled = Sample(root.result(), x, kRoundings, budget, true);
    if (const std::optional<Unary> unary =
            sampled ? ActivationMatching(*sampled, HasHalfConstant(root.result(), x)) : std::nullopt) {
      return rewriter.Replace(root, rewriter.Add(*unary, {x}));
    }
  }
  return NoMatch("no known function of one value");
}

// ---- Layer norm

struct OperandPair {
  Value* a;
  Value* b;
};

// The operands of the unclamped `kind` that makes `value`: both ways round if it commutes, and none if another op makes
// it.
std::vector<OperandPair> OperandsOf(const Value* value, Binary::Kind kind) {
  const NodeRef<Binary> binary = Producer<Binary>(value);
  if (!binary || binary->kind != kind || !binary->clamp.is_everything() || !IsPlainFloat(value)) return {};
  if (kind != kAdd && kind != kMul) return {{binary.input(0), binary.input(1)}};
  return {{binary.input(0), binary.input(1)}, {binary.input(1), binary.input(0)}};
}

NodeRef<Reduce> MeanAlongOneAxis(const Value* value) {
  const NodeRef<Reduce> reduce = Producer<Reduce>(value);
  return reduce && reduce->kind == Reduce::Kind::kMean && reduce->axes.size() == 1 && IsPlainFloat(value)
             ? reduce
             : NodeRef<Reduce>();
}

struct Statistics {
  Value* x;
  Value* mean;
  Value* centred;  // x - mean
  LayerNorm norm;
};

// Keras subtracts the square of the centred values' own mean from the variance, and clamps the difference at 0. That
// mean is only rounding error, so this gives the term before the correction. `correction` is set to that mean.
const Value* Uncorrected(const Value* variance, NodeRef<Reduce>& correction) {
  const NodeRef<Binary> difference = Producer<Binary>(variance);
  if (!difference || difference->kind != kSub || difference->clamp.Then(Range::Relu()) != Range::Relu() ||
      !IsPlainFloat(variance))
    return variance;
  for (const auto [residue, again] : OperandsOf(difference.input(1), kMul)) {
    correction = MeanAlongOneAxis(residue);
    if (correction && residue == again) return difference.input(0);
  }
  return variance;
}

// sqrt(mean((x - mean(x))^2) + epsilon)
std::optional<Statistics> AsDeviation(const Value* value) {
  const NodeRef<Unary> root = Producer<Unary>(value);
  if (!root || root->kind != Unary::Kind::kSqrt || !IsPlainFloat(value)) return std::nullopt;
  for (const auto [variance, added] : OperandsOf(root.input(), kAdd)) {
    const std::optional<float> epsilon = ScalarOf(added);
    NodeRef<Reduce> correction;
    const NodeRef<Reduce> outer = MeanAlongOneAxis(Uncorrected(variance, correction));
    if (!epsilon || !outer) continue;
    for (const auto [centred, again] : OperandsOf(outer.input(), kMul)) {
      if (correction && (correction.input() != centred || correction->axes != outer->axes)) continue;
      for (const auto [x, mean] : OperandsOf(centred, kSub)) {
        const NodeRef<Reduce> inner = MeanAlongOneAxis(mean);
        if (centred == again && inner && inner.input() == x && inner->axes == outer->axes) {
          return Statistics{x, mean, centred, {inner->axes[0], *epsilon}};
        }
      }
    }
  }
  return std::nullopt;
}

// 1 / deviation, or gamma times that. Without a gamma, the second of the pair is null.
std::optional<std::pair<Statistics, Value*>> AsScale(Value* value) {
  std::vector<OperandPair> factors = OperandsOf(value, kMul);
  factors.push_back({value, nullptr});
  for (const auto [reciprocal, gamma] : factors) {
    for (const auto [one, deviation] : OperandsOf(reciprocal, kDiv)) {
      const std::optional<Statistics> found = AsDeviation(deviation);
      if (found && ScalarOf(one) == 1) return std::pair{*found, gamma};
    }
  }
  return std::nullopt;
}

StatusOr<Value*> Normalized(Rewriter& rewriter, const Statistics& statistics, Value* gamma) {
  StatusOr<Value*> result = rewriter.Add(statistics.norm, {statistics.x});
  return gamma != nullptr ? rewriter.Add(Binary{kMul}, {result, gamma}) : result;
}

// (x - mean) / deviation, or (x - mean) * s with s = gamma / deviation.
Match RecognizeLayerNorm(NodeRef<Binary> root, Rewriter& rewriter) {
  for (const auto [centred, deviation] : OperandsOf(root.result(), kDiv)) {
    const std::optional<Statistics> found = AsDeviation(deviation);
    if (found && found->centred == centred) return rewriter.Replace(root, Normalized(rewriter, *found, nullptr));
  }
  for (const auto [centred, scale] : OperandsOf(root.result(), kMul)) {
    const auto found = AsScale(scale);
    if (found && found->first.centred == centred)
      return rewriter.Replace(root, Normalized(rewriter, found->first, found->second));
  }
  return NoMatch("not a centred value over its deviation");
}

// x * s + (beta - mean * s) with s = gamma / deviation: TensorFlow's form. A beta of 0 or a gamma of 1 may be folded
// away.
Match RecognizeExpandedLayerNorm(NodeRef<Binary> root, Rewriter& rewriter) {
  for (const auto [scaled, offset] : OperandsOf(root.result(), kAdd)) {
    std::vector<OperandPair> shifts = OperandsOf(offset, kSub);
    if (const NodeRef<Unary> negated = Producer<Unary>(offset);
        negated && negated->kind == Unary::Kind::kNeg && IsPlainFloat(offset)) {
      shifts.push_back({nullptr, negated.input()});
    }
    for (const auto [beta, scaled_mean] : shifts) {
      for (const auto [x, scale] : OperandsOf(scaled, kMul)) {
        const auto found = AsScale(scale);
        const auto is_scaled_mean = [&found, s = scale](OperandPair pair) {
          return found && pair.a == found->first.mean && pair.b == s;
        };
        if (!found || found->first.x != x || std::ranges::none_of(OperandsOf(scaled_mean, kMul), is_scaled_mean))
          continue;
        const StatusOr<Value*> result = Normalized(rewriter, found->first, found->second);
        return rewriter.Replace(root, beta != nullptr ? rewriter.Add(Binary{kAdd}, {result, beta}) : result);
      }
    }
  }
  return NoMatch("not an expanded layer norm");
}

// pow(x, 2) => x * x, which is the same float.
Match SquareAsProduct(NodeRef<Binary> power, Rewriter& rewriter) {
  if (power->kind != kPow || ScalarOf(power.input(1)) != 2) return NoMatch("not a square");
  return rewriter.Replace(power, rewriter.Rebuild(power, Binary{kMul, power->clamp}, {power.input(), power.input()}));
}

}  // namespace

Pass RecognizeRoundedActivations() {
  return RewritePass("recognize-rounded-activations", {RecognizeActivation<Roundings::kDropped>});
}

std::vector<Pattern> RecognitionPatterns() {
  return {SquareAsProduct, RecognizeActivation<Roundings::kKept>, RecognizeLayerNorm, RecognizeExpandedLayerNorm};
}

}  // namespace kiln
