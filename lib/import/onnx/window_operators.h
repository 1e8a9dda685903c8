#pragma once

#include "import/onnx/node.h"
#include "import/windows.h"

namespace kiln::onnx_import {

/// Takes the attributes of a window over `input`, which has `default_size` unless kernel_shape is given.
StatusOr<WindowAxes> ReadPaddedAxes(OnnxNode& node, const Value* input, const Ints& default_size);

}  // namespace kiln::onnx_import
