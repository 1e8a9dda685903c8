// A model's signatures: each is a subgraph, with names of its own for the inputs and outputs.
#pragma once

#include <map>
#include <string>

#include "import/tflite/tensors.h"

namespace kiln::tflite_import {

struct Signature {
  int64_t subgraph = 0;
  /// The number of a tensor, by the signature's name for it.
  std::map<std::string, int64_t> inputs, outputs;
  /// For messages, the keys of the other signatures. Empty if there are none.
  std::string others;
};

/// The one that the options name, or else the first subgraph, as in LiteRT. The user is told if others are left out.
StatusOr<Signature> ChooseSignature(const schema::Model& model, const ImportOptions& options);

}  // namespace kiln::tflite_import
