#include "targets/k210/lowering/passes.h"

#include <algorithm>

#include "kiln/passes/passes.h"

namespace kiln::k210 {
namespace lowering {
namespace {

// Applies the patterns until none does, to the nodes that are or will be quantised. Layers that stay in float keep the
// form that suits the CPU.
Pass RewriteQuantized(std::string name, const TargetSettings& settings, std::vector<Pattern> patterns) {
  return {
      std::move(name),
      [will_quantize = settings.will_quantize, patterns = std::move(patterns)](Graph& graph) -> Status {
        std::vector<size_t> pending;
        for (const Node* node : graph.order()) pending.push_back(node->id());
        std::ranges::reverse(pending);
        while (!pending.empty()) {
          Node* node = graph.node(pending.back());
          pending.pop_back();
          if (node == nullptr || !NeedsDevice(*node) || !(will_quantize(*node) || node->result()->type().quantization))
            continue;
          const std::string subject = Describe(*node);
          const size_t first_new = graph.id_limit();
          Rewriter rewriter(graph, *node);
          for (const Pattern& pattern : patterns) {
            const Match match = pattern(*node, rewriter);
            KILN_RETURN_IF_ERROR(WithContext(match.status, subject));
            if (match.declined.empty()) break;
          }
          for (size_t id = graph.id_limit(); id-- > first_new;) pending.push_back(id);
        }
        return OkStatus();
      }};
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

}  // namespace lowering

void AddKpuPasses(Stage stage, const TargetSettings& settings, PassManager& passes) {
  using namespace lowering;
  if (stage == Stage::kOptimized) {
    passes.Add(RewriteQuantized("k210-find-maps", settings, MapPatterns())).Add(Optimize());
    passes.Add(RewriteQuantized("k210-reorder", settings, ReorderingPatterns())).Add(Optimize());
    passes.Add(RewriteQuantized("k210-make-convolutions", settings, ConvolutionPatterns())).Add(Optimize());
    passes.Add(CheckCapacity(settings));
  } else if (stage == Stage::kAdapted) {
    passes.Add(LowerToKpu(settings));
  }
}

}  // namespace kiln::k210
