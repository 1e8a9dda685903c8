// Quantised operators. ONNX holds plain integers and gives their scales at each use. Constant scales become part of a
// value's type here, and the optimiser merges the conversions into their neighbours. Any others become arithmetic.
#include "import/expression.h"
#include "import/onnx/blocked_weights.h"
#include "import/onnx/element_types.h"
#include "import/onnx/values.h"
#include "import/onnx/window_operators.h"

namespace kiln::onnx_import {
namespace {

using enum Binary::Kind;

struct Encoding {
  Built scale = nullptr;
  Value* zero_point = nullptr;
  /// If there is more than one scale, they lie along this axis, each serving `block` elements if that is not 0.
  int64_t axis = 1;
  int64_t block = 0;
};

// The scale at input `index`, and the zero point after it.
Encoding EncodingAt(const OnnxNode& node, size_t index, int64_t axis = 1) {
  return {node.input(index), node.optional_input(index + 1), axis};
}

// The encoding as part of the type of `value`, if it can be that. Only a constant may have several scales.
std::optional<Quantization> AsQuantization(const Encoding& encoding, const Value* value, DType dtype) {
  const Tensor* scales = encoding.scale.ok() ? (*encoding.scale)->constant() : nullptr;
  const Tensor* zeros = encoding.zero_point != nullptr ? encoding.zero_point->constant() : nullptr;
  if (scales == nullptr || (zeros == nullptr && encoding.zero_point != nullptr) || encoding.block != 0)
    return std::nullopt;
  Quantization quantization{RealValues(*scales), std::vector<int32_t>(scales->size())};
  if (zeros != nullptr) {
    const Tensor wide = CastTo(*zeros, DType::kInt32);
    quantization.zero_points.assign(wide.values<int32_t>().begin(), wide.values<int32_t>().end());
    if (wide.size() == 1) quantization.zero_points.resize(scales->size(), wide.values<int32_t>()[0]);
  }
  if (quantization.per_axis()) {
    if (value->constant() == nullptr || scales->type().rank() != 1) return std::nullopt;
    quantization.axis = ResolveAxis(encoding.axis, value->type().rank()).value_or(-1);
  }
  if (!Validate({dtype, value->shape(), quantization}).ok()) return std::nullopt;
  return quantization;
}

// A scale or zero point as floats that broadcast against `value`.
Built Broadcastable(ModelBuilder& builder, const Built& parameter, const Encoding& encoding, const Value* value) {
  KILN_ASSIGN_OR_RETURN(Value* numbers, builder.Cast(parameter, DType::kFloat32));
  if (numbers->type().element_count() == 1) return builder.ReshapeTo(numbers, {});
  KILN_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(encoding.axis, value->type().rank()));
  const int64_t size = value->shape()[axis];
  if (encoding.block < 0) return Invalid("block_size is negative");
  if (encoding.block == 0) {
    return numbers->type().rank() == 1 ? builder.ReshapeTo(numbers, AlongAxis(value->type().rank(), axis, size))
                                       : numbers;
  }
  KILN_RETURN_IF_ERROR(builder.ReserveTable({size}));
  Take blocks{axis, Sequence(0, size)};
  for (int64_t& index : blocks.indices) index /= encoding.block;
  return builder.Add(std::move(blocks), {numbers});
}

// stored - zero_point, as floats.
Built Centred(ModelBuilder& builder, Value* stored, const Encoding& encoding) {
  Built numbers = builder.Cast(stored, DType::kFloat32);
  if (encoding.zero_point == nullptr) return numbers;
  return builder.Arithmetic(kSub, numbers, Broadcastable(builder, encoding.zero_point, encoding, stored));
}

Built Decode(ModelBuilder& builder, const Built& input, const Encoding& encoding) {
  KILN_ASSIGN_OR_RETURN(Value* stored, input);
  if (IsFloat(stored)) return Unsupported("only integers can be dequantised");
  const auto dynamic = builder.dynamic_encodings.find(stored);
  if (dynamic != builder.dynamic_encodings.end() && encoding.scale.value_or(nullptr) == dynamic->second.scale &&
      encoding.zero_point == dynamic->second.zero_point) {
    return builder.Add(DynamicQuantize{}, {dynamic->second.real});
  }
  if (const std::optional<Quantization> quantization = AsQuantization(encoding, stored, RealType(stored))) {
    Built real = builder.Reinterpreted(stored, quantization);
    return stored->constant() != nullptr ? real : builder.Cast(real, DType::kFloat32);
  }
  KILN_ASSIGN_OR_RETURN(const Value* scale, encoding.scale);
  const auto is_constant = [](const Value* value) { return value == nullptr || value->constant() != nullptr; };
  if (encoding.block != 0 && SizeOf(RealType(stored)) == 1 && RealType(stored) != DType::kBool && is_constant(stored) &&
      is_constant(scale) && is_constant(encoding.zero_point) && scale->type().element_count() > 1) {
    KILN_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(encoding.axis, stored->type().rank()));
    return DecodeBlocks(builder, stored, scale, encoding.zero_point, axis, encoding.block);
  }
  const Built centred = Centred(builder, stored, encoding);
  return builder.Arithmetic(kMul, centred, Broadcastable(builder, encoding.scale, encoding, stored));
}

// The zero point's type, if there is one, overrides `dtype`.
Built Encode(ModelBuilder& builder, const Built& input, const Encoding& encoding, DType dtype) {
  KILN_ASSIGN_OR_RETURN(Value* real, input);
  if (encoding.zero_point != nullptr) dtype = RealType(encoding.zero_point);
  if (IsFloat(dtype) || dtype == DType::kBool) return Invalid("cannot quantise to %s", Name(dtype));
  KILN_ASSIGN_OR_RETURN(real, builder.Cast(real, DType::kFloat32));
  if (const std::optional<Quantization> quantization = AsQuantization(encoding, real, dtype)) {
    return builder.Reinterpreted(builder.Quantized(real, dtype, *quantization), std::nullopt);
  }
  Built steps = builder.Apply(Unary::Kind::kRound,
                              builder.Arithmetic(kDiv, real, Broadcastable(builder, encoding.scale, encoding, real)));
  if (encoding.zero_point != nullptr)
    steps = builder.Arithmetic(kAdd, steps, Broadcastable(builder, encoding.zero_point, encoding, real));
  return builder.Cast(steps, dtype);
}

// 4-bit integers are held as bytes, so the real values are first clamped to the 4-bit range.
Built EncodeInFourBits(ModelBuilder& builder, const Built& input, const Encoding& encoding, DType dtype) {
  KILN_ASSIGN_OR_RETURN(Value* real, input);
  if (encoding.zero_point != nullptr) dtype = RealType(encoding.zero_point);
  const int lowest = dtype == DType::kInt8 ? -8 : 0;
  const Expr scale(builder, Broadcastable(builder, encoding.scale, encoding, real));
  const Expr zero(builder, encoding.zero_point != nullptr ? Broadcastable(builder, encoding.zero_point, encoding, real)
                                                          : builder.Scalar(0));
  const Expr limited = Min(Max(Expr(builder, real), (lowest - zero) * scale), (lowest + 15 - zero) * scale);
  KILN_ASSIGN_OR_RETURN(Value* stored, Encode(builder, limited, encoding, dtype));
  builder.four_bit_values.insert(stored);
  return stored;
}

Encoding ReadEncoding(OnnxNode& node) {
  return {node.input(1), node.optional_input(2), node.Int("axis", 1), node.Int("block_size", 0)};
}

Built QuantizeLinear(OnnxNode& node, ModelBuilder& builder) {
  node.Ignore("saturate");  // It concerns only 8-bit floats.
  node.Ignore("precision");
  const int64_t type = node.Int("output_dtype", 0);
  const Encoding encoding = ReadEncoding(node);
  if (HasFourBits(type) || builder.four_bit_values.contains(encoding.zero_point))
    return EncodeInFourBits(builder, node.input(), encoding, type == kUInt4 ? DType::kUInt8 : DType::kInt8);
  KILN_ASSIGN_OR_RETURN(const DType dtype, type != 0 ? ReadDType(type) : DType::kUInt8);
  return Encode(builder, node.input(), encoding, dtype);
}

Built DequantizeLinear(OnnxNode& node, ModelBuilder& builder) {
  node.Ignore("output_dtype");  // Every float is held as float32.
  return Decode(builder, node.input(), ReadEncoding(node));
}

Built DynamicQuantizeLinear(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  const Ints all = Sequence(0, input->type().rank());
  const Built low = builder.Add(Clamp{{.max = 0}}, {builder.ReduceAxes(Reduce::Kind::kMin, input, all, false)});
  const Built high = builder.Add(Clamp{{.min = 0}}, {builder.ReduceAxes(Reduce::Kind::kMax, input, all, false)});
  const Expr span(builder, builder.Arithmetic(kSub, high, low));
  const Expr scale = Where(Equal(span, 0), 1, span / 255);
  const Built steps = builder.Apply(Unary::Kind::kNeg, builder.Arithmetic(kDiv, low, scale));
  KILN_ASSIGN_OR_RETURN(Value* zero_point, builder.Cast(builder.Apply(Unary::Kind::kRound, steps), DType::kUInt8));
  KILN_RETURN_IF_ERROR(node.SetOutput(1, scale));
  KILN_RETURN_IF_ERROR(node.SetOutput(2, zero_point));
  KILN_ASSIGN_OR_RETURN(Value* stored, Encode(builder, input, {scale, zero_point}, DType::kUInt8));
  if (input->type().dtype == DType::kFloat32) builder.dynamic_encodings[stored] = {input, *scale, zero_point};
  return stored;
}

// The real values of input `index`, which its scale and zero point follow.
Built Operand(const OnnxNode& node, ModelBuilder& builder, size_t index, int64_t axis = 1) {
  return Decode(builder, node.input(index), EncodingAt(node, index + 1, axis));
}

// Requantises a result by the scale at input `index`. Without a zero point it has the type of input `like`.
Built Result(const OnnxNode& node, ModelBuilder& builder, const Built& real, size_t index, size_t like = 0) {
  KILN_ASSIGN_OR_RETURN(const Value* stored, node.input(like));
  return Encode(builder, real, EncodingAt(node, index), RealType(stored));
}

// The dequantised bias, whose scale is the input's times the weights'. Null if there is none.
Built Bias(const OnnxNode& node, ModelBuilder& builder, size_t index, double factor = 1) {
  if (node.optional_input(index) == nullptr) return nullptr;
  const Built scale = WithNumber(builder, kMul, builder.Arithmetic(kMul, node.input(1), node.input(4)), factor);
  return Decode(builder, node.input(index), {.scale = scale, .axis = -1});
}

// Imports the node as an operator on feature maps, whose result's scale is input `scale`. ONNX Runtime's optimiser puts
// channels last.
Built OnMap(OnnxNode& node, ModelBuilder& builder, std::string_view name, std::vector<Built> inputs, size_t scale) {
  const bool has_channels_last = node.Flag("channels_last");
  if (has_channels_last) inputs[0] = ChannelsFirst(builder, inputs[0]);
  Built result = Result(node, builder, node.ImportAs(name, inputs), scale);
  return has_channels_last ? ChannelsLast(builder, result) : result;
}

Built QLinearConv(OnnxNode& node, ModelBuilder& builder) {
  return OnMap(node, builder, "Conv", {Operand(node, builder, 0), Operand(node, builder, 3, 0), Bias(node, builder, 8)},
               6);
}

Built QLinearMatMul(OnnxNode& node, ModelBuilder& builder) {
  return Result(node, builder, node.ImportAs("MatMul", {Operand(node, builder, 0, -2), Operand(node, builder, 3, -1)}),
                6);
}

// Float32 adds up this many products of two 8-bit differences exactly, since 258 * 255 * 255 is below 2^24.
constexpr int64_t kExactTerms = 258;

// An exact int32 product from float ones: the reduction axis is cut into runs of at most kExactTerms terms, and the
// runs' results are added. Each index along that axis contributes `terms` terms.
template <class Product>
Built ExactSum(ModelBuilder& builder, Value* a, int64_t a_axis, Value* b, int64_t b_axis, int64_t terms,
               const Product& product) {
  const int64_t depth = b->shape()[b_axis], run = kExactTerms / std::max<int64_t>(terms, 1);
  if (depth <= run) return builder.Cast(product(a, b), DType::kInt32);
  if (a->shape()[a_axis] != depth)
    return Invalid("%s and %s do not fit together", ToString(a->shape()), ToString(b->shape()));
  Built sum = nullptr;
  for (int64_t first = 0; first < depth; first += run) {
    const int64_t count = std::min(run, depth - first);
    const Built left = SliceAxis(builder, a, a_axis, first, count);
    const Built part = builder.Cast(product(left, SliceAxis(builder, b, b_axis, first, count)), DType::kInt32);
    sum = first == 0 ? part : builder.Arithmetic(kAdd, sum, part);
  }
  return sum;
}

Built IntegerOperand(const OnnxNode& node, ModelBuilder& builder, size_t index, int64_t axis) {
  KILN_ASSIGN_OR_RETURN(Value* stored, node.input(index));
  if (SizeOf(RealType(stored)) != 1 || stored->shape().empty())
    return Invalid("input %d must be a tensor of 8-bit integers", index);
  return Centred(builder, stored, {.zero_point = node.optional_input(index + 2), .axis = axis});
}

Built MatMulInteger(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* a, IntegerOperand(node, builder, 0, -2));
  KILN_ASSIGN_OR_RETURN(Value* b, IntegerOperand(node, builder, 1, -1));
  return ExactSum(builder, a, a->type().rank() - 1, b, std::max<int64_t>(b->type().rank() - 2, 0), 1,
                  [&](const Built& left, const Built& right) { return MatrixProduct(builder, left, right); });
}

// As im2col and a product of integer matrices, for sums that cannot be cut into short runs of channels.
Built ConvolvedInIntegers(OnnxNode& node, ModelBuilder& builder, Value* input, Value* weights) {
  const Shape &s = input->shape(), &f = weights->shape();
  KILN_ASSIGN_OR_RETURN(const WindowAxes axes, ReadPaddedAxes(node, input, {f.begin() + 2, f.end()}));
  KILN_ASSIGN_OR_RETURN(WindowTable table, TableOf(builder, {s.begin() + 2, s.end()}, axes));
  const int64_t groups = node.Int("group", 1), pixels = SplitAtAxis(s, 1).inner,
                windows = ElementCount(table.positions);
  if (groups < 1 || groups > s[1] || groups * f[1] != s[1])
    return Invalid("weights %s do not fit input %s and %d groups", ToString(f), ToString(s), groups);
  std::ranges::replace(table.offsets, -1, pixels);
  const Expr padded =
      Expr(builder, input).As(DType::kInt32).Reshaped({s[0], s[1], pixels}).Then(Pad{{0, 0, 0}, {0, 0, 1}});
  const Expr read = padded.Then(Take{2, std::move(table.offsets)}).Reshaped({s[0], s[1], windows, table.taps});
  const Built columns = read.Transposed({0, 1, 3, 2}).Reshaped({s[0], groups, -1, windows});
  const Built filters = Expr(builder, weights).As(DType::kInt32).Reshaped({groups, f[0] / groups, -1});
  table.positions.insert(table.positions.begin(), {s[0], f[0]});
  return builder.ReshapeTo(MatrixProduct(builder, filters, columns), table.positions);
}

Built ConvInteger(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* input, IntegerOperand(node, builder, 0, 1));
  KILN_ASSIGN_OR_RETURN(Value* weights, IntegerOperand(node, builder, 1, 0));
  KILN_RETURN_IF_ERROR(ExpectAxis(input->type(), 2));
  KILN_RETURN_IF_ERROR(ExpectAxis(weights->type(), 2));
  const int64_t taps = SplitAtAxis(weights->shape(), 1).inner;
  if (taps * weights->shape()[1] > kExactTerms && (taps > kExactTerms || input->shape()[1] != weights->shape()[1]))
    return ConvolvedInIntegers(node, builder, input, weights);
  const OnnxNode unread = node;  // Each part of the sum reads the attributes afresh.
  return ExactSum(builder, input, 1, weights, 1, taps, [&](const Built& map, const Built& filters) {
    node.RestoreAttributes(unread);
    return node.ImportAs("Conv", {map, filters});
  });
}

// The rest are ONNX Runtime's own operators, which its quantiser writes.

template <Binary::Kind kKind>
Built QLinearArithmetic(OnnxNode& node, ModelBuilder& builder) {
  const Built a = Operand(node, builder, 0);
  return Result(node, builder, builder.Arithmetic(kKind, a, Operand(node, builder, 3)), 6);
}

Built QLinearUnary(OnnxNode& node, ModelBuilder& builder, std::string_view name) {
  return Result(node, builder, node.ImportAs(name, {Operand(node, builder, 0)}), 3);
}

Built QLinearSigmoid(OnnxNode& node, ModelBuilder& builder) { return QLinearUnary(node, builder, "Sigmoid"); }
Built QLinearLeakyRelu(OnnxNode& node, ModelBuilder& builder) { return QLinearUnary(node, builder, "LeakyRelu"); }

Built QLinearSoftmax(OnnxNode& node, ModelBuilder& builder) {
  OnnxNode softmax(builder, node.Int("opset", node.opset()), {}, {{"axis", node.Int("axis", -1)}});
  return Result(node, builder, softmax.ImportAs("Softmax", {Operand(node, builder, 0)}), 3);
}

template <bool kGlobal>
Built QLinearPool(OnnxNode& node, ModelBuilder& builder) {
  return OnMap(node, builder, kGlobal ? "GlobalAveragePool" : "AveragePool", {Operand(node, builder, 0)}, 3);
}

Built QLinearReduceMean(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* real, Operand(node, builder, 0));
  const Ints axes = node.List("axes", Sequence(0, real->type().rank()));
  return Result(node, builder, builder.ReduceAxes(Reduce::Kind::kMean, real, axes, node.Flag("keepdims", true)), 3);
}

Built QLinearWhere(OnnxNode& node, ModelBuilder& builder) {
  const Built chosen = Operand(node, builder, 1);
  return Result(node, builder, builder.Broadcasting(Select{}, {node.input(0), chosen, Operand(node, builder, 4)}), 7,
                1);
}

Built DynamicQuantizeMatMul(OnnxNode& node, ModelBuilder& builder) {
  const Built rounded = builder.Add(DynamicQuantize{}, {node.input(0)});
  return WithBias(builder, MatrixProduct(builder, rounded, Operand(node, builder, 1, -1)), node.optional_input(4));
}

// The two scales come from a product, so they may stand in either order. The weights' is the constant.
Built MatMulIntegerToFloat(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(Value* first, node.input(2));
  KILN_ASSIGN_OR_RETURN(Value* second, node.input(3));
  if (first->constant() != nullptr && (second->constant() == nullptr || first->type().element_count() > 1))
    std::swap(first, second);
  const Built a = Decode(builder, node.input(0), {first, node.optional_input(4), -1});
  const Built b = Decode(builder, node.input(1), {second, node.optional_input(5), -1});
  return WithBias(builder, MatrixProduct(builder, a, b), node.optional_input(6));
}

Built QLinearConcat(OnnxNode& node, ModelBuilder& builder) {
  std::vector<Built> parts;
  for (size_t i = 2; i < node.input_count(); i += 3) parts.push_back(Operand(node, builder, i));
  return Result(node, builder, node.ImportAs("Concat", parts), 0, 2);
}

Built QGemm(OnnxNode& node, ModelBuilder& builder) {
  const bool transposed = node.Flag("transB");
  const float alpha = node.Float("alpha", 1);
  OnnxNode gemm(builder, node.opset(), {},
                {{"alpha", alpha}, {"transA", node.Int("transA", 0)}, {"transB", int64_t{transposed}}});
  Built real = gemm.ImportAs("Gemm", {Operand(node, builder, 0), Operand(node, builder, 3, transposed ? 0 : 1),
                                      Bias(node, builder, 6, alpha)});
  return node.optional_input(7) != nullptr ? Result(node, builder, real, 7) : real;
}

constexpr std::string_view kEncodings =
    "Integers of 4 bits or more. Those of 4 cannot be inputs or outputs of the model.";

}  // namespace

OperatorTable QuantizedOperators() {
  return {
      {"ConvInteger", ConvInteger, "Up to three spatial axes."},
      {"DequantizeLinear", DequantizeLinear, kEncodings},
      {"DynamicQuantizeLinear", DynamicQuantizeLinear},
      {"MatMulInteger", MatMulInteger},
      {"QLinearConv", QLinearConv, "Up to three spatial axes."},
      {"QLinearMatMul", QLinearMatMul},
      {"QuantizeLinear", QuantizeLinear, kEncodings},
      {"com.microsoft.DequantizeLinear", DequantizeLinear, kEncodings},
      {"com.microsoft.DynamicQuantizeMatMul", DynamicQuantizeMatMul},
      {"com.microsoft.MatMulIntegerToFloat", MatMulIntegerToFloat},
      {"com.microsoft.QGemm", QGemm},
      {"com.microsoft.QLinearAdd", QLinearArithmetic<kAdd>},
      {"com.microsoft.QLinearAveragePool", QLinearPool<false>},
      {"com.microsoft.QLinearConcat", QLinearConcat},
      {"com.microsoft.QLinearConv", QLinearConv, "Up to three spatial axes."},
      {"com.microsoft.QLinearGlobalAveragePool", QLinearPool<true>},
      {"com.microsoft.QLinearLeakyRelu", QLinearLeakyRelu},
      {"com.microsoft.QLinearMul", QLinearArithmetic<kMul>},
      {"com.microsoft.QLinearReduceMean", QLinearReduceMean},
      {"com.microsoft.QLinearSigmoid", QLinearSigmoid},
      {"com.microsoft.QLinearSoftmax", QLinearSoftmax},
      {"com.microsoft.QLinearWhere", QLinearWhere},
      {"com.microsoft.QuantizeLinear", QuantizeLinear, kEncodings},
  };
}

}  // namespace kiln::onnx_import
