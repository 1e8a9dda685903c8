#include "targets/k210/lowering/passes.h"

#include <algorithm>

#include "kiln/passes/passes.h"

namespace kiln::k210::lowering {
namespace {

// Applies the patterns until none does, to the nodes that are or will be quantised. Layers that stay in float keep the
// form that suits the CPU.
Pass RewriteQuantized(std::string name, const TargetSettings& settings, std::vector<Pattern> patterns) {
  return RewritePass(std::move(name), std::move(patterns), [will_quantize = settings.will_quantize](const Node& node) {
    return NeedsDevice(node) && (will_quantize(node) || node.result()->type().quantization);
  });
}

}  // namespace

Tensor SelectColumns(const Tensor& weights, std::span<const int64_t> columns, Shape shape) {
  Tensor selected(weights.type().WithShape(std::move(shape)));
  const int64_t size = SizeOf(weights.dtype());
  const int64_t row_bytes = weights.type().byte_size() / weights.shape()[0];
  auto out = selected.mutable_bytes().begin();
  for (int64_t o = 0; o < weights.shape()[0]; ++o) {
    for (const int64_t column : columns) out = std::copy_n(&weights.bytes()[o * row_bytes + column * size], size, out);
  }
  return selected;
}

void AddKpuPasses(const TargetSettings& settings, PassManager& passes) {
  passes.Add(RecognizeRoundedActivations());
  passes.Add(RewriteQuantized("k210-find-maps", settings, MapPatterns())).Add(Optimize());
  passes.Add(RewriteQuantized("k210-reorder", settings, ReorderingPatterns())).Add(Optimize());
  passes.Add(RewriteQuantized("k210-make-convolutions", settings, ConvolutionPatterns())).Add(Optimize());
  passes.Add(CheckCapacity(settings));
}

}  // namespace kiln::k210::lowering
