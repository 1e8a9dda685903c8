#pragma once

#include "import/onnx/tensors.h"

namespace kiln::onnx_import {

/// ONNX Runtime's dynamic quantiser spells a layer as an integer product, a cast, and a multiply by two scales. This
/// makes those three nodes a float product of dequantised operands, which is the form that a target can see through.
void RestateDynamicProducts(kiln_onnx::GraphProto& graph);

}  // namespace kiln::onnx_import
