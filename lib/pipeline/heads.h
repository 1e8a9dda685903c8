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

/// A detector, and the tensors that its views read.
struct Reading {
  DetPost post;
  std::vector<Value*> tensors;
};

/// The same cells in the earliest tensors that they are only copied, dequantised or put through a sigmoid or softmax
/// from.
StatusOr<Reading> AtSource(const Reading& reading);

/// The first image among the inputs, and its size.
StatusOr<const TensorInfo*> FirstImage(std::span<const TensorInfo> inputs);
StatusOr<Extent> ImageSize(std::span<const TensorInfo> inputs);

}  // namespace kiln::pipeline
