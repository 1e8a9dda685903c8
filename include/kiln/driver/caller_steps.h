#pragma once

#include "kiln/runtime/program.h"

namespace kiln {

/// A kmodel cannot hold preprocessing such as resizing, nor postprocessing such as box decoding and NMS. This gives a
/// program that runs them around it on the CPU, and so takes and gives what a .kiln with the same options would. A
/// program that leaves nothing to its caller comes back as it is.
StatusOr<Program> WithCallerSteps(const Program& program);

/// The same with only the tail that the file lacks, if any, so that it gives the source model's outputs.
StatusOr<Program> WithTail(const Program& program);

}  // namespace kiln
