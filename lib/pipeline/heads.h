// Works out from the shapes of a detector's outputs where each head's cells lie.
#pragma once

#include "pipeline/settings.h"

namespace kiln::pipeline {

struct Heads {
  /// Its tensors are these outputs, in this order.
  DetPost post;
  std::vector<size_t> outputs;
  /// See DecodeBoxes::heads.
  std::vector<float> geometry;
};

StatusOr<Heads> FindHeads(const Settings& settings, Extent input, std::span<const TensorInfo> outputs);

}  // namespace kiln::pipeline
