// `--detect auto`: cuts a model before its own decoding of boxes, and gives the options that describe that decoding.
#pragma once

#include "driver/internal.h"

namespace kiln {

/// What a model's file says beside its graph. See ImportOptions.
struct ModelNotes {
  std::map<std::string, std::string> metadata, tensor_of_node;
};

/// Options that are given already stay. Without `--detect`, it only notes a decoding that could be cut.
StatusOr<CompileOptions> ResolveDetector(Graph& graph, CompileOptions options, const ModelNotes& model,
                                         const CompileHooks& hooks);

}  // namespace kiln
