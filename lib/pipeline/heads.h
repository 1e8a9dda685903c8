// Works out from the shapes of a detector's outputs where each head's cells lie.
#pragma once

#include "pipeline/settings.h"

namespace kiln::pipeline {

struct Heads {
  /// The tensors that its views read are `outputs`, in that order.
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

/// Traces each view back through data movement, dequantisation and a sigmoid or softmax, to the earliest tensor in
/// which its cells can still be read with strides.
StatusOr<Reading> AtSource(const Reading& reading);

/// The first image among the inputs, and its size.
StatusOr<const TensorInfo*> FirstImage(std::span<const TensorInfo> inputs);
StatusOr<Extent> ImageSize(std::span<const TensorInfo> inputs);

}  // namespace kiln::pipeline
