#pragma once

#include "kiln/base/plan.h"

namespace kiln {

/// Rewrites the steps of a version 1 .kiln file in the current encoding. If they need more constants, all are put in
/// the plan, and `constants` is pointed there. False if a step is damaged.
bool UpgradeVersion1(Plan& plan, ByteView& constants);

}  // namespace kiln
