// The CPU fallback for an operation that was placed on the KPU. It is used to make the file smaller, or if the
// operation does not fit KPU RAM and cannot be tiled.
#pragma once

#include "targets/k210/lowering/epilogue.h"

namespace kiln::k210::lowering {

/// An operation of one quantised operand as the CPU would run it, with its cost.
struct CpuForm {
  /// Without the copies between the memories.
  double microseconds;
  int64_t file_bytes;
  /// Adds the nodes from the operand to the result, both in main memory.
  std::function<StatusOr<Value*>(Emitter&, Value*, std::string_view reason)> emit;
};

/// The epilogue must be uniform. `stencil` is the convolution with that epilogue.
CpuForm ConvolutionOnCpu(NodeRef<Conv2D> conv, const Epilogue& epilogue, const Stencil& stencil);

/// A chain of takes, each of which reads the one before.
CpuForm TakesOnCpu(std::vector<Node*> takes);

}  // namespace kiln::k210::lowering
