// ONNX's element types, by their numbers in TensorProto.DataType.
#pragma once

#include "kiln/base/type.h"

namespace kiln::onnx_import {

/// Whether it is float16 or bfloat16, which are held and computed as float32.
bool IsHeldAsFloat32(int64_t element_type);

/// "FLOAT16" and so on.
std::string ElementTypeName(int64_t element_type);

StatusOr<DType> ReadDType(int64_t element_type);

inline constexpr int64_t kBfloat16 = 16, kUInt4 = 21, kInt4 = 22;

constexpr bool HasFourBits(int64_t element_type) { return element_type == kUInt4 || element_type == kInt4; }

}  // namespace kiln::onnx_import
