// Dynamic quantisation: dense layers that quantise their input at run time. They serve dynamically quantised models,
// and transformers that Kiln calibrates.
#include "kernels/definitions/dynamic_dense.h"

#include <algorithm>

#include "kernels/definitions/dynamic_quantize.h"
#include "targets/cpu/byte_panels.h"
#include "targets/cpu/conv_constants.h"
#include "targets/cpu/fusion.h"

namespace kiln::cpu {
namespace {

using kernels::kPanelWidth;

bool HasDynamicForm(const Node& layer) {
  const TensorType& weights = layer.input(1)->type();
  return HasConstantWeights(layer) && layer.input()->type().dtype == DType::kFloat32 &&
         layer.result()->type().dtype == DType::kFloat32 && weights.shape[1] <= kernels::kMaxQuantizedDepth &&
         weights.element_count() > 0;
}

// dense(dynamic_quantize(x), bytes) => dynamic_dense(x, bytes)
Match FuseRounding(NodeRef<Dense> dense, Rewriter& rewriter) {
  if (!HasDynamicForm(dense) || !AreByteFilters(dense.weights()->type())) return NoMatch("the weights are not bytes");
  const NodeRef<Reshape> reshape = Producer<Reshape>(dense.input());
  const NodeRef<DynamicQuantize> rounding = Producer<DynamicQuantize>(reshape ? reshape.input() : dense.input());
  if (!rounding || (rounding->per_row && rounding.input()->shape().back() != dense.input()->shape()[1]))
    return NoMatch("its rows are not rounded as it runs");
  const StatusOr<Value*> rows = rewriter.Add(Reshape{dense.input()->shape()}, {rounding.input()});
  return rewriter.Replace(
      dense, rewriter.Rebuild(dense, DynamicDense{*dense, {}, true, *rounding}, {rows, dense.weights(), dense.bias()}));
}

// conv(dynamic_quantize(x), bytes) => the same dense layer over the pixels, if the window is one pixel. Larger ones
// are faster in float, with Winograd's algorithm, than in integers without VNNI.
Match FuseRoundingOfPixels(NodeRef<Conv2D> conv, Rewriter& rewriter) {
  const TensorType& weights = conv.weights()->type();
  if (!HasDynamicForm(conv) || !AreByteFilters(weights)) return NoMatch("the weights are not bytes");
  const NodeRef<DynamicQuantize> rounding = Producer<DynamicQuantize>(conv.input());
  if (!rounding || rounding->per_row) return NoMatch("its map is not rounded as it runs");
  if (conv->groups != 1 || conv->window != Window{}) return NoMatch("it is not a product for each pixel");

  const Shape result = Permute(conv.result()->shape(), NchwToNhwc());
  const Shape rows = {result[0] * result[1] * result[2], weights.shape[1]};
  const StatusOr<Value*> pixels =
      rewriter.Add(Reshape{rows}, {rewriter.Add(Transpose{NchwToNhwc()}, {rounding.input()})});
  Value* matrix = rewriter.Constant(conv.weights()->constant()->ViewAs(weights.WithShape({result[3], rows[1]})));
  const StatusOr<Value*> sums =
      rewriter.Rebuild(conv, DynamicDense{{conv->clamp}, {}, true, *rounding}, {pixels, matrix, conv.bias()});
  return rewriter.Replace(conv, rewriter.Add(Transpose{NhwcToNchw()}, {rewriter.Add(Reshape{result}, {sums})}));
}

// A hybrid layer (int8 weights, float input) gets dynamic quantisation. A small one is quick in float, and exact there.
Match RoundHybridLayer(NodeRef<Dense> dense, Rewriter& rewriter) {
  constexpr int64_t kLeastWeights = 1 << 16;
  const TensorType& weights = dense.weights()->type();
  if (!dense->may_round || !HasDynamicForm(dense) || !AreByteFilters(weights)) return NoMatch("not a hybrid layer");
  if (weights.element_count() < kLeastWeights) return NoMatch("it is small");
  return rewriter.Replace(dense,
                          rewriter.Rebuild(dense, DynamicDense{*dense, {}, true, {true}}, dense.node().inputs()));
}

// Offers the quantiser a dynamically quantised layer. It stays float unless the quantiser takes it.
Match OfferRounding(NodeRef<Dense> dense, Rewriter& rewriter) {
  if (!HasDynamicForm(dense) || dense.weights()->type().quantization) return NoMatch("not a float layer");
  return rewriter.Replace(dense,
                          rewriter.Rebuild(dense, DynamicDense{*dense, {}, false, {true}}, dense.node().inputs()));
}

Tensor PackWeights(const kernels::DynamicDense& kernel, const Tensor& weights) {
  const int64_t columns = RoundUp(kernel.outputs, kPanelWidth), depth = RoundUp(kernel.depth, 4);
  Tensor packed({DType::kUInt8, {kernel.WeightBytes()}});
  const std::span<int32_t> words = packed.mutable_values<int32_t>();
  const auto panels = packed.mutable_values<int8_t>().last(columns * depth);
  int32_t* column = words.data() + kPanelWidth;
  for (const ByteFilter& filter : PackByteFilters(weights, std::identity(), panels)) {
    column[kernels::kDynamicScale * columns] = std::bit_cast<int32_t>(filter.scale);
    column[kernels::kDynamicSum * columns] = filter.sum;
    column[kernels::kDynamicZero * columns] = filter.zero_point;
    ++column;
  }
  words[0] = std::ranges::all_of(panels, [](int8_t weight) { return std::abs(weight) <= 64; }) ? 1 : 0;
  return packed;
}

StatusOr<Layer> ConvertDynamicDense(NodeRef<DynamicDense> dense) {
  const Shape& input = dense.input()->shape();
  if (!HasConstantWeights(dense) || dense->rounds != AreByteFilters(dense.weights()->type()))
    return Invalid("it must round its input if, and only if, its weights are constant bytes");
  if (!dense->rounds) return ConvLayer(dense, AsConv(input[0], input[1], dense->layer.clamp, dense->epilogue));

  const Tensor& weights = *dense.weights()->constant();
  kernels::DynamicDense kernel{Narrow(input[0]), Narrow(input[1]), Narrow(weights.shape()[0]), dense->rounding.per_row};
  const Value* residual = dense->epilogue.adds_residual ? dense.input(3) : nullptr;
  const Tensor bias = Dequantize(*dense.bias()->constant());
  kernels::ConvParams params = kernel.AsConv();
  KILN_ASSIGN_OR_RETURN(const Tensor table,
                        PackTable({weights, bias, dense->layer.clamp, dense->epilogue, dense.input()->type(),
                                   residual != nullptr ? residual->type() : TensorType{}, dense.result()->type()},
                                  params));
  kernel.epilogue = params.epilogue;

  const TensorType type{DType::kUInt8, {kernel.WeightBytes()}};
  KILN_RETURN_IF_ERROR(Validate(type));
  const Quantization encoding = weights.type().quantization.value_or(Quantization{});
  Bytes recipe;
  AppendBytes(recipe, AsBytes(encoding.scales));
  AppendBytes(recipe, AsBytes(encoding.zero_points));
  const Tensor packed =
      Tensor::DerivedFrom(weights, recipe, type, [kernel](const Tensor& from) { return PackWeights(kernel, from); });
  Layer layer = LayerOf(kernel, {dense.input(), table, packed});
  if (residual != nullptr) layer.inputs.emplace_back(residual);
  return layer;
}

StatusOr<Layer> ConvertDynamicQuantize(NodeRef<DynamicQuantize> rounding) {
  const int32_t length = rounding->per_row ? Narrow(rounding.input()->shape().back()) : CountOf(rounding);
  return LayerOf(kernels::DynamicQuantize{CountOf(rounding) / length, length}, {rounding.input()});
}

Op Rounding(NodeRef<DynamicDense> dense) { return DynamicDense{dense->layer, dense->epilogue, true, dense->rounding}; }

KILN_REGISTER_CONVERTER(kCpu, Converter<DynamicDense>{.precision = Precision::kInside,
                                                      .with_roundings = Rounding,
                                                      .convert = ConvertDynamicDense});
KILN_REGISTER_CONVERTER(kCpu, Converter<DynamicQuantize>{.convert = ConvertDynamicQuantize});

}  // namespace

void DynamicDense::Evaluate(Tensors inputs, Tensor& result) const {
  std::vector<Tensor> operands(inputs.begin(), inputs.end());
  if (rounds) {
    operands[0] = Tensor(inputs[0].type());
    rounding.Evaluate(inputs.first(1), operands[0]);
  }
  DenseLayer{layer, epilogue}.Evaluate(operands, result);
}

Pass FuseDynamicRounding() { return RewritePass("cpu-fuse-dynamic-rounding", {FuseRounding, FuseRoundingOfPixels}); }

Pass RoundHybridLayers(NodePredicate only) {
  return RewritePass("cpu-round-hybrid-layers", {RoundHybridLayer}, std::move(only));
}

// A transformer's outlier tokens would ruin a per-tensor encoding, and its layers lie between float steps anyway.
Pass RoundTransformersByRow(NodePredicate will_quantize) {
  const Pass offer = RewritePass("cpu-round-transformers-by-row", {OfferRounding}, std::move(will_quantize));
  return {offer.name, [offer](Graph& graph) {
            const auto has = [&]<class T>(T) { return std::ranges::any_of(graph.order(), &Node::is<T>); };
            return has(LayerNorm{}) && has(Softmax{}) && has(MatMul{}) ? offer.run(graph) : OkStatus();
          }};
}

}  // namespace kiln::cpu
