// Fixed-point converters for binary arithmetic, pools, reductions and softmax.
#include <bit>
#include <cmath>

#include "kernels/definitions/fixed_point_binary.h"
#include "kernels/definitions/fixed_point_pool.h"
#include "kernels/definitions/fixed_point_reduce.h"
#include "kernels/definitions/fixed_point_softmax.h"
#include "targets/cpu/integer/functions.h"
#include "targets/cpu/integer/integer.h"
#include "targets/cpu/integer/multipliers.h"
#include "targets/cpu/layers.h"

namespace kiln::cpu {
namespace {

bool HasFixedPointForm(const Node& node) {
  using enum Binary::Kind;
  const Binary::Kind kind = node.op().as<Binary>()->kind;
  return AllMayBeBytes(node) && kind != kDiv && kind != kRemainder && kind != kPow;
}

StatusOr<Layer> FixedPointBinaryLayer(NodeRef<Binary> binary) {
  KILN_ASSIGN_OR_RETURN(const auto op, CodeOf<kernels::BinaryOp>(binary->kind));
  const TensorType &a = binary.input(0)->type(), &b = binary.input(1)->type(), &result = binary.result()->type();
  kernels::FixedPointBinary kernel{.loops = BroadcastLoops(binary, 0, 1),
                                   .op = op,
                                   .a_zero = ZeroOf(a),
                                   .b_zero = ZeroOf(b),
                                   .of_a = Rescaling(a, result),
                                   .of_b = Rescaling(b, result),
                                   .of_result = ToMultiplier(ScaleOf(a) * ScaleOf(b) / ScaleOf(result)),
                                   .range = RangeOf(result, binary->clamp)};
  if (op == kernels::BinaryOp::kAdd || op == kernels::BinaryOp::kSub) {
    const double common = 2 * std::max(ScaleOf(a), ScaleOf(b));  // On this scale the sum cannot overflow.
    kernel.of_a = ToMultiplier(ScaleOf(a) / common);
    kernel.of_b = ToMultiplier(ScaleOf(b) / common);
    kernel.of_result = ToMultiplier(common / std::ldexp(ScaleOf(result), kernels::FixedPointBinary::kAddShift));
  }
  return LayerOf(kernel, InputsOf(binary));
}

// A pool that remembers whether the model's map was int8, since TFLite's mean rounds halves away from the stored 0.
struct IntegerPool : PoolNhwc {
  static constexpr OpInfo kInfo = {.name = "cpu.integer_pool2d"};
  bool was_signed = false;
  static constexpr auto Fields() {
    return std::tuple{Field<IntegerPool, Pool2D>{"pool", &IntegerPool::pool},
                      Field{"was_signed", &IntegerPool::was_signed}};
  }
};

bool HasFewTaps(const Window& window) { return window.y.size * window.x.size <= kernels::FixedPointPool::kMostTaps; }

StatusOr<Value*> LowerToIntegerPool(Node& node, Rewriter& rewriter) {
  const PoolNhwc nhwc{*node.op().as<Pool2D>()};
  const TensorType& input = node.input()->type();
  return InNhwc(node, input.quantization ? Op(IntegerPool{nhwc, input.dtype == DType::kInt8}) : Op(nhwc), rewriter);
}

StatusOr<Layer> ConvertIntegerPool(NodeRef<IntegerPool> node) {
  const TensorType &from = node.input()->type(), &to = node.result()->type();
  kernels::FixedPointPool kernel{{ToWindowParams(node->pool.window, from.shape, to.shape), Narrow(from.shape[3]),
                                  node->pool.kind == Pool2D::Kind::kMean},
                                 node->was_signed ? 128 : 0,
                                 {},
                                 ZeroOf(from),
                                 RangeOf(to)};
  if (from.quantization != to.quantization) {
    const double factor = std::ldexp(ScaleOf(from) / ScaleOf(to), -kernels::FixedPointPool::kFraction);
    kernel.multiplier = ToMultiplier(std::max(factor, 0x1p-31));
  }
  return LayerOf(kernel, {node.input()});
}

int64_t TermsOf(const Node& reduce) {
  return reduce.input()->type().element_count() / std::max<int64_t>(reduce.result()->type().element_count(), 1);
}

// Of a float model's reductions only a mean is quantised. A model that is quantised already may have any but a product.
bool ReducesBytes(const Node& node) {
  const Reduce::Kind kind = node.op().as<Reduce>()->kind;
  return AllMayBeBytes(node) && TermsOf(node) <= kernels::FixedPointReduce::kMostTerms &&
         (kind == Reduce::Kind::kMean || (kind != Reduce::Kind::kProduct && IsBytes(node.input()->type())));
}

StatusOr<Layer> FixedPointReduceLayer(NodeRef<Reduce> reduce) {
  const TensorType &from = reduce.input()->type(), &to = reduce.result()->type();
  KILN_ASSIGN_OR_RETURN(const kernels::ReduceParams params, ToReduceParams(reduce));
  kernels::Multiplier multiplier = Rescaling(from, to);
  if (reduce->kind == Reduce::Kind::kMean) {
    const int64_t terms = TermsOf(reduce);
    const int shift = std::min<int>(std::bit_width<uint64_t>(terms) - 1, 31 + multiplier.shift);
    multiplier = {Narrow((int64_t{multiplier.value} << shift) / terms), multiplier.shift - shift};
  }
  return LayerOf(kernels::FixedPointReduce{params, ZeroOf(from), multiplier, RangeOf(to)}, {reduce.input()});
}

bool IsSoftmaxOfBytes(const Node& node) {
  const TensorType& result = node.result()->type();
  return MayBeBytes(node.input()->type()) &&
         (MayBeBytes(result) || (result.has_one_scale() && result.dtype == DType::kInt16));
}

StatusOr<Layer> FixedPointSoftmaxLayer(NodeRef<Softmax> softmax) {
  const TensorType &from = softmax.input()->type(), &to = softmax.result()->type();
  // TFLite treats a scale within 0.1% of 2^-bits as exactly that.
  const int bits = Narrow(8 * SizeOf(to.dtype));
  const bool is_standard = std::abs(std::ldexp(ScaleOf(to), bits) - 1) <= 0.001;
  const kernels::Multiplier multiplier =
      is_standard ? kernels::Multiplier{0, bits - 31} : ToMultiplier(std::clamp(0x1p-31 / ScaleOf(to), 0x1p-31, 0.5));
  return LayerOf(kernels::FixedPointSoftmax{ToAxes(from.shape, softmax->axis), ElementOf(to), multiplier, RangeOf(to)},
                 {softmax.input(), SoftmaxTable(ScaleOf(from))});
}

// There may be no FPU, so these ops are worth quantising their operands for, even at the end of a network.
RegisteredConverter Preferred(RegisteredConverter converter, std::function<bool(Node&)> has_integer_form) {
  converter.precision = Precision::kPreferQuantized;
  converter.has_integer_form = std::move(has_integer_form);
  return converter;
}

}  // namespace

Converters ArithmeticConverters() {
  RegisteredConverter binary = WithIntegerForm<Binary>(FixedPointBinaryLayer);
  binary.has_integer_form = HasFixedPointForm;
  RegisteredConverter pool = Preferred(RegisteredFor(Pool2D::kInfo.name), [](const Node& node) {
    return AllMayBeBytes(node) && HasFewTaps(node.op().as<Pool2D>()->window);
  });
  pool.lower = LowerToIntegerPool;
  const Converter<IntegerPool> lowered{
      .limits = {{"its maps are bytes", AllAreBytes}}, .precision = Precision::kEither, .convert = ConvertIntegerPool};
  return {binary, pool, MakeRegisteredConverter(kCpu, lowered),
          Preferred(WithIntegerForm<Reduce>(FixedPointReduceLayer), ReducesBytes),
          Preferred(WithIntegerForm<Softmax>(FixedPointSoftmaxLayer), IsSoftmaxOfBytes)};
}

}  // namespace kiln::cpu
