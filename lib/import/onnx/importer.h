#pragma once

#include "kiln/import/import.h"

namespace kiln::onnx_import {

StatusOr<Graph> Import(ByteView bytes, const ImportOptions& options);

}  // namespace kiln::onnx_import
