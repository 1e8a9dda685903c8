// The runtime's core, which runs the packing of any. Generated source replaces this file with its own core.
#pragma once

#include "kernels/cores/reference.h"

namespace kiln::kernels {

using Core = Reference;

}  // namespace kiln::kernels
