#include "targets/cpu/layers.h"

namespace kiln::cpu {
namespace {

StatusOr<Value*> LowerPool(NodeRef<Pool2D> pool, Rewriter& rewriter) { return InNhwc(pool, PoolNhwc{*pool}, rewriter); }

void FixPoolRanges(NodeRef<Pool2D> pool, RangeFixes& fixes) {
  if (pool->kind == Pool2D::Kind::kMax) ShareResultRange(pool, fixes);
}

StatusOr<Layer> ConvertPool(NodeRef<PoolNhwc> node) {
  const Shape& input = node.input()->shape();
  return RealValuedLayer<1>(node, "pool",
                            kernels::PoolParams{ToWindowParams(node->pool.window, input, node.result()->shape()),
                                                Narrow(input[3]), node->pool.kind == Pool2D::Kind::kMean});
}

StatusOr<Layer> ConvertReduce(NodeRef<Reduce> reduce) {
  const TensorType& input = reduce.input()->type();
  const Shape& output = reduce.result()->shape();
  const kernels::ReduceParams params{
      {MakeLoops(input.shape, {Strides(input.shape)}, {}, {BroadcastStrides(output)}),
       CodeOf<kernels::ReduceOp>(kernels::kReduceNames, Name(reduce->kind)), ElementOf(input)},
      Narrow(input.element_count()),
      Narrow(ElementCount(output))};
  return Layer{.kernel = "reduce", .arguments = ToBytes(params), .inputs = {reduce.input()}};
}

StatusOr<Layer> ConvertSoftmax(NodeRef<Softmax> softmax) {
  return InPlaceLayer(softmax, "softmax", ToAxisParams(softmax.input()->shape(), softmax->axis));
}

StatusOr<Layer> ConvertLayerNorm(NodeRef<LayerNorm> norm) {
  return InPlaceLayer(norm, "layer_norm",
                      kernels::LayerNormParams{ToAxisParams(norm.input()->shape(), norm->axis), norm->epsilon});
}

StatusOr<Layer> ConvertTopIndices(NodeRef<TopIndices> top) {
  const TensorType& input = top.input()->type();
  const kernels::TopIndicesParams params{ToAxisParams(input.shape, top->axis), Narrow(top->count), top->largest,
                                         ElementOf(input)};
  return Layer{.kernel = "top_indices", .arguments = ToBytes(params), .inputs = {top.input()}};
}

StatusOr<Layer> ConvertResample(NodeRef<Resample> resample) {
  const kernels::ResampleParams params{ToAxisParams(resample.input()->shape(), resample->axis),
                                       Narrow(resample.result()->shape()[resample->axis]), Narrow(resample->taps)};
  Layer layer{
      .kernel = "resample", .arguments = ToBytes(params), .inputs = {resample.input(), Vector(resample->weights)}};
  for (const int64_t index : resample->indices) Append(layer.arguments, Narrow(index));
  return layer;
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

}  // namespace
}  // namespace kiln::cpu
