// Converters for the ops that work over a window or along an axis.
#include <cmath>
#include <numbers>

#include "kernels/definitions/fft.h"
#include "kernels/definitions/float64_reduce.h"
#include "kernels/definitions/integer_reduce.h"
#include "kernels/definitions/layer_norm.h"
#include "kernels/definitions/pool.h"
#include "kernels/definitions/quantized_pool.h"
#include "kernels/definitions/reduce.h"
#include "kernels/definitions/resample.h"
#include "kernels/definitions/softmax.h"
#include "kernels/definitions/top_indices.h"
#include "targets/cpu/layers.h"

namespace kiln::cpu {
namespace {

StatusOr<Value*> LowerPool(NodeRef<Pool2D> pool, Rewriter& rewriter) { return InNhwc(pool, PoolNhwc{*pool}, rewriter); }

void FixPoolRanges(NodeRef<Pool2D> pool, RangeFixes& fixes) {
  if (pool->kind == Pool2D::Kind::kMax) ShareResultRange(pool, fixes);
}

StatusOr<Layer> ConvertPool(NodeRef<PoolNhwc> node) {
  const Shape& input = node.input()->shape();
  const TensorType& result = node.result()->type();
  const kernels::PoolParams params{ToWindowParams(node->pool.window, input, result.shape), Narrow(input[3]),
                                   node->pool.kind == Pool2D::Kind::kMean};
  if (!result.quantization) return LayerOf(kernels::Pool{params}, {node.input()});
  return LayerOf(kernels::QuantizedPool{params, ToByteEncoding(node.input()->type()), ToByteEncoding(result)},
                 {node.input()});
}

StatusOr<Layer> ConvertReduce(NodeRef<Reduce> reduce) {
  const TensorType& input = reduce.input()->type();
  KILN_ASSIGN_OR_RETURN(const kernels::ReduceParams params, ToReduceParams(reduce));
  if (input.dtype == DType::kFloat32) return LayerOf(kernels::Reduce{params}, {reduce.input()});
  if (input.dtype == DType::kFloat64) return LayerOf(kernels::Float64Reduce{params}, {reduce.input()});
  return LayerOf(kernels::IntegerReduce{params, ElementOf(input)}, {reduce.input()});
}

StatusOr<Layer> ConvertSoftmax(NodeRef<Softmax> softmax) {
  return LayerOf(kernels::Softmax{ToAxes(softmax.input()->shape(), softmax->axis)}, {softmax.input()});
}

StatusOr<Layer> ConvertLayerNorm(NodeRef<LayerNorm> norm) {
  return LayerOf(kernels::LayerNorm{ToAxes(norm.input()->shape(), norm->axis), norm->epsilon}, {norm.input()});
}

StatusOr<Layer> ConvertTopIndices(NodeRef<TopIndices> top) {
  const TensorType& input = top.input()->type();
  return LayerOf(
      kernels::TopIndices{ToAxes(input.shape, top->axis), Narrow(top->count), top->largest, ElementOf(input)},
      {top.input()});
}

StatusOr<Layer> ConvertResample(NodeRef<Resample> resample) {
  return LayerOf(kernels::Resample{ToAxes(resample.input()->shape(), resample->axis),
                                   Narrow(resample.result()->shape()[resample->axis]), Narrow(resample->taps)},
                 {resample.input(), Vector(resample->weights), CastTo(Vector(resample->indices), DType::kInt32)});
}

StatusOr<Layer> ConvertFft(NodeRef<Fft> fft) {
  const Shape& shape = fft.input()->shape();
  std::vector<float> roots;
  for (int64_t k = 0; k < shape[1]; ++k) {
    const double angle = -2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(shape[1]);
    roots.insert(roots.end(), {static_cast<float>(std::cos(angle)), static_cast<float>(std::sin(angle))});
  }
  return LayerOf(kernels::Fft{Narrow(shape[0]), Narrow(shape[1]), Narrow(fft->bins), shape[2] == 2},
                 {fft.input(), Vector(roots)});
}

KILN_REGISTER_CONVERTER(kCpu, Converter<Pool2D>{.precision = Precision::kEither,
                                                .has_integer_form = AllMayBeBytes,
                                                .fix_ranges = FixPoolRanges,
                                                .lower = LowerPool});
KILN_REGISTER_CONVERTER(kCpu, EitherPrecision<PoolNhwc>(AllAreBytes, ConvertPool));
KILN_REGISTER_CONVERTER(kCpu, Converter<Reduce>{.convert = ConvertReduce});
KILN_REGISTER_CONVERTER(kCpu, Converter<Softmax>{.convert = ConvertSoftmax});
KILN_REGISTER_CONVERTER(kCpu, Converter<LayerNorm>{.convert = ConvertLayerNorm});
KILN_REGISTER_CONVERTER(kCpu, Converter<TopIndices>{.convert = ConvertTopIndices});
KILN_REGISTER_CONVERTER(kCpu, Converter<Resample>{.convert = ConvertResample});
KILN_REGISTER_CONVERTER(kCpu, Converter<Fft>{.convert = ConvertFft});

}  // namespace
}  // namespace kiln::cpu
