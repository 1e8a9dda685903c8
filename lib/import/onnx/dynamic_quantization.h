#pragma once

#include "import/onnx/tensors.h"

namespace kiln::onnx_import {

/// ONNX Runtime's dynamic quantiser spells a layer as an integer product, a cast, and a multiply by two scales. This
/// makes the last a float product of dequantised operands, which a target can see through. The other two are then
/// imported only if something else reads them.
void RestateDynamicProducts(kiln_onnx::GraphProto& graph);

}  // namespace kiln::onnx_import
