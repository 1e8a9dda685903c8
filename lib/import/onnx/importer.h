#pragma once

#include "kiln/import/import.h"

namespace kiln::onnx_import {

struct ParsedModel;

/// If the file has no owner to keep its bytes alive, the weights are copied at once.
StatusOr<std::shared_ptr<const ParsedModel>> Parse(const MappedFile& file);
StatusOr<Graph> Import(const ParsedModel& parsed, const ImportOptions& options);

}  // namespace kiln::onnx_import
