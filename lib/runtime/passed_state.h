#pragma once

#include <memory>

#include "kiln/runtime/program.h"

namespace kiln {

/// Wraps a file that passes its state in and out, so that its sessions carry that over and hide it from their callers.
StatusOr<std::unique_ptr<Program::Backend>> CarryingState(std::unique_ptr<Program::Backend> file);

}  // namespace kiln
