// Patterns that move an op to where it fuses into a KPU layer, or to where the CPU has fewer bytes to copy.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "targets/k210/lowering/matchers.h"
#include "targets/k210/lowering/passes.h"

namespace kiln::k210::lowering {
namespace {

StatusOr<Value*> ApplyActivation(Node& activation, Value* operand, Rewriter& rewriter) {
  std::vector<Value*> operands(activation.inputs().begin(), activation.inputs().end());
  operands[0] = operand;
  return rewriter.Rebuild(activation, activation.op(), operands);
}

// f(concat(a, b)) => concat(f(a), f(b)), where the parts are convolutions whose tables can apply f.
Match ActivateBeforeConcat(Node& node, Rewriter& rewriter) {
  const NodeRef<Concat> concat = IsActivation(node) ? FusibleProducer<Concat>(node.input()) : NodeRef<Concat>();
  if (!concat) return NoMatch("not an activation of a concat");
  const auto is_convolution = [](const Value* part) { return static_cast<bool>(FusibleProducer<Conv2D>(part)); };
  if (node.result()->type().quantization || !std::ranges::all_of(concat.node().inputs(), is_convolution)) {
    return NoMatch("a part is not a convolution's own result, or the model rounds here");
  }
  std::vector<Value*> parts;
  for (Value* part : concat.node().inputs()) {
    KILN_ASSIGN_OR_RETURN(parts.emplace_back(), ApplyActivation(node, part, rewriter));
  }
  return rewriter.Replace(node, rewriter.Rebuild(concat, *concat, parts));
}

// f(max_pool(x)) => max_pool(f(x)) for a non-decreasing f, since a KPU layer pools after its activation.
Match ActivateBeforePool(Node& node, Rewriter& rewriter) {
  const NodeRef<Pool2D> pool =
      IsActivation(node) && !node.is<Unary>() ? FusibleProducer<Pool2D>(node.input()) : NodeRef<Pool2D>();
  if (!pool || pool->kind != Pool2D::Kind::kMax) return NoMatch("not a rising function of a maximum");
  if (!FusibleProducer<Conv2D>(pool.input()) || node.result()->type().quantization)
    return NoMatch("no layer could take it in");
  return rewriter.Replace(node, rewriter.Rebuild(pool, *pool, {ApplyActivation(node, pool.input(), rewriter)}));
}

// A 5x5 max pool => two 3x3 ones, and so on. The KPU works that way anyhow, and CSE can then share the steps of the
// three pools in spatial pyramid pooling (SPP).
Match SplitWideMaximum(NodeRef<Pool2D> pool, Rewriter& rewriter) {
  const auto centred = [](int64_t radius) {
    return Pool2D{Pool2D::Kind::kMax, Window::Square({2 * radius + 1, 1, 1, radius, radius})};
  };
  const int64_t radius = pool->window.y.size / 2;
  if (pool->kind != Pool2D::Kind::kMax || radius < 2 || radius > 8 || pool->window != centred(radius).window)
    return NoMatch("not a wide, centred maximum");
  if (!FollowsConvolution(pool.input())) return NoMatch("the map is not on the KPU");
  const StatusOr<Value*> inner =
      rewriter.StoreAs(rewriter.Add(centred(radius - 1), {pool.input()}), pool.input()->type());
  return rewriter.Replace(pool, rewriter.Add(centred(1), {inner}));
}

// Whether the node makes a map larger along its rows or columns.
bool Upsamples(Node& node) {
  const NodeRef<Take> take(node);
  const NodeRef<Resample> resample(node);
  if ((!take && !resample) || !IsMap(node.result()) || (take ? take->axis : resample->axis) < 2) return false;
  for (size_t i = 0; resample && i < resample->weights.size(); i += resample->taps) {
    const auto weights = resample->weights.begin() + i;
    if (std::abs(std::accumulate(weights, weights + resample->taps, -1.0F)) > 1e-5F)
      return false;  // It would scale a bias.
  }
  return node.result()->type().element_count() > node.input()->type().element_count();
}

// conv1x1(upsample(x)) => upsample(conv1x1(x)), since upsampling takes the CPU and its time grows with the channels.
Match ConvolveBeforeUpsampling(NodeRef<Conv2D> conv, Rewriter& rewriter) {
  Node& upsample = conv.input()->producer();
  if (conv->window != Window{} || !Upsamples(upsample)) return NoMatch("not a 1x1 convolution of an upsampled map");
  if (conv.input()->uses().size() != 1 || conv.input()->type().quantization || conv.result()->type().quantization)
    return NoMatch("the large map is needed, or the model rounds it");
  if (conv.result()->shape()[1] > conv.input()->shape()[1]) return NoMatch("it adds channels");
  if (upsample.is<Resample>() && !conv->clamp.is_everything()) return NoMatch("it is not linear");
  const StatusOr<Value*> small = rewriter.Rebuild(conv, *conv, {upsample.input(), conv.weights(), conv.bias()});
  return rewriter.Replace(conv, rewriter.Rebuild(upsample, upsample.op(), {small}));
}

}  // namespace

std::vector<Pattern> ReorderingPatterns() {
  return {ActivateBeforeConcat, ActivateBeforePool, SplitWideMaximum, ConvolveBeforeUpsampling};
}

}  // namespace kiln::k210::lowering
