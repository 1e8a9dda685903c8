// What `kiln compile` and `kiln info` print about a network.
#pragma once

#include "kiln/base/net_info.h"

namespace kiln::cli {

/// The steps, the inputs and outputs, the memory, and whatever else the file records.
void PrintNetInfo(const NetInfo& info);

}  // namespace kiln::cli
