#pragma once

#include <functional>
#include <map>
#include <string>

#include "kiln/ir/graph.h"

namespace kiln {

struct ImportOptions {
  /// Shapes by input name, in the model's own layout. The empty name stands for a model's only input.
  std::map<std::string, Shape> input_shapes;
  /// Optional. Told of each choice that was made for the user, such as a batch size.
  std::function<void(const std::string& message)> on_note;
};

/// Reads an ONNX or TFLite model; the contents tell which. The error for a model with unsupported nodes lists them all.
StatusOr<Graph> ImportModel(ByteView bytes, const ImportOptions& options = {});

}  // namespace kiln
