#include "import/onnx/tensors.h"

namespace kiln::onnx_import {
namespace {

using kiln_onnx::TensorProto;

template <class Repeated>
StatusOr<Tensor> FromList(const Shape& shape, const Repeated& values) {
  return Tensor::FromBytes({DTypeOf<typename Repeated::value_type>(), shape}, AsBytes(values));
}

}  // namespace

StatusOr<DType> ReadDType(int32_t element_type) {
  switch (element_type) {
    case TensorProto::FLOAT:
      return DType::kFloat32;
    case TensorProto::UINT8:
      return DType::kUInt8;
    case TensorProto::INT8:
      return DType::kInt8;
    case TensorProto::INT32:
      return DType::kInt32;
    case TensorProto::INT64:
      return DType::kInt64;
    default:
      return Unsupported("element type %s is not supported", TensorProto::DataType_IsValid(element_type)
                                                                 ? TensorProto::DataType_Name(element_type)
                                                                 : std::to_string(element_type));
  }
}

StatusOr<Tensor> ReadTensor(const TensorProto& proto) {
  KILN_ASSIGN_OR_RETURN(const DType dtype, ReadDType(proto.data_type()));
  if (proto.data_location() == TensorProto::EXTERNAL) {
    return Unsupported("its data is in another file; save the model with its weights inside");
  }
  const Shape shape(proto.dims().begin(), proto.dims().end());
  if (proto.has_raw_data()) return Tensor::FromBytes({dtype, shape}, AsBytes(proto.raw_data()));
  if (dtype == DType::kFloat32) return FromList(shape, proto.float_data());
  if (dtype == DType::kInt64) return FromList(shape, proto.int64_data());
  // Narrower integers are listed one to an int32.
  KILN_ASSIGN_OR_RETURN(const Tensor wide, FromList(shape, proto.int32_data()));
  return CastTo(wide, dtype);
}

}  // namespace kiln::onnx_import
