#include "import/tflite/tensors.h"

#include <algorithm>
#include <limits>

#include "kiln/base/narrow_tensor.h"

namespace kiln::tflite_import {
namespace {

using enum schema::TensorType;

StatusOr<DType> ReadDType(schema::TensorType type) {
  switch (type) {
    case FLOAT32:
      return DType::kFloat32;
    case FLOAT64:
      return DType::kFloat64;
    case UINT8:
      return DType::kUInt8;
    case UINT16:
      return DType::kUInt16;
    case UINT32:
      return DType::kUInt32;
    case UINT64:
      return DType::kUInt64;
    case INT8:
      return DType::kInt8;
    case INT16:
      return DType::kInt16;
    case RESOURCE:  // The number of a variable.
    case INT32:
      return DType::kInt32;
    case INT64:
      return DType::kInt64;
    case BOOL:
      return DType::kBool;
    default:
      return Unsupported("element type %s (%d) is not supported", EnumNameTensorType(type), static_cast<int>(type));
  }
}

StatusOr<std::optional<Quantization>> ReadQuantization(const schema::Tensor& tensor, DType dtype) {
  const schema::QuantizationParameters* stated = tensor.quantization();
  if (stated == nullptr || IsFloat(dtype) || dtype == DType::kBool) return std::nullopt;
  if (stated->other_scheme() != 0) return Unsupported("only one scale, or one for each channel, is supported");
  // Converters write no scale, or a scale of 0, for plain integers.
  const size_t count = flatbuffers::VectorLength(stated->scale());
  if (count == 0 || (count == 1 && stated->scale()->Get(0) == 0)) return std::nullopt;

  Quantization quantization{{stated->scale()->begin(), stated->scale()->end()}};
  // A scale of 0 makes a dead channel's values 0, and the smallest scale does the same to within rounding.
  std::ranges::replace(quantization.scales, 0.0F, std::numeric_limits<float>::min());
  for (size_t i = 0; i < flatbuffers::VectorLength(stated->zero_point()); ++i) {
    // The verifier does not insist that these are aligned.
    const auto zero_point = ByteReader({stated->zero_point()->Data() + 8 * i, 8}).Read<int64_t>();
    if (!std::in_range<int32_t>(zero_point)) return Invalid("zero point %d is out of range", zero_point);
    quantization.zero_points.push_back(static_cast<int32_t>(zero_point));
  }
  if (std::vector<int32_t>& zeros = quantization.zero_points; zeros.size() <= 1) {
    zeros = std::vector(count, zeros.empty() ? 0 : zeros[0]);
  }
  // Old converters gave a bias the axis of its weights.
  if (count > 1 && flatbuffers::VectorLength(tensor.shape()) > 1) quantization.axis = stated->axis();
  return quantization;
}

// Two to a byte, the first in the low half.
StatusOr<Tensor> FromNibbles(const TensorType& type, ByteView bytes) {
  KILN_ASSIGN_OR_RETURN(const Tensor packed, Tensor::FromBytes({DType::kUInt8, {std::ssize(bytes)}}, bytes));
  return UnpackBits(packed, 4, type, type.element_count(), CeilDiv(type.element_count(), 2));
}

std::vector<int64_t> ReadIndexList(schema::IndexList type, const void* list) {
  if (list == nullptr) return {};
  switch (type) {
    case schema::IndexList::Int32List:
      return ToInts(static_cast<const schema::Int32List*>(list)->values());
    case schema::IndexList::UInt16List:
      return ToInts(static_cast<const schema::UInt16List*>(list)->values());
    case schema::IndexList::UInt8List:
      return ToInts(static_cast<const schema::UInt8List*>(list)->values());
    default:
      return {};
  }
}

Status DamagedSparsity() { return Invalid("its sparse layout does not fit its shape and values"); }

// A sparse tensor is a tree with a level for each axis, and then one for each axis of its blocks. This gives the
// distance in the dense tensor between neighbours at each level.
StatusOr<Shape> LevelStrides(const schema::SparsityParameters& sparsity, const Shape& shape) {
  const Permutation order = ToInts(sparsity.order());
  const std::vector<int64_t> blocked = ToInts(sparsity.blocked_axes());
  if (order.size() != shape.size() + blocked.size() || order.size() != flatbuffers::VectorLength(sparsity.levels()) ||
      !IsPermutation(order)) {
    return DamagedSparsity();
  }
  Shape strides = Strides(shape);
  Shape left = shape;
  for (const int64_t axis : blocked) {
    const int64_t block = sparsity.levels()->Get(Inverse(order)[strides.size()])->dense_size();
    if (axis < 0 || axis >= std::ssize(shape) || block < 1 || block > left[axis]) return DamagedSparsity();
    strides.push_back(strides[axis]);
    strides[axis] *= block;
    left[axis] /= block;
  }
  return Permute(strides, order);
}

StatusOr<Bytes> Densify(const schema::SparsityParameters& sparsity, const Shape& shape, int64_t width,
                        ByteView values) {
  KILN_ASSIGN_OR_RETURN(const Shape strides, LevelStrides(sparsity, shape));
  const int64_t count = ElementCount(shape);
  std::vector<int64_t> offsets = {0};
  for (size_t depth = 0; depth < strides.size(); ++depth) {
    const schema::SparseLevel& level = *sparsity.levels()->Get(depth);
    const std::vector<int64_t> segments = ReadIndexList(level.segments_type(), level.segments());
    const std::vector<int64_t> indices = ReadIndexList(level.indices_type(), level.indices());
    const bool compressed = level.compressed();
    if (compressed && (segments.size() <= offsets.size() || segments[0] < 0 || !std::ranges::is_sorted(segments) ||
                       segments.back() > std::ssize(indices))) {
      return DamagedSparsity();
    }
    std::vector<int64_t> children;
    for (size_t parent = 0; parent < offsets.size(); ++parent) {
      const int64_t end = compressed ? segments[parent + 1] : level.dense_size();
      for (int64_t i = compressed ? segments[parent] : 0; i < end; ++i) {
        children.push_back(offsets[parent] + (compressed ? indices[i] : i) * strides[depth]);
        if (children.back() < 0 || children.back() >= count || std::ssize(children) > count) return DamagedSparsity();
      }
    }
    offsets = std::move(children);
  }
  if (std::ssize(values) != std::ssize(offsets) * width) return DamagedSparsity();
  Bytes dense(count * width);
  for (size_t i = 0; i < offsets.size(); ++i)
    std::ranges::copy(values.subspan(i * width, width), dense.begin() + offsets[i] * width);
  return dense;
}

}  // namespace

StatusOr<Encoding> ReadEncoding(const schema::Tensor& tensor) {
  KILN_ASSIGN_OR_RETURN(const DType dtype, ReadDType(tensor.type()));
  KILN_ASSIGN_OR_RETURN(std::optional<Quantization> quantization, ReadQuantization(tensor, dtype));
  return Encoding{dtype, std::move(quantization)};
}

Built Encoded(ModelBuilder& builder, const Built& value, const Encoding& encoding) {
  KILN_RETURN_IF_ERROR(value.status());
  // Where only one side has a scale, TFLite's kernels copy the stored integers.
  const TensorType& type = (*value)->type();
  if (type.dtype == encoding.dtype && !(type.quantization && encoding.quantization)) {
    return builder.Reinterpreted(value, encoding.quantization);
  }
  if (encoding.quantization) return builder.Quantized(value, encoding.dtype, *encoding.quantization);
  return builder.Cast(value, encoding.dtype);
}

StatusOr<ByteView> StoredBytes(const flatbuffers::Vector<uint8_t>* within, uint64_t offset, uint64_t size,
                               ByteView file) {
  if (offset <= 1) return within != nullptr ? ByteView(within->data(), within->size()) : ByteView();
  if (offset > file.size() || size > file.size() - offset) {
    return Invalid("its data lies past the end of the file, which may be truncated; export or download it again");
  }
  return file.subspan(offset, size);
}

StatusOr<Tensor> ReadConstant(const schema::Tensor& tensor, ByteView file) {
  const bool halves = tensor.type() == FLOAT16 || tensor.type() == BFLOAT16;
  const bool nibbles = tensor.type() == INT4;
  TensorType type{.shape = ToInts(tensor.shape())};
  KILN_ASSIGN_OR_RETURN(type.dtype, ReadDType(halves    ? FLOAT32
                                              : nibbles ? INT8
                                                        : tensor.type()));
  KILN_ASSIGN_OR_RETURN(type.quantization, ReadQuantization(tensor, type.dtype));
  KILN_RETURN_IF_ERROR(Validate(type));

  KILN_ASSIGN_OR_RETURN(const schema::Buffer* buffer,
                        At(schema::GetModel(file.data())->buffers(), tensor.buffer(), "buffer"));
  KILN_ASSIGN_OR_RETURN(ByteView bytes, StoredBytes(buffer->data(), buffer->offset(), buffer->size(), file));
  Bytes dense;
  if (tensor.sparsity() != nullptr) {
    if (nibbles) return Unsupported("sparse 4-bit values are not supported");
    KILN_ASSIGN_OR_RETURN(dense, Densify(*tensor.sparsity(), type.shape, halves ? 2 : SizeOf(type.dtype), bytes));
    bytes = dense;
  }
  if (bytes.empty() && type.element_count() > 0)
    return Invalid("the file has no values for it, and no node computes it");
  if (!halves) return nibbles ? FromNibbles(type, bytes) : Tensor::FromBytes(type, bytes);
  KILN_ASSIGN_OR_RETURN(const Tensor codes, Tensor::FromBytes({DType::kInt16, type.shape}, bytes));
  return Widen({tensor.type() == BFLOAT16 ? NarrowTensor::Format::kBFloat16 : NarrowTensor::Format::kFloat16, codes});
}

}  // namespace kiln::tflite_import
