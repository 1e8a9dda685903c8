#pragma once

#include "import/onnx/tensors.h"

namespace kiln::onnx_import {

/// ONNX Runtime's dynamic quantiser writes a layer as an integer product, a cast, and a multiply by two scales. This
/// rewrites the multiply as a float product of dequantised operands (QDQ form), which a target can match. The integer
/// product and the cast are then imported only if something else reads them.
void RestateDynamicProducts(kiln_onnx::GraphProto& graph);

}  // namespace kiln::onnx_import
