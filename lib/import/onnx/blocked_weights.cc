// Block-wise weight-only quantisation to 2, 4 or 8 bits, as in language models. These stay narrow weights.
#include "import/onnx/blocked_weights.h"

#include "import/onnx/values.h"
#include "kiln/base/narrow_tensor.h"

namespace kiln::onnx_import {
namespace {

// `codes` and `zeros` are unsigned. Scales and zeros may be flat.
Built Blocked(ModelBuilder& builder, int bits, const Tensor& codes, const Tensor& scales, const Tensor& zeros,
              int64_t axis, int64_t size) {
  Shape block(codes.shape().size(), 1), blocks = codes.shape();
  block[axis] = size;
  blocks[axis] = CeilDiv(blocks[axis], size);
  const auto fitted = [&](const Tensor& tensor) {
    const bool is_flat = tensor.shape() == Shape{ElementCount(blocks)};
    return is_flat ? tensor.ViewAs(tensor.type().WithShape(blocks)) : tensor;
  };
  KILN_ASSIGN_OR_RETURN(const Tensor real,
                        Widen({bits <= 4 ? NarrowTensor::Format::kUInt4 : NarrowTensor::Format::kUInt8, codes, block,
                               fitted(scales), fitted(zeros)}));
  return builder.Constant(real);
}

Tensor ZerosLike(const Tensor& scales, int zero) {
  Tensor zeros(TensorType{DType::kUInt8, scales.shape()});
  std::ranges::fill(zeros.mutable_bytes(), zero);
  return zeros;
}

Status CheckBlockSize(int64_t block) {
  return block >= 1 && block <= kMaxTensorBytes ? OkStatus() : Invalid("block_size cannot be %d", block);
}

// ONNX Runtime's form: each row of codes, and of zero points, is packed into bytes of its own.
struct PackedRows {
  int bits;
  int64_t block;
  Tensor codes, scales;
  const Value* zeros;

  static StatusOr<PackedRows> Of(OnnxNode& node, size_t codes_index) {
    const int64_t bits = node.Int("bits", 4), block = node.Int("block_size", 128);
    if (bits != 2 && bits != 4 && bits != 8) return Unsupported("weights must have 2, 4 or 8 bits, not %d", bits);
    KILN_RETURN_IF_ERROR(CheckBlockSize(block));
    KILN_ASSIGN_OR_RETURN(const Tensor codes, Constant(node.input(codes_index), "weights"));
    KILN_ASSIGN_OR_RETURN(const Tensor scales, Constant(node.input(2), "scales"));
    if (codes.dtype() != DType::kUInt8 || codes.shape().empty()) return Invalid("the weights must be packed in uint8");
    return PackedRows{static_cast<int>(bits), block, codes, scales, node.optional_input(3)};
  }

  static StatusOr<Tensor> Constant(const Built& value, std::string_view role) {
    KILN_RETURN_IF_ERROR(value.status());
    if ((*value)->constant() == nullptr) return Unsupported("the %s must be constants", role);
    return *(*value)->constant();
  }

  Built Decode(ModelBuilder& builder, const Shape& shape, int64_t row_bytes) const {
    KILN_ASSIGN_OR_RETURN(const Tensor unpacked,
                          UnpackBits(codes, bits, {DType::kUInt8, shape}, shape.back(), row_bytes));
    const int64_t last = std::ssize(shape) - 1;
    if (zeros == nullptr)
      return Blocked(builder, bits, unpacked, scales, ZerosLike(scales, 1 << (bits - 1)), last, block);
    if (zeros->constant() == nullptr || zeros->type().dtype != DType::kUInt8)
      return Unsupported("the zero points must be constant integers");
    Shape blocks = shape;
    blocks.back() = CeilDiv(shape.back(), block);
    KILN_ASSIGN_OR_RETURN(const Tensor points, UnpackBits(*zeros->constant(), bits, {DType::kUInt8, blocks},
                                                          blocks.back(), CeilDiv(blocks.back() * bits, 8)));
    return Blocked(builder, bits, unpacked, scales, points, last, block);
  }
};

Built MatMulNBits(OnnxNode& node, ModelBuilder& builder) {
  node.Ignore("accuracy_level");  // It is a lower bound on precision, which float32 always meets.
  if (node.Int("weight_prepacked", 0) != 0) return Unsupported("weights that are packed for a GPU are not supported");
  if (node.optional_input(4) != nullptr) return Unsupported("g_idx is not supported; quantise without act-order");
  KILN_ASSIGN_OR_RETURN(const PackedRows rows, PackedRows::Of(node, 1));
  const Shape shape = {node.Int("N", 0), node.Int("K", 0)};
  KILN_RETURN_IF_ERROR(Validate({DType::kFloat32, shape}));
  KILN_ASSIGN_OR_RETURN(Value* weights, rows.Decode(builder, shape, RoundUp(shape[1], rows.block) * rows.bits / 8));

  KILN_ASSIGN_OR_RETURN(Value* input, node.input());
  Shape result = input->shape();
  if (result.empty() || result.back() != shape[1])
    return Invalid("cannot multiply %s by weights with K = %d", ToString(result), shape[1]);
  result.back() = shape[0];
  const Built sums = builder.Add(Dense{}, {builder.ReshapeTo(input, {-1, shape[1]}), weights,
                                           builder.BiasOrZeros(node.optional_input(5), weights)});
  return builder.ReshapeTo(sums, result);
}

// bitsandbytes' FP4 and NF4: each code is a fraction of its block's largest magnitude. The high nibble comes first.
Built MatMulBnb4(OnnxNode& node, ModelBuilder& builder) {
  constexpr float kFp4[] = {0, 1 / 192.0F, 2 / 3.0F, 1, 1 / 3.0F, 0.5F, 1 / 6.0F, 0.25F};  // Bit 3 is the sign.
  constexpr float kNf4[] = {
      -1,         -0.6961928F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.091050036F, 0,
      0.0795803F, 0.1609302F,  0.2461123F,   0.33791524F,  0.44070983F,  0.562617F,    0.72295684F,   1};
  node.Ignore("training_mode");
  const int64_t block = node.Int("block_size", 0);
  KILN_RETURN_IF_ERROR(CheckBlockSize(block));
  KILN_ASSIGN_OR_RETURN(const Tensor codes, PackedRows::Constant(node.input(1), "weights"));
  KILN_ASSIGN_OR_RETURN(const Tensor largest, PackedRows::Constant(node.input(2), "scales"));
  const TensorType type{.shape = {node.Int("N", 0), node.Int("K", 0)}};
  KILN_RETURN_IF_ERROR(Validate(type));
  if (std::ssize(codes.bytes()) != CeilDiv(type.element_count(), 2) ||
      largest.size() != CeilDiv(type.element_count(), block))
    return Invalid("its codes and scales do not fit weights of %s", ToString(type.shape));
  const bool is_nf4 = node.Flag("quant_type");
  const std::vector<float> scales = RealValues(largest);
  Tensor weights(type);
  for (int64_t i = 0; float& weight : weights.mutable_values<float>()) {
    const int code = codes.bytes()[i / 2] >> (i % 2 == 0 ? 4 : 0) & 15;
    weight = scales[i++ / block] * (is_nf4 ? kNf4[code] : code < 8 ? kFp4[code] : -kFp4[code - 8]);
  }
  return MatrixProduct(builder, node.input(),
                       builder.Constant(node.Flag("transB", true) ? Transposed(weights, {1, 0}) : weights));
}

Built GatherBlockQuantized(OnnxNode& node, ModelBuilder& builder) {
  KILN_ASSIGN_OR_RETURN(const Value* data, node.input(0));
  const int64_t rank = data->type().rank();
  KILN_ASSIGN_OR_RETURN(const int64_t gather_axis, ResolveAxis(node.Int("gather_axis", 0), rank));
  KILN_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(node.Int("quantize_axis", 1), rank));
  if (builder.four_bit_values.contains(data)) {
    node.Ignore("bits");
    KILN_ASSIGN_OR_RETURN(const Value* scales, node.input(2));
    const Built table = DecodeBlocks(builder, data, scales, node.optional_input(3), axis, node.Int("block_size", 128));
    return builder.Add(Gather{gather_axis}, {table, node.input(1)});
  }
  if (axis != rank - 1) return Unsupported("packed bytes must be quantised along their last axis");
  KILN_ASSIGN_OR_RETURN(const PackedRows rows, PackedRows::Of(node, 0));
  Shape shape = data->shape();
  shape.back() *= 8 / rows.bits;
  return builder.Add(Gather{gather_axis}, {rows.Decode(builder, shape, data->shape().back()), node.input(1)});
}

}  // namespace

Built DecodeBlocks(ModelBuilder& builder, const Value* codes, const Value* scales, const Value* zeros, int64_t axis,
                   int64_t block) {
  KILN_RETURN_IF_ERROR(CheckBlockSize(block));
  if (scales->constant() == nullptr || (zeros != nullptr && zeros->constant() == nullptr))
    return Unsupported("the scales and zero points must be constants");
  if (zeros != nullptr && zeros->type().dtype != codes->type().dtype)
    return Invalid("the zero points must have the type of the weights");
  const int bits = builder.four_bit_values.contains(codes) ? 4 : 8;
  const Tensor points = zeros != nullptr
                            ? AsUnsignedCodes(*zeros->constant(), bits)
                            : ZerosLike(*scales->constant(), codes->type().dtype == DType::kInt8 ? 1 << (bits - 1) : 0);
  return Blocked(builder, bits, AsUnsignedCodes(*codes->constant(), bits), *scales->constant(), points, axis, block);
}

OperatorTable BlockedWeightOperators() {
  return {
      {"com.microsoft.GatherBlockQuantized", GatherBlockQuantized,
       "Integer data. An index outside the table is an error."},
      {"com.microsoft.MatMulBnb4", MatMulBnb4, "The weights become float32."},
      {"com.microsoft.MatMulNBits", MatMulNBits, "Constant weights, integer zero points, and no `g_idx`."},
  };
}

}  // namespace kiln::onnx_import
