// The v4 opcodes that work element by element.
#include "runtime/k210/v4_opcodes.h"

namespace kiln::k210::v4 {
namespace {

// The count comes from the size of the input's range.
void DeclareMap(Decoder& decoder, const MemoryRange& in, DType from, const MemoryRange& out, DType to, CpuWork work) {
  const Shape shape = {in.size / SizeOf(from)};
  decoder.Input(At(in, {from, shape}));
  decoder.Cost(work, decoder.Output(At(out, {to, shape})));
}

// ---- Binary

// Calls visit(function), so that a loop inside it has no switch. An integer quotient rounds by adding half the divisor.
// The runtime does not guard against a zero one.
template <class T, class Visit>
void VisitOperator(BinaryOp op, const Visit& visit) {
  switch (op) {
    case BinaryOp::kAdd:
      return visit(std::plus<T>());
    case BinaryOp::kSub:
      return visit(std::minus<T>());
    case BinaryOp::kMul:
      return visit(std::multiplies<T>());
    case BinaryOp::kDiv:
      return visit([](T a, T b) { return !std::is_integral_v<T> ? a / b : b == 0 ? 0 : (a + b / 2) / b; });
    case BinaryOp::kMin:
      return visit([](T a, T b) { return std::min(a, b); });
    case BinaryOp::kMax:
      return visit([](T a, T b) { return std::max(a, b); });
  }
}

template <class Args>
void DeclareBinary(Decoder& decoder, const TwoInputs<Args>& node, DType dtype) {
  const BinaryForm& form = node.args.form;
  decoder.Require(form.op <= BinaryOp::kMax, "its operator is undefined");
  for (const Shape4& shape : {form.a, form.b}) {
    decoder.Require(
        std::ranges::equal(shape, form.out, [](int32_t from, int32_t to) { return from == to || from == 1; }),
        "an operand does not broadcast to its result");
  }
  decoder.operation().works_in_place = form.a == form.b;
  decoder.Input(At(node.a, {dtype, ToShape(form.a)}));
  decoder.Input(At(node.b, {dtype, ToShape(form.b)}));
  decoder.Cost(CpuWork::kArithmetic, decoder.Output(At(node.out, {dtype, ToShape(form.out)})));
}

template <class T, class Function>
void Zip(Operands inputs, Tensor& result, const Function& function) {
  const auto repeated = [&](const Tensor& x) {
    return x.shape() == result.shape() ? x : ReadStrided(x, result.shape(), BroadcastStrides(x.shape()));
  };
  const Tensor a = repeated(inputs[0]);
  const Tensor b = repeated(inputs[1]);
  std::ranges::transform(a.values<T>(), b.values<T>(), result.mutable_values<T>().begin(), function);
}

Compute DecodeBinary(Decoder& decoder) {
  const auto node = decoder.Read<TwoInputs<BinaryArgs>>();
  DeclareBinary(decoder, node, DType::kFloat32);
  return [args = node.args](Operands inputs, Tensor& result) {
    VisitOperator<float>(args.form.op, [&](auto apply) {
      Zip<float>(inputs, result, [apply, clamp = args.clamp](float a, float b) { return Clamp(apply(a, b), clamp); });
    });
  };
}

Compute DecodeQuantizedBinary(Decoder& decoder) {
  const auto node = decoder.Read<TwoInputs<QuantizedBinaryArgs>>();
  DeclareBinary(decoder, node, DType::kUInt8);
  for (const Rescale& rescale : {node.args.a, node.args.b, node.args.out}) CheckShift(rescale.shift, decoder);
  return [args = node.args](Operands inputs, Tensor& result) {
    const auto tabulate = [](const Rescale& by) {
      std::array<int64_t, 256> table{};
      for (int64_t q = 0; q < 256; ++q) table[q] = Scale(q + by.offset, by.multiplier, by.shift);
      return table;
    };
    VisitOperator<int64_t>(args.form.op, [&](auto apply) {
      Zip<uint8_t>(inputs, result, [apply, a = tabulate(args.a), b = tabulate(args.b), out = args.out](int p, int q) {
        return Saturate(Scale(apply(a[p], b[q]), out.multiplier, out.shift) + out.offset);
      });
    });
  };
}

// ---- Conversions

Compute DecodeQuantize(Decoder& decoder) {
  const auto node = decoder.Read<OneInput<ConversionArgs>>();
  DeclareMap(decoder, node.in, DType::kFloat32, node.out, DType::kUInt8, CpuWork::kConvert);
  return Map<float>([args = node.args](float x) {
    return RoundToLevel(x * args.reciprocal_scale + static_cast<float>(args.zero_point));
  });
}

Compute DecodeDequantize(Decoder& decoder) {
  const auto node = decoder.Read<OneInput<ConversionArgs>>();
  DeclareMap(decoder, node.in, DType::kUInt8, node.out, DType::kFloat32, CpuWork::kConvert);
  const auto zero = static_cast<uint32_t>(node.args.zero_point);
  return Map<uint8_t>([zero, scale = 1 / node.args.reciprocal_scale](uint32_t q) {
    return static_cast<float>(static_cast<int32_t>(q - zero)) * scale;
  });
}

Compute DecodeTableLookup(Decoder& decoder) {
  const auto [in, table, out] = decoder.Read<std::array<MemoryRange, 3>>();
  decoder.operation().works_in_place = true;
  DeclareMap(decoder, in, DType::kUInt8, out, DType::kUInt8, CpuWork::kConvert);
  decoder.Input(At(table, Levels({256})));
  return [](Operands inputs, Tensor& result) {
    Map<uint8_t>([levels = inputs[1].bytes()](uint8_t q) { return levels[q]; })(inputs, result);
  };
}

// ---- Functions of one float

// In the order of UnaryOp.
constexpr float (*kFunctions[])(float) = {fabsf,
                                          ceilf,
                                          cosf,
                                          expf,
                                          floorf,
                                          logf,
                                          [](float x) { return -x; },
                                          [](float x) { return 1 / sqrtf(x); },
                                          sinf,
                                          [](float x) { return x * x; }};

Compute DecodeUnary(Decoder& decoder) {
  const auto [in, out, op] = decoder.Read<OneInput<UnaryOp>>();
  DeclareMap(decoder, in, DType::kFloat32, out, DType::kFloat32, CpuWork::kArithmetic);
  if (!decoder.Require(op <= UnaryOp::kSquare, "its operator is undefined")) return nullptr;
  return Map<float>(kFunctions[static_cast<size_t>(op)]);
}

// A stack program has no branches, so each instruction runs on all elements at once.
using Stack = std::vector<std::vector<float>>;
struct Statement {
  int64_t pops, pushes;
  std::function<void(Stack&, std::span<const float> elements)> run;
};

std::vector<float> Pop(Stack& stack) {
  std::vector<float> top = std::move(stack.back());
  stack.pop_back();
  return top;
}

std::optional<Statement> DecodeStatement(Instruction instruction, Decoder& decoder) {
  const auto push = [](float value) {
    return Statement{0, 1, [value](Stack& stack, auto x) { stack.emplace_back(x.size(), value); }};
  };
  switch (instruction) {
    case Instruction::kNothing:
      return Statement{0, 0, [](Stack&, auto) {}};
    case Instruction::kDuplicate:
      return Statement{1, 2, [](Stack& stack, auto) { stack.push_back(stack.back()); }};
    case Instruction::kDrop:
      return Statement{1, 0, [](Stack& stack, auto) { stack.pop_back(); }};
    case Instruction::kPushElement:
      return Statement{0, 1, [](Stack& stack, auto x) { stack.emplace_back(x.begin(), x.end()); }};
    case Instruction::kPushZero:
      return push(0);
    case Instruction::kPushOne:
      return push(1);
    case Instruction::kPushConstant:
      return push(decoder.Read<float>());
    case Instruction::kClamp:
      return Statement{3, 1, [](Stack& stack, auto x) {
                         const std::vector<float> high = Pop(stack);
                         const std::vector<float> low = Pop(stack);
                         for (size_t i = 0; i < x.size(); ++i)
                           stack.back()[i] = Clamp(stack.back()[i], {low[i], high[i]});
                       }};
    default:
      break;
  }
  const auto after = [&](Instruction first) {
    return static_cast<uint32_t>(instruction) - static_cast<uint32_t>(first);
  };
  if (const uint32_t index = after(Instruction::kFirstUnary); index < std::size(kFunctions)) {
    return Statement{1, 1, [index](Stack& stack, auto) {
                       std::ranges::transform(stack.back(), stack.back().begin(), kFunctions[index]);
                     }};
  }
  const BinaryOp op{after(Instruction::kFirstBinary)};
  if (op > BinaryOp::kMax) return std::nullopt;
  return Statement{2, 1, [op](Stack& stack, auto) {
                     const std::vector<float> b = Pop(stack);
                     std::vector<float>& a = stack.back();
                     VisitOperator<float>(op, [&](auto apply) { std::ranges::transform(a, b, a.begin(), apply); });
                   }};
}

Compute DecodeStackProgram(Decoder& decoder) {
  constexpr int64_t kStackSize = 64;
  const auto [in, out] = decoder.Read<std::array<MemoryRange, 2>>();
  DeclareMap(decoder, in, DType::kFloat32, out, DType::kFloat32, CpuWork::kArithmetic);
  std::vector<Statement> program;
  int64_t depth = 0;
  for (auto next = decoder.Read<Instruction>(); next != Instruction::kReturn; next = decoder.Read<Instruction>()) {
    std::optional<Statement> statement = DecodeStatement(next, decoder);
    if (!decoder.Require(statement.has_value(), "its program has an undefined instruction") || !statement) break;
    decoder.Require(depth >= statement->pops && depth - statement->pops + statement->pushes <= kStackSize,
                    "its program overruns the stack");
    depth += statement->pushes - statement->pops;
    program.push_back(*std::move(statement));
  }
  decoder.Require(depth > 0, "its program returns nothing");
  return [program](Operands inputs, Tensor& result) {
    Stack stack;
    for (const Statement& statement : program) statement.run(stack, inputs[0].values<float>());
    std::ranges::copy(stack.back(), result.mutable_values<float>().begin());
  };
}

constexpr OperationType kElementwiseOpcodes[] = {
    Decodes(Opcode::kBinary, "binary", DecodeBinary),
    Decodes(Opcode::kQuantizedBinary, "quantized_binary", DecodeQuantizedBinary),
    Decodes(Opcode::kQuantize, "quantize", DecodeQuantize),
    Decodes(Opcode::kDequantize, "dequantize", DecodeDequantize),
    Decodes(Opcode::kTableLookup, "table_lookup1d", DecodeTableLookup),
    Decodes(Opcode::kUnary, "unary", DecodeUnary),
    Decodes(Opcode::kStackProgram, "nnil_unary_method", DecodeStackProgram),
};

}  // namespace

std::span<const OperationType> ElementwiseOpcodes() { return kElementwiseOpcodes; }

}  // namespace kiln::k210::v4
