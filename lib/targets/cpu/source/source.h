// The format that is standalone C++: a source file, its header, and perhaps a file of weights.
#pragma once

#include <vector>

#include "kiln/ir/target.h"

namespace kiln::cpu {

StatusOr<Bytes> WriteSource(Plan& plan, const TargetSettings& settings);
StatusOr<std::vector<Companion>> WriteSourceCompanions(const Plan& plan, const TargetSettings& settings);

}  // namespace kiln::cpu
