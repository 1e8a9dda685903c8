#pragma once

#include "import/onnx/node.h"

namespace kiln::onnx_import {

/// The real values of constant bytes that have a constant scale for each `block` along `axis`. `zeros` may be null.
Built DecodeBlocks(ModelBuilder& builder, const Value* codes, const Value* scales, const Value* zeros, int64_t axis,
                   int64_t block);

}  // namespace kiln::onnx_import
