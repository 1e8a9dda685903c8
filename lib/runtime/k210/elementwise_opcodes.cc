#include <algorithm>
#include <cmath>

#include "runtime/k210/simulator.h"

namespace kiln::k210::v4 {
namespace {

uint8_t Saturate(int64_t value) { return static_cast<uint8_t>(std::clamp<int64_t>(value, 0, 255)); }

template <class From, class Function>
Status Map(Board& board, const MemoryRange& in, const MemoryRange& out, const Function& function) {
  KILN_ASSIGN_OR_RETURN(const Tensor input, board.Read(in, DTypeOf<From>()));
  std::vector<std::invoke_result_t<Function, From>> result(input.size());
  std::ranges::transform(input.values<From>(), result.begin(), function);
  return board.Write(out, AsBytes(result));
}

// An operand repeated to the result's shape.
StatusOr<Tensor> ReadBroadcast(const Board& board, const MemoryRange& range, DType dtype, const Shape4& shape,
                               const Shape4& out) {
  KILN_ASSIGN_OR_RETURN(Tensor tensor, board.Read(range, {dtype, ToShape(shape)}));
  if (shape == out) return tensor;
  if (!std::ranges::equal(shape, out, [](int32_t from, int32_t to) { return from == to || from == 1; })) {
    return Invalid("shape %s does not broadcast to %s", ToString(ToShape(shape)), ToString(ToShape(out)));
  }
  return ReadStrided(tensor, ToShape(out), BroadcastStrides(tensor.shape()));
}

template <class T, class Args, class Function>
Status Zip(Board& board, const TwoInputs<Args>& node, const Function& function) {
  const BinaryForm& args = node.args.form;
  if (args.op > BinaryOp::kMax) return Invalid("its operator is undefined");
  KILN_ASSIGN_OR_RETURN(Tensor result, NewResult(node.out, {DTypeOf<T>(), ToShape(args.out)}));
  KILN_ASSIGN_OR_RETURN(const Tensor a, ReadBroadcast(board, node.a, DTypeOf<T>(), args.a, args.out));
  KILN_ASSIGN_OR_RETURN(const Tensor b, ReadBroadcast(board, node.b, DTypeOf<T>(), args.b, args.out));
  std::ranges::transform(a.values<T>(), b.values<T>(), result.mutable_values<T>().begin(), function);
  return board.Write(node.out, result.bytes());
}

// An integer quotient rounds by adding half the divisor. The vendor's runtime does not guard against a zero one.
template <class T>
T Apply(BinaryOp op, T a, T b) {
  switch (op) {
    case BinaryOp::kAdd:
      return a + b;
    case BinaryOp::kSub:
      return a - b;
    case BinaryOp::kMul:
      return a * b;
    case BinaryOp::kDiv:
      if constexpr (std::is_integral_v<T>) return b == 0 ? 0 : (a + b / 2) / b;
      return a / b;
    case BinaryOp::kMin:
      return std::min(a, b);
    case BinaryOp::kMax:
      break;
  }
  return std::max(a, b);
}

// Both the value and the result are cut to 32 bits.
int64_t Scale(int64_t value, const Rescale& by) {
  const int64_t product = int64_t{static_cast<int32_t>(value)} * by.multiplier;
  return static_cast<int32_t>(by.shift == 0 ? product : (product + (int64_t{1} << (by.shift - 1))) >> by.shift);
}

}  // namespace

Status RunBinary(ByteReader& body, Board& board) {
  const auto node = body.Read<TwoInputs<BinaryArgs>>();
  return Zip<float>(board, node,
                    [&](float a, float b) { return Clamp(Apply(node.args.form.op, a, b), node.args.clamp); });
}

Status RunQuantizedBinary(ByteReader& body, Board& board) {
  const auto node = body.Read<TwoInputs<QuantizedBinaryArgs>>();
  const QuantizedBinaryArgs& args = node.args;
  for (const Rescale& rescale : {args.a, args.b, args.out}) {
    if (rescale.shift < 0 || rescale.shift > 62) return Invalid("a shift of %d is out of range", rescale.shift);
  }
  return Zip<uint8_t>(board, node, [&](int64_t a, int64_t b) {
    const int64_t combined = Apply(args.form.op, Scale(a + args.a.offset, args.a), Scale(b + args.b.offset, args.b));
    return Saturate(Scale(combined, args.out) + args.out.offset);
  });
}

Status RunQuantize(ByteReader& body, Board& board) {
  const auto node = body.Read<OneInput<ConversionArgs>>();
  return Map<float>(board, node.in, node.out, [&](float x) {
    const float level = std::round(x * node.args.reciprocal_scale + static_cast<float>(node.args.zero_point));
    return static_cast<uint8_t>(level > 0 ? std::min(level, 255.0F) : 0);
  });
}

Status RunDequantize(ByteReader& body, Board& board) {
  const auto node = body.Read<OneInput<ConversionArgs>>();
  const float scale = 1 / node.args.reciprocal_scale;
  return Map<uint8_t>(board, node.in, node.out,
                      [&](int64_t q) { return static_cast<float>(q - node.args.zero_point) * scale; });
}

Status RunTableLookup(ByteReader& body, Board& board) {
  const auto [in, table_range, out] = body.Read<std::array<MemoryRange, 3>>();
  KILN_ASSIGN_OR_RETURN(const Tensor table, board.Read(table_range, {DType::kUInt8, {256}}));
  return Map<uint8_t>(board, in, out, [&](uint8_t q) { return table.bytes()[q]; });
}

Status RunUnary(ByteReader& body, Board& board) {
  constexpr float (*kFunctions[])(float) = {// In the order of UnaryOp.
                                            fabsf,
                                            ceilf,
                                            cosf,
                                            expf,
                                            floorf,
                                            logf,
                                            [](float x) { return -x; },
                                            [](float x) { return 1 / sqrtf(x); },
                                            sinf,
                                            [](float x) { return x * x; }};
  const auto [in, out, op] = body.Read<OneInput<UnaryOp>>();
  if (op > UnaryOp::kSquare) return Invalid("its operator is undefined");
  return Map<float>(board, in, out, kFunctions[static_cast<size_t>(op)]);
}

}  // namespace kiln::k210::v4
