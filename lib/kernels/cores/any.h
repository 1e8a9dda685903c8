// The Cortex-M3, and source that is tuned for no core.
#pragma once

#include "kernels/cores/plain.h"

namespace kiln::kernels {

using Core = Plain;

}  // namespace kiln::kernels
