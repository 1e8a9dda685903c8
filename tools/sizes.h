// The sizes at which the command runs a file that takes several.
#pragma once

#include "commands.h"

namespace kiln::cli {

/// From --dim, and otherwise from the samples.
StatusOr<Program> WithSizesOfRun(const Program& program, const Arguments& arguments);

/// Each --dim must name a dimension that varies in the file.
Status CheckSizesVary(const Arguments& arguments, const NetInfo& info);

}  // namespace kiln::cli
