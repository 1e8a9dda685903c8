// Convolutions, matrix products and reductions on the K210's CPU. The firmware's quantised kernels have per-tensor
// weights and are no faster, so these run in float. The exception is a convolution that the KPU's lowering has sent
// back to make the file smaller.
#include <algorithm>
#include <cmath>

#include "runtime/k210/kmodel_v3.h"
#include "targets/k210/cpu.h"

namespace kiln::k210 {
namespace {

v4::Window ToWindow(const Window& window) {
  const auto& [y, x] = window;
  return {Narrow(y.pad_before), Narrow(y.pad_after), Narrow(x.pad_before), Narrow(x.pad_after), Narrow(y.size),
          Narrow(x.size),       Narrow(y.stride),    Narrow(x.stride),     Narrow(y.dilation),  Narrow(x.dilation)};
}

// ---- Products

StatusOr<Layer> ConvertQuantizedConv(NodeRef<Conv2D> conv) {
  const Encoding in = Encoding::Of(conv.input());
  const Encoding out = Encoding::Of(conv.result());
  const Tensor& weights = *conv.weights()->constant();
  const Quantization encoding = weights.type().quantization.value_or(Quantization{});
  const int64_t filters = weights.shape()[0];
  if (weights.dtype() != DType::kUInt8 || std::ssize(encoding.scales) != filters || !conv->clamp.is_everything())
    return InternalError("it is not a plain convolution of bytes");
  const Tensor bias = Dequantize(*conv.bias()->constant());
  const Shape& shape = conv.input()->shape();
  const int64_t taps = weights.size() / filters;
  const int64_t each_group = filters / conv->groups;

  // Each run becomes one node. It is consecutive filters with one scale: from one group or, if each group has one
  // filter, from several.
  QuantizedConvWork work;
  for (int64_t o = 0; o < filters; ++o) {
    const double unit = in.scale * encoding.scales[o];
    if (o == 0 || encoding.scales[o] != encoding.scales[o - 1] || (each_group > 1 && o % each_group == 0)) {
      const int shift = std::clamp(29 - std::ilogb(unit / out.scale), 0, 31);
      const double multiplier = std::min<double>(std::ldexp(unit / out.scale, shift), INT32_MAX);
      work.runs.push_back({o / each_group * weights.shape()[1],
                           {ToShape4({0, shape[2], shape[3]}), 0, 0, ToWindow(conv->window)},
                           {-in.zero_point, -encoding.zero_points[o], static_cast<int32_t>(std::lround(multiplier)),
                            shift, out.zero_point}});
    }
    QuantizedConvWork::Run& run = work.runs.back();
    ++run.form.output_channels;
    run.form.groups = each_group > 1 ? 1 : run.form.output_channels;
    run.form.input[1] = run.form.groups * Narrow(weights.shape()[1]);
    run.bias.push_back(static_cast<int32_t>(std::lround(std::clamp(bias.values<float>()[o] / unit, -1e9, 1e9))));
    AppendBytes(run.weights, weights.bytes().subspan(o * taps, taps));
  }
  return MakeLayer(conv, std::move(work));
}

StatusOr<Layer> ConvertConv(NodeRef<Conv2D> conv) {
  if (conv.input()->type().quantization) return ConvertQuantizedConv(conv);
  const v4::ConvForm form{ToShape4(conv.input()->shape()), Narrow(conv->groups), Narrow(conv.result()->shape()[1]),
                          ToWindow(conv->window)};
  return MakeLayer(conv,
                   ConvWork{{form, ToBounds(conv->clamp)}, *conv.weights()->constant(), *conv.bias()->constant()});
}

StatusOr<Layer> ConvertDense(NodeRef<Dense> dense) {
  const Shape& input = dense.input()->shape();
  Layer layer = MakeLayer(dense, MatMulWork{{Narrow(input[0]), Narrow(input[1]), Narrow(dense.result()->shape()[1]),
                                             ToBounds(dense->clamp)},
                                            *dense.bias()->constant()});
  layer.inputs.emplace_back(Transposed(*dense.weights()->constant(), {1, 0}));
  return layer;
}

StatusOr<Layer> ConvertMatMul(NodeRef<MatMul> product) {
  const Shape& shape = product.result()->shape();
  Layer layer = MakeLayer(
      product, MatMulWork{{Narrow(shape[1]), Narrow(product.input()->shape()[2]), Narrow(shape[2]), ToBounds({})},
                          Tensor(TensorType{.shape = {shape[2]}}),
                          Narrow(shape[0])});
  layer.inputs.emplace_back(product.input(1));
  return layer;
}

KILN_REGISTER_CONVERTER(kCpu, Converter<Conv2D>{.limits = {{kConstantWeights, HasConstantWeights}, {kMayBeV4, MayBeV4}},
                                                .convert = ConvertConv});
KILN_REGISTER_CONVERTER(kCpu,
                        Converter<Dense>{.limits = {{kConstantWeights, HasConstantWeights}}, .convert = ConvertDense});
KILN_REGISTER_CONVERTER(kCpu, Converter<MatMul>{.limits = {{kMayBeV4, MayBeV4}}, .convert = ConvertMatMul});

// ---- Pools and reductions

bool IsMaxPool(NodeRef<Pool2D> pool) { return pool->kind == Pool2D::Kind::kMax; }

StatusOr<Layer> ConvertPool(NodeRef<Pool2D> pool) {
  constexpr int64_t kScratchBytes = 32 << 10;
  const Shape& in = pool.input()->shape();
  const Shape& out = pool.result()->shape();
  const bool max = IsMaxPool(pool);
  Layer layer = MakeLayer(pool, PoolWork{{max ? v4::ReduceOp::kMax : v4::ReduceOp::kMean, ToShape4(in),
                                          ToWindow(pool->window), max ? -FLT_MAX : 0, ToBounds({})},
                                         ToShape4(out)});
  if (pool.input()->type().dtype == DType::kUInt8) {
    const int64_t plane = 4 * (in[2] * in[3] + out[2] * out[3]);
    layer.scratch_bytes = plane * std::clamp<int64_t>(kScratchBytes / plane, 1, in[0] * in[1]);
  }
  return layer;
}

MergedAxes AxesOf(NodeRef<Reduce> reduce) {
  return {reduce.input()->shape(), [&](size_t axis) { return std::ranges::count(reduce->axes, axis); }};
}

bool IsReductionInFormat(NodeRef<Reduce> reduce, const TargetSettings& settings) {
  return reduce->kind == Reduce::Kind::kMean || MayBeV4(reduce, settings);
}

StatusOr<Layer> ConvertReduce(NodeRef<Reduce> reduce) {
  const MergedAxes axes = AxesOf(reduce);
  v4::ReduceArgs args{v4::ReduceOp::kSum, axes.Sizes(reduce.input()->shape()), axes.Sizes(reduce.result()->shape()), 0};
  if (reduce->kind == Reduce::Kind::kMean) args.op = v4::ReduceOp::kMean;
  if (reduce->kind == Reduce::Kind::kMin) std::tie(args.op, args.initial) = std::pair(v4::ReduceOp::kMin, FLT_MAX);
  if (reduce->kind == Reduce::Kind::kMax) std::tie(args.op, args.initial) = std::pair(v4::ReduceOp::kMax, -FLT_MAX);
  return MakeLayer(reduce, args);
}

// The firmware sums in one float accumulator, whose error grows with the count. So a long sum goes axis by axis, and a
// long axis in blocks.
Match SplitLongSum(NodeRef<Reduce> reduce, Rewriter& rewriter) {
  constexpr int64_t kMostTerms = 4096, kLargestBlock = 1024, kSmallestBlock = 32;
  const Shape& shape = reduce.input()->shape();
  const bool is_mean = reduce->kind == Reduce::Kind::kMean;
  const int64_t terms = ElementCount(Permute(shape, reduce->axes));
  if ((!is_mean && reduce->kind != Reduce::Kind::kSum) || terms <= kMostTerms) return NoMatch("not a long sum");
  if (reduce.input()->type().dtype != DType::kFloat32) return NoMatch("not of floats");

  CpuBuilder cpu(reduce, rewriter);
  const auto along = [&](int64_t axis, const CpuBuilder::Result& x) {
    return cpu.Add(Reduce{reduce->kind, {axis}}, {x});
  };
  const int64_t axis = std::ranges::max(reduce->axes, {}, [&](int64_t one) { return shape[one]; });
  if (shape[axis] < terms) return cpu.Replace(cpu.Add(*reduce, {along(axis, reduce.input())}));

  int64_t block = kLargestBlock;
  while (block > kSmallestBlock && terms % block != 0) --block;
  const int64_t padded = RoundUp(terms, block);
  const AxisSplit split = SplitAtAxis(shape, axis);
  CpuBuilder::Result x = cpu.Add(Reshape{{split.outer, terms, split.inner}}, {reduce.input()});
  if (padded > terms) x = cpu.Add(Pad{{0, 0, 0}, {0, padded - terms, 0}}, {x});
  x = along(1, along(2, cpu.Add(Reshape{{split.outer, padded / block, block, split.inner}}, {x})));
  x = cpu.Add(Reshape{reduce.result()->shape()}, {x});
  const float correction = static_cast<float>(padded) / static_cast<float>(terms);
  return cpu.Replace(is_mean && padded > terms ? cpu.Apply(Binary::Kind::kMul, x, cpu.Scalar(correction)) : x);
}

StatusOr<Value*> LowerLayerNorm(NodeRef<LayerNorm> norm, Rewriter& rewriter) {
  using enum Binary::Kind;
  CpuBuilder cpu(norm, rewriter);
  const Reduce mean{Reduce::Kind::kMean, {norm->axis}};
  const auto centred = cpu.Apply(kSub, norm.input(), cpu.Add(mean, {norm.input()}));
  const auto variance = cpu.Apply(kAdd, cpu.Add(mean, {cpu.Apply(kMul, centred, centred)}), cpu.Scalar(norm->epsilon));
  return cpu.Apply(kDiv, centred, cpu.Add(Unary{Unary::Kind::kSqrt}, {variance}));
}

KILN_REGISTER_CONVERTER(kCpu, Converter<Pool2D>{.precision = Precision::kEither,
                                                .has_integer_form = IsMaxPool,
                                                .fix_ranges = ShareResultRange,
                                                .convert = ConvertPool});
KILN_REGISTER_CONVERTER(kCpu,
                        Converter<Reduce>{
                            .limits = {{kRealValued, IsRealValued},
                                       {kFourAxes, [](NodeRef<Reduce> reduce) { return AxesOf(reduce).fits(); }},
                                       {"it is not a product",
                                        [](NodeRef<Reduce> reduce) { return reduce->kind != Reduce::Kind::kProduct; }},
                                       {"it is a mean, or the file may be kmodel v4", IsReductionInFormat}},
                            .convert = ConvertReduce});
KILN_REGISTER_CONVERTER(kCpu, Converter<LayerNorm>{.limits = {{kMayBeV4, MayBeV4}}, .lower = LowerLayerNorm});

// ---- Softmax

AxisSplit Lines(NodeRef<Softmax> softmax) { return SplitAtAxis(softmax.input()->shape(), softmax->axis); }

StatusOr<Layer> ConvertSoftmax(NodeRef<Softmax> softmax) {
  const AxisSplit lines = Lines(softmax);
  return MakeLayer(softmax, v4::SoftmaxArgs{Narrow(lines.size), Narrow(lines.outer), 1});
}

bool IsSoftmaxInFormat(NodeRef<Softmax> softmax, const TargetSettings& settings) {
  return Lines(softmax).outer * Lines(softmax).inner <= v3::kLongestCpuRun || MayBeV4(softmax, settings);
}

KILN_REGISTER_CONVERTER(kCpu, Converter<Softmax>{.limits = {{"it has at most 128 rows, or the file may be kmodel v4",
                                                             IsSoftmaxInFormat}},
                                                 .convert = ConvertSoftmax});

// The softmax kernel works on the last axis. For another, two transposes cost less than a decomposition into
// reductions.
Match TransposeSoftmax(NodeRef<Softmax> softmax, Rewriter& rewriter) {
  const auto [outer, size, inner] = Lines(softmax);
  if (inner == 1) return NoMatch("it runs along rows");
  CpuBuilder cpu(softmax, rewriter);
  const Transpose turn{{0, 2, 1}};
  const auto rows = cpu.Add(turn, {cpu.Add(Reshape{{outer, size, inner}}, {softmax.input()})});
  return cpu.Replace(cpu.Add(Reshape{softmax.result()->shape()}, {cpu.Add(turn, {cpu.Add(Softmax{2}, {rows})})}));
}

// Subtracts one row from every row.
Tensor LessRow(const Tensor& tensor, int64_t index) {
  Tensor result(tensor.type());
  const int64_t length = tensor.size() / tensor.shape()[0];
  const std::span<const float> values = tensor.values<float>(), row = values.subspan(index * length, length);
  for (int64_t i = 0; i < tensor.size(); ++i) result.mutable_values<float>()[i] = values[i] - row[i % length];
  return result;
}

// softmax(y) => softmax(y - y[k]) after a dense layer, since v3's softmax gives NaN if all of its inputs are very low.
// k has the largest bias: a masked class's, such as -1e9, would swamp the other logits.
Match AnchorLogits(NodeRef<Softmax> softmax, Rewriter& rewriter) {
  const NodeRef<Dense> dense = FusibleProducer<Dense>(softmax.input());
  if (!dense || softmax->axis != 1 || !dense->clamp.is_everything()) return NoMatch("it does not follow a dense layer");
  const Tensor &weights = *dense.weights()->constant(), &bias = *dense.bias()->constant();
  const int64_t anchor = std::ranges::max_element(bias.values<float>()) - bias.values<float>().begin();
  const std::span<const float> part = weights.values<float>().subspan(anchor * weights.shape()[1], weights.shape()[1]);
  std::vector<float> row(part.begin(), part.end());
  row.push_back(bias.values<float>()[anchor]);
  if (std::ranges::count(row, 0.0F) == std::ssize(row)) return NoMatch("a logit is zero already");
  if (!std::ranges::all_of(row, [](float value) { return std::isfinite(value); })) return NoMatch("it is not finite");
  const auto logits = rewriter.Rebuild(
      dense, *dense,
      {dense.input(), rewriter.Constant(LessRow(weights, anchor)), rewriter.Constant(LessRow(bias, anchor))});
  return rewriter.Replace(softmax, rewriter.Rebuild(softmax, *softmax, {logits}));
}

}  // namespace

std::vector<Pattern> LayerPatterns() { return {SplitLongSum, TransposeSoftmax, AnchorLogits}; }

}  // namespace kiln::k210
