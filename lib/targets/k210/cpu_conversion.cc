// Conversions between uint8 and float32 on the K210's CPU, and lookup tables, which give any function of one byte.
#include <cmath>
#include <numeric>

#include "targets/k210/cpu.h"

namespace kiln::k210 {
namespace {

bool IsFloat(const Value* value) { return value->type().dtype == DType::kFloat32; }
bool HasScalesPerAxis(const Value* value) { return value->type().quantization && !value->type().has_one_scale(); }

// ---- Conversions

bool IsSupportedConversion(NodeRef<Convert> convert) {
  return HasKmodelElements(convert) && (IsFloat(convert.result()) || convert.result()->type().has_one_scale());
}

AxisSplit ChannelsOf(const TensorType& type) {
  const bool per_axis = type.quantization && type.quantization->per_axis();
  return per_axis ? SplitAtAxis(type.shape, type.quantization->axis) : AxisSplit{1, 1, type.element_count()};
}

// Whether only softmaxes read the value, so that a constant may be added to it. That does not hold through a concat or
// a pad, whose other elements would not get the constant.
bool GivesLogits(const Value* value) {
  bool is_whole = true;
  return EveryReader(value,
                     [&](const Node& node) {
                       is_whole = is_whole && !node.is<Concat>() && !node.is<Pad>();
                       return node.is<Softmax>();
                     }) &&
         is_whole;
}

StatusOr<Layer> ConvertConversion(NodeRef<Convert> convert) {
  const TensorType& from = convert.input()->type();
  const DType to = convert.result()->type().dtype;
  if (from.dtype == DType::kFloat32) {
    return to == DType::kFloat32 ? ConvertToView(convert)
                                 : MakeLayer(convert, QuantizeWork{Encoding::Of(convert.result())});
  }
  DequantizeWork work{ChannelsOf(from), GivesLogits(convert.result())};
  const Quantization quantization = from.quantization.value_or(Quantization::PerTensor(1, 0));
  for (size_t i = 0; i < quantization.scales.size(); ++i)
    work.from.push_back({quantization.scales[i], quantization.zero_points[i]});
  return MakeLayer(convert, std::move(work));
}

KILN_REGISTER_CONVERTER(kCpu, Converter<Convert>{
                                  .limits = {{"it converts floats or bytes to floats, or to bytes with one scale",
                                              IsSupportedConversion}},
                                  .convert = ConvertConversion});
KILN_REGISTER_CONVERTER(kCpu, Converter<Reinterpret>{.limits = {{kKmodelElements, HasKmodelElements}},
                                                     .convert = ConvertToView});

// Per-channel dequantisation takes v4 a node for each channel of each row. Where those would be too many:
// dequantize(q) => (float(q) - zero_points) * scales
Match DequantizeByArithmetic(NodeRef<Convert> convert, Rewriter& rewriter) {
  constexpr int64_t kMostNodes = 4096;
  const TensorType& type = convert.input()->type();
  const AxisSplit split = ChannelsOf(type);
  if (!type.quantization || split.outer * split.size <= kMostNodes) return NoMatch("it has few channels");
  Shape shape(type.shape.size(), 1);
  shape[type.quantization->axis] = split.size;
  const Tensor zero_points = CastTo(Tensor::Of(shape, type.quantization->zero_points), DType::kFloat32);
  CpuBuilder cpu(convert, rewriter);
  const auto levels = cpu.Add(Convert{}, {cpu.Add(Reinterpret{{type.dtype, type.shape}}, {convert.input()})});
  const auto real = cpu.Apply(Binary::Kind::kMul, cpu.Apply(Binary::Kind::kSub, levels, rewriter.Constant(zero_points)),
                              rewriter.Constant(Tensor::Of(shape, type.quantization->scales)));
  return cpu.Replace(cpu.Add(Convert{}, {real}));
}

// requantize(q) => quantize(dequantize(q)), where one table cannot serve all channels.
Match RequantizeThroughFloat(NodeRef<Convert> convert, Rewriter& rewriter) {
  if (!HasScalesPerAxis(convert.input()) || IsFloat(convert.result())) return NoMatch("it is not such a conversion");
  CpuBuilder cpu(convert, rewriter);
  return cpu.Replace(cpu.Add(Convert{}, {cpu.Add(Convert{}, {convert.input()})}));
}

// dequantize(transpose(q)) => transpose(dequantize(q)), and through a reshape of it. It costs the same, and v3 can
// transpose only floats.
Match DequantizeBeforeTranspose(NodeRef<Convert> convert, Rewriter& rewriter) {
  if (!IsFloat(convert.result()) || !convert.input()->type().has_one_scale()) return NoMatch("it does not dequantise");
  std::vector<const Node*> moves;
  Value* source = convert.input();
  for (bool found = false; !found; source = moves.back()->input()) {
    const Node& move = *moves.emplace_back(&source->producer());
    found = move.is<Transpose>();
    if (!(found || move.is<Reshape>()) || source->uses().size() != 1 ||
        move.input()->type().quantization != source->type().quantization) {
      return NoMatch("it does not follow a transpose");
    }
  }
  CpuBuilder cpu(convert, rewriter);
  CpuBuilder::Result value = cpu.Add(Convert{}, {source});
  for (; !moves.empty(); moves.pop_back()) value = rewriter.Rebuild(*moves.back(), moves.back()->op(), {value});
  return cpu.Replace(value);
}

// ---- Tables

// A lookup table: each byte of operand 0 is an index into the 256 of operand 1.
struct Table {
  static constexpr OpInfo kInfo = {.name = "k210.table", .inputs = 2, .sees_stored_values = true};
  TensorType type;
  static constexpr auto Fields() { return std::tuple{Field{"type", &Table::type}}; }

  StatusOr<TensorType> InferType(Types) const { return type; }
  void Evaluate(Tensors inputs, Tensor& result) const {
    std::ranges::transform(inputs[0].bytes(), result.mutable_bytes().begin(),
                           [&](uint8_t q) { return inputs[1].bytes()[q]; });
  }
};

StatusOr<Layer> ConvertTable(NodeRef<Table> table) {
  Layer layer = MakeLayer(table, TableWork{});
  layer.inputs.emplace_back(table.input(1));
  layer.sharing = Sharing::kInPlace;
  return layer;
}

KILN_REGISTER_CONVERTER(kCpu, Converter<Table>{.convert = ConvertTable});

// The operand of an elementwise node whose other operands are all scalar constants, or null.
Value* SoleVariable(const Node& node) {
  if (!node.op().info().elementwise) return nullptr;
  Value* variable = nullptr;
  for (Value* input : node.inputs()) {
    if (ScalarOf(input)) continue;
    if (variable != nullptr && variable != input) return nullptr;
    variable = input;
  }
  return variable;
}

// The ops that v3 has only for bytes.
bool NeedsBytesInV3(const Node& node) {
  if (const auto* pool = node.op().as<Pool2D>()) return pool->kind == Pool2D::Kind::kMax;
  if (const auto* unary = node.op().as<Unary>()) return unary->kind != Unary::Kind::kSigmoid;
  const auto* binary = node.op().as<Binary>();
  if (binary == nullptr) return node.is<Clamp>();
  return SoleVariable(node) != nullptr || binary->kind == Binary::Kind::kSub ||
         (binary->kind == Binary::Kind::kAdd && !binary->clamp.is_everything());
}

// An encoding that holds every result of an elementwise op, found by trying all levels of its operands. Those are bytes
// or scalar constants.
std::optional<Quantization> CoveringEncoding(const Node& node, std::span<Value* const> operands) {
  std::vector<Tensor> levels;
  for (const Value* operand : operands) {
    const bool is_first = levels.empty() || operand == operands[0];
    Tensor all(operand->type().WithShape(is_first ? Shape{256, 1} : Shape{1, 256}));
    std::iota(all.mutable_bytes().begin(), all.mutable_bytes().end(), 0);
    levels.push_back(ScalarOf(operand) ? operand->constant()->ViewAs(operand->type().WithShape({1, 1})) : all);
  }
  std::vector<TensorType> types(levels.size());
  std::ranges::transform(levels, types.begin(), &Tensor::type);
  const StatusOr<std::vector<TensorType>> result = node.op().InferTypes(types);
  const StatusOr<std::vector<Tensor>> values = result.ok() ? node.op().Evaluate(levels, *result) : result.status();
  if (!values.ok()) return std::nullopt;
  float low = 0, high = FLT_EPSILON;
  for (const float value : values->front().values<float>()) {
    if (!std::isfinite(value)) return std::nullopt;
    std::tie(low, high) = std::pair(std::min(low, value), std::max(high, value));
  }
  const float scale = (high - low) / 254;  // One level to spare, since the zero point is rounded.
  return Quantization::PerTensor(scale, static_cast<int32_t>(std::ceil(-low / scale)));
}

}  // namespace

// op(dequantize(q)) => dequantize(op(q))
Match RunOnBytes(Node& node, Rewriter& rewriter) {
  if (!NeedsBytesInV3(node) || !IsFloat(node.result())) return NoMatch("v3 can run it as it is");
  std::vector<Value*> operands;
  for (Value* input : node.inputs()) {
    const Node& producer = input->producer();
    const bool dequantized = producer.is<Convert>() && producer.input()->type().has_one_scale();
    if (!dequantized && !ScalarOf(input)) return NoMatch("an operand does not come from bytes");
    operands.push_back(dequantized ? producer.input() : input);
  }
  const std::optional<Quantization> encoding =
      node.is<Pool2D>() ? operands[0]->type().quantization : CoveringEncoding(node, operands);
  if (!encoding) return NoMatch("its results are not all finite");
  CpuBuilder cpu(node, rewriter);
  const TensorType stored{DType::kUInt8, node.result()->shape(), encoding};
  return cpu.Replace(cpu.Add(Convert{}, {rewriter.StoreAs(rewriter.Rebuild(node, node.op(), operands), stored)}));
}

// f(q) => table[q], where f is any chain of functions of one value that starts and ends in bytes.
Match Tabulate(Node& node, Rewriter& rewriter) {
  if (SoleVariable(node) == nullptr || node.result()->type().dtype != DType::kUInt8)
    return NoMatch("it is not such a function");
  std::vector<const Node*> chain = {&node};
  Value* source = SoleVariable(node);
  for (; source != nullptr && IsFloat(source); source = SoleVariable(*chain.back()))
    chain.push_back(&source->producer());
  if (source == nullptr || source->type().dtype != DType::kUInt8 || HasScalesPerAxis(source)) {
    return NoMatch("it does not start in bytes");
  }

  Tensor levels(source->type().WithShape({256}));
  std::iota(levels.mutable_bytes().begin(), levels.mutable_bytes().end(), 0);
  Tensor table = levels;
  for (; !chain.empty(); chain.pop_back()) {
    std::vector<Tensor> operands;
    for (const Value* input : chain.back()->inputs()) {
      operands.push_back(ScalarOf(input) ? input->constant()->ViewAs(input->type().WithShape({1})) : table);
    }
    KILN_ASSIGN_OR_RETURN(
        const std::vector<Tensor> results,
        chain.back()->op().Evaluate(operands, std::array{chain.back()->result()->type().WithShape({256})}));
    table = results[0];
  }
  CpuBuilder cpu(node, rewriter);
  const TensorType& type = node.result()->type();
  return cpu.Replace(std::ranges::equal(table.bytes(), levels.bytes())
                         ? cpu.Add(Reinterpret{type}, {source})
                         : cpu.Add(Table{type}, {source, rewriter.Constant(table)}));
}

// op(q) => quantize(op(dequantize(q)))
Match RunInFloat(Node& node, Rewriter& rewriter) {
  if (!node.op().info().elementwise || IsFloat(node.result()) || IsFloat(node.input()))
    return NoMatch("it is not on bytes");
  CpuBuilder cpu(node, rewriter);
  const auto real = [&](size_t i) { return cpu.Add(Convert{}, {node.input(i)}); };
  return cpu.Replace(cpu.Add(Convert{}, {node.is<Convert>()          ? real(0)
                                         : node.inputs().size() == 1 ? cpu.Add(node.op(), {real(0)})
                                                                     : cpu.Add(node.op(), {real(0), real(1)})}));
}

std::vector<Pattern> ConversionPatterns() {
  return {DequantizeByArithmetic, RequantizeThroughFloat, DequantizeBeforeTranspose};
}

}  // namespace kiln::k210
