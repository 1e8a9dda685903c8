// Convolutions, dense layers and reductions on the K210's CPU, in float.
#include "targets/k210/v4_layer.h"

namespace kiln::k210 {
namespace {

using v4::Opcode;

v4::Window ToWindow(const Window& window) {
  const auto& [y, x] = window;
  return {Narrow(y.pad_before), Narrow(y.pad_after), Narrow(x.pad_before), Narrow(x.pad_after), Narrow(y.size),
          Narrow(x.size),       Narrow(y.stride),    Narrow(x.stride),     Narrow(y.dilation),  Narrow(x.dilation)};
}

StatusOr<Layer> ConvertConv(NodeRef<Conv2D> conv) {
  Layer layer = MakeLayer(Opcode::kConv2D, conv,
                          v4::Conv2DArgs{{ToShape4(conv.input()->shape()), Narrow(conv->groups),
                                          Narrow(conv.result()->shape()[1]), ToWindow(conv->window)},
                                         ToBounds(conv->clamp)});
  AppendBytes(layer.arguments, conv.weights()->constant()->bytes());
  AppendBytes(layer.arguments, conv.bias()->constant()->bytes());
  return layer;
}

StatusOr<Layer> ConvertDense(NodeRef<Dense> dense) {
  const Shape& input = dense.input()->shape();
  Layer layer = MakeLayer(
      Opcode::kMatMul, dense,
      v4::MatMulArgs{Narrow(input[0]), Narrow(input[1]), Narrow(dense.result()->shape()[1]), ToBounds(dense->clamp)});
  layer.inputs.emplace_back(Transposed(*dense.weights()->constant(), {1, 0}));
  AppendBytes(layer.arguments, dense.bias()->constant()->bytes());
  return layer;
}

StatusOr<Layer> ConvertPool(NodeRef<Pool2D> pool) {
  const bool max = pool->kind == Pool2D::Kind::kMax;
  return MakeLayer(Opcode::kReduceWindow2D, pool,
                   v4::ReduceWindowArgs{max ? v4::ReduceOp::kMax : v4::ReduceOp::kMean, ToShape4(pool.input()->shape()),
                                        ToWindow(pool->window), max ? -FLT_MAX : 0, ToBounds({})});
}

StatusOr<Layer> ConvertReduce(NodeRef<Reduce> reduce) {
  v4::ReduceArgs args{v4::ReduceOp::kSum, ToShape4(reduce.input()->shape()), ToShape4(reduce.result()->shape()), 0};
  if (reduce->kind == Reduce::Kind::kMean) args.op = v4::ReduceOp::kMean;
  if (reduce->kind == Reduce::Kind::kMin) std::tie(args.op, args.initial) = std::pair(v4::ReduceOp::kMin, FLT_MAX);
  if (reduce->kind == Reduce::Kind::kMax) std::tie(args.op, args.initial) = std::pair(v4::ReduceOp::kMax, -FLT_MAX);
  return MakeLayer(Opcode::kReduce, reduce, args);
}

AxisSplit Lines(NodeRef<Softmax> softmax) { return SplitAtAxis(softmax.input()->shape(), softmax->axis); }

StatusOr<Layer> ConvertSoftmax(NodeRef<Softmax> softmax) {
  return MakeLayer(Opcode::kSoftmax, softmax,
                   v4::SoftmaxArgs{Narrow(Lines(softmax).size), Narrow(Lines(softmax).outer), 1});
}

KILN_REGISTER_CONVERTER(kCpu,
                        Converter<Conv2D>{.limits = {{kConstantWeights, HasConstantWeights}}, .convert = ConvertConv});
KILN_REGISTER_CONVERTER(kCpu,
                        Converter<Dense>{.limits = {{kConstantWeights, HasConstantWeights}}, .convert = ConvertDense});
KILN_REGISTER_CONVERTER(kCpu, Converter<Pool2D>{.convert = ConvertPool});
KILN_REGISTER_CONVERTER(kCpu,
                        Converter<Reduce>{
                            .limits = {{kRankLimit, HasKmodelTensors},
                                       {"it is not a product",
                                        [](NodeRef<Reduce> reduce) { return reduce->kind != Reduce::Kind::kProduct; }}},
                            .convert = ConvertReduce});
KILN_REGISTER_CONVERTER(kCpu, Converter<Softmax>{
                                  .limits = {{"it runs along the last axis",
                                              [](NodeRef<Softmax> softmax) { return Lines(softmax).inner == 1; }}},
                                  .convert = ConvertSoftmax,
                              });

}  // namespace
}  // namespace kiln::k210
