// The runtime runs every core's packing. Generated source has its own core in place of this file.
#pragma once

#include "kernels/cores/reference.h"

namespace kiln::kernels {

using Core = Reference;

}  // namespace kiln::kernels
