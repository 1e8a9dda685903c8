// ONNX's encodings of types and constant data.
#pragma once

#include <kiln_onnx.pb.h>

#include "kiln/base/tensor.h"

namespace kiln::onnx_import {

StatusOr<DType> ReadDType(int32_t element_type);
StatusOr<Tensor> ReadTensor(const kiln_onnx::TensorProto& proto);

}  // namespace kiln::onnx_import
