#pragma once

#include "kiln/base/plan.h"

namespace kiln {

/// Restates the steps of a .kiln file of version 1 as those of today. If they need more constants, all are put in the
/// plan, and `constants` is pointed there. False if a step is damaged.
bool UpgradeVersion1(Plan& plan, ByteView& constants);

}  // namespace kiln
