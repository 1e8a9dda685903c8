#include "targets/k210/lowering/cpu_form.h"

#include <algorithm>
#include <cmath>

#include "runtime/k210/timing.h"

namespace kiln::k210::lowering {
namespace {

// The firmware's quantised convolution has per-tensor weights, so each different scale costs a node. Filters are
// therefore requantised to one scale, where that adds at most about half a step of error to the result. The estimate
// assumes inputs that lie 32 steps from their zero point.
Tensor WithFewScales(const Tensor& weights, double input_step, double result_step) {
  const int64_t filters = weights.shape()[0];
  const int64_t taps = weights.size() / filters;
  const auto harmless =
      static_cast<float>(result_step / (2 * 32 * input_step * std::sqrt(static_cast<double>(taps) / 12)));
  const Quantization own = weights.type().quantization.value_or(Quantization{});
  Quantization shared{own.scales, own.zero_points};
  shared.scales.resize(filters, own.scales[0]);
  shared.zero_points.assign(filters, own.zero_points[0] + (weights.dtype() == DType::kInt8 ? 128 : 0));
  float common = 0;
  for (const float scale : shared.scales) common = std::max(common, scale <= harmless ? scale : 0);
  for (float& scale : shared.scales) scale = std::max(scale, common);
  return Quantize(Dequantize(weights), {DType::kUInt8, weights.shape(), shared});
}

}  // namespace

CpuForm ConvolutionOnCpu(NodeRef<Conv2D> conv, const Epilogue& epilogue, const Stencil& stencil) {
  const Encoding accumulators = epilogue.AccumulatorEncoding(stencil);
  constexpr int64_t kNodeBytes = 128;
  const Tensor weights =
      WithFewScales(*conv.weights()->constant(), Encoding::Of(conv.input()).scale, accumulators.scale);
  std::vector<float> runs = weights.type().quantization.value_or(Quantization{}).scales;
  runs.erase(std::ranges::unique(runs).begin(), runs.end());
  return {CpuMicroseconds(CpuWork::kMultiplyAdd,
                          conv.result()->type().element_count() * weights.size() / weights.shape()[0]),
          weights.size() + 4 * weights.shape()[0] + kNodeBytes * std::ssize(runs),
          [=](Emitter& emitter, Value* input, std::string_view reason) -> StatusOr<Value*> {
            const std::array operands = {input, emitter.graph().AddConstant(weights), conv.bias()};
            KILN_ASSIGN_OR_RETURN(Value* value, emitter.OnCpu(Conv2D{conv->window, conv->groups}, operands, reason));
            KILN_RETURN_IF_ERROR(emitter.graph().SetEncoding(
                value, DType::kUInt8,
                Quantization::PerTensor(static_cast<float>(accumulators.scale), accumulators.zero_point)));
            return epilogue.OnCpu(emitter, value, reason);
          }};
}

CpuForm TakesOnCpu(std::vector<Node*> takes) {
  return {CpuMicroseconds(CpuWork::kRearrange, takes.back()->result()->type().element_count()), 0,
          [takes](Emitter& emitter, Value* value, std::string_view reason) -> StatusOr<Value*> {
            for (const Node* take : takes) {
              KILN_ASSIGN_OR_RETURN(value, emitter.OnCpu(take->op(), {&value, 1}, reason));
            }
            return value;
          }};
}

}  // namespace kiln::k210::lowering
