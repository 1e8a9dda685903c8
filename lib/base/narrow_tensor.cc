#include "kiln/base/narrow_tensor.h"

namespace kiln {
namespace {

using Format = NarrowTensor::Format;

Status Check(const NarrowTensor& narrow) {
  const Shape& shape = narrow.codes.shape();
  KILN_RETURN_IF_ERROR(Validate({DType::kFloat32, shape}));
  if (narrow.codes.type() != TensorType{narrow.is_integer() ? DType::kUInt8 : DType::kInt16, shape})
    return Invalid("%s does not hold %s values", ToString(narrow.codes.type()), Name(narrow.format));
  if (!narrow.is_integer()) return OkStatus();
  const auto is_size = [](int64_t size) { return size >= 1 && size <= kMaxTensorBytes; };
  if (narrow.block.size() != shape.size() || !std::ranges::all_of(narrow.block, is_size))
    return Invalid("blocks of %s do not fit weights of %s", ToString(narrow.block), ToString(shape));
  Shape blocks = shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) blocks[axis] = CeilDiv(shape[axis], narrow.block[axis]);
  if (narrow.scales.type() == TensorType{DType::kFloat32, blocks} &&
      narrow.zeros.type() == TensorType{DType::kUInt8, blocks})
    return OkStatus();
  return Invalid("weights of %s in blocks of %s need %s scales and zero points, but have %s and %s", ToString(shape),
                 ToString(narrow.block), ToString(blocks), ToString(narrow.scales.type()),
                 ToString(narrow.zeros.type()));
}

Tensor DecodeBlocks(const NarrowTensor& narrow) {
  const Tensor codes = narrow.codes.Made(), scales = narrow.scales.Made(), zeros = narrow.zeros.Made();
  const Shape shape = WithRank(codes.shape(), 1), block = WithRank(narrow.block, 1);
  const Shape strides = Strides(WithRank(scales.shape(), 1));
  const int mask = narrow.format == Format::kUInt4 ? 15 : UINT8_MAX;
  Tensor real(TensorType{DType::kFloat32, codes.shape()});
  const uint8_t* code = codes.bytes().data();
  float* value = real.mutable_values<float>().data();
  ForEachIndex(Shape(shape.begin(), shape.end() - 1), [&](const Shape& row) {
    int64_t at = 0;
    for (size_t axis = 0; axis < row.size(); ++axis) at += row[axis] / block[axis] * strides[axis];
    for (int64_t left = shape.back(); left > 0; left -= block.back(), ++at) {
      const float scale = scales.values<float>()[at];
      const int zero = zeros.bytes()[at];
      for (int64_t i = std::min(left, block.back()); i > 0; --i)
        *value++ = scale * static_cast<float>((*code++ & mask) - zero);
    }
  });
  return real;
}

Tensor Decode(const NarrowTensor& narrow) {
  if (narrow.is_integer()) return DecodeBlocks(narrow);
  return FromHalves(narrow.codes.shape(), narrow.codes.Made().bytes(), narrow.format == Format::kBFloat16).value();
}

uint64_t OriginOf(const NarrowTensor& narrow) {
  Bytes parts;
  Append(parts, narrow.format);
  AppendBytes(parts, AsBytes(narrow.codes.shape()));
  AppendBytes(parts, AsBytes(narrow.block));
  for (const Tensor* part : {&narrow.codes, &narrow.scales, &narrow.zeros}) {
    const std::optional<uint64_t> origin = part->origin();
    Append(parts, origin ? *origin : Fingerprint(part->bytes()));
  }
  return Fingerprint(parts);
}

}  // namespace

std::string_view Name(Format format) {
  constexpr std::string_view kNames[] = {"float16", "bfloat16", "uint8", "uint4"};
  return kNames[static_cast<int>(format)];
}

StatusOr<Tensor> Widen(const NarrowTensor& narrow) {
  KILN_RETURN_IF_ERROR(Check(narrow));
  if (narrow.codes.size() < NarrowTensor::kLeastElements) return Decode(narrow);
  const auto kept = std::make_shared<const NarrowTensor>(narrow);
  return Tensor::Deferred(
      {DType::kFloat32, narrow.codes.shape()}, OriginOf(narrow), [kept] { return Decode(*kept); }, kept);
}

Tensor AsUnsignedCodes(const Tensor& integers, int bits) {
  const TensorType type{DType::kUInt8, integers.shape()};
  if (integers.dtype() == DType::kUInt8) return integers.ViewAs(type);
  return Tensor::DerivedFrom(integers, ToBytes(bits), type, [=](const Tensor& from) {
    Tensor codes(type);
    std::ranges::transform(from.bytes(), codes.mutable_bytes().begin(),
                           [=](uint8_t code) { return static_cast<uint8_t>(code + (1 << (bits - 1))); });
    return codes;
  });
}

NarrowTensor AsNarrow(const Tensor& quantized) {
  const Quantization encoding = AsUnsigned(quantized.type()).quantization.value_or(Quantization::PerTensor(1, 0));
  Shape block = quantized.shape(), blocks(block.size(), 1);
  if (encoding.per_axis()) std::swap(block[encoding.axis], blocks[encoding.axis]);
  return {Format::kUInt8, AsUnsignedCodes(quantized, 8), block, Tensor::Of(blocks, encoding.scales),
          CastTo(Tensor::Of(blocks, encoding.zero_points), DType::kUInt8)};
}

StatusOr<Tensor> UnpackBits(const Tensor& packed, int bits, const TensorType& type, int64_t run, int64_t run_bytes) {
  KILN_RETURN_IF_ERROR(Validate(type));
  const int64_t runs = run > 0 ? type.element_count() / run : 0;
  if (packed.type().byte_size() != runs * run_bytes || run * bits > 8 * run_bytes)
    return Invalid("%d bytes do not hold %s values of %d bits", packed.type().byte_size(), ToString(type.shape), bits);
  return Tensor::DerivedFrom(packed, AsBytes(Shape{bits, run, run_bytes}), type, [=](const Tensor& from) {
    Tensor values(type);
    const int mask = (1 << bits) - 1, sign = type.dtype == DType::kInt8 ? 1 << (bits - 1) : 0;
    uint8_t* to = values.mutable_bytes().data();
    for (int64_t r = 0; r < runs; ++r) {
      const uint8_t* const bytes = &from.bytes()[r * run_bytes];
      for (int64_t bit = 0; bit < run * bits; bit += bits)
        *to++ = static_cast<uint8_t>(((bytes[bit / 8] >> bit % 8 & mask) ^ sign) - sign);
    }
    return values;
  });
}

NarrowTensor Transposed(const NarrowTensor& narrow, const Permutation& permutation) {
  const Tensor codes = Transposed(narrow.codes, permutation);
  if (!narrow.is_integer()) return {narrow.format, codes};
  return {narrow.format, codes, Permute(narrow.block, permutation), Transposed(narrow.scales, permutation),
          Transposed(narrow.zeros, permutation)};
}

}  // namespace kiln
