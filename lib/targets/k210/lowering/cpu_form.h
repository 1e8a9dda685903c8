// What the KPU has taken can still go to the CPU: to make the file smaller, or because it has no tiles.
#pragma once

#include "targets/k210/lowering/epilogue.h"

namespace kiln::k210::lowering {

/// The CPU's way to do an operation of one operand, on bytes.
struct CpuForm {
  /// Without the copies between the memories.
  double microseconds;
  int64_t file_bytes;
  /// From the operand to the result, both in main memory.
  std::function<StatusOr<Value*>(Emitter&, Value*, std::string_view reason)> emit;
};

/// The tail is uniform, and `stencil` is the convolution with it.
CpuForm ConvolutionOnCpu(NodeRef<Conv2D> conv, const Epilogue& epilogue, const Stencil& stencil);

/// Each reads the one before.
CpuForm TakesOnCpu(std::vector<Node*> takes);

}  // namespace kiln::k210::lowering
