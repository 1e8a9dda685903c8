#pragma once

#include <memory>

#include "kiln/runtime/program.h"

namespace kiln {

/// Wraps a program whose state is explicit inputs and outputs, so that its sessions feed those back and hide them.
StatusOr<std::unique_ptr<Program::Backend>> CarryingState(std::unique_ptr<Program::Backend> file);

}  // namespace kiln
