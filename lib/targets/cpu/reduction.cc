#include "targets/cpu/spatial.h"

namespace kiln::cpu {
namespace {

StatusOr<Value*> LowerPool(NodeRef<Pool2D> pool, Rewriter& rewriter) {
  return ToNchw(rewriter, rewriter.Rebuild(pool, PoolNhwc{*pool}, {ToNhwc(rewriter, pool.input())}));
}

StatusOr<Layer> ConvertPool(NodeRef<PoolNhwc> node) {
  const Shape& input = node.input()->shape();
  const kernels::PoolParams params{ToWindowParams(node->pool.window, input, node.result()->shape()), Narrow(input[3]),
                                   node->pool.kind == Pool2D::Kind::kMean};
  return Layer{.kernel = "pool", .arguments = ToBytes(params), .inputs = {node.input()}};
}

StatusOr<Layer> ConvertReduce(NodeRef<Reduce> reduce) {
  const Shape& input = reduce.input()->shape();
  const Shape& output = reduce.result()->shape();
  const int64_t combined = ElementCount(input) / ElementCount(output);
  const kernels::ReduceParams params{MakeLoops(input, {Strides(input)}, {}, {BroadcastStrides(output)}),
                                     Narrow(ElementCount(output)), reduce->kind == Reduce::Kind::kMax,
                                     reduce->kind == Reduce::Kind::kMean ? 1 / static_cast<float>(combined) : 1};
  return Layer{.kernel = "reduce", .arguments = ToBytes(params), .inputs = {reduce.input()}};
}

StatusOr<Layer> ConvertSoftmax(NodeRef<Softmax> softmax) {
  return Layer{.kernel = "softmax",
               .arguments = ToBytes(ToAxisParams(softmax.input()->shape(), softmax->axis)),
               .inputs = {softmax.input()},
               .sharing = Sharing::kInPlace};
}

KILN_REGISTER_CONVERTER(kCpu, Converter<Pool2D>{.lower = LowerPool});
KILN_REGISTER_CONVERTER(kCpu, Converter<PoolNhwc>{.convert = ConvertPool});
KILN_REGISTER_CONVERTER(kCpu, Converter<Reduce>{
                                  .limits = {{"the operand has elements",
                                              [](NodeRef<Reduce> reduce) {
                                                return reduce.input()->type().element_count() > 0;
                                              }}},
                                  .convert = ConvertReduce,
                              });
KILN_REGISTER_CONVERTER(kCpu, Converter<Softmax>{.convert = ConvertSoftmax});

}  // namespace
}  // namespace kiln::cpu
