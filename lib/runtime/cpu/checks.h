// The kernels check nothing, so a step's command is checked against its buffers once, on loading.
#pragma once

#include "runtime/cpu/command.h"

namespace kiln::cpu {

/// Whether running the command touches nothing outside the step's buffers.
bool FitsItsBuffers(const KernelCommand& command, const Step& step);

/// Whether its own fields are in range. No window may lie wholly in the padding, so every row has a receptive field.
bool HasSoundRows(const kernels::BandLayer& layer);

}  // namespace kiln::cpu
