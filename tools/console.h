// How the command shows things.
#pragma once

#include <string>
#include <vector>

#include "kiln/driver/compile.h"

namespace kiln::cli {

/// Hooks that write notes to stderr, and with `show_progress` each stage and the calibration's progress too.
CompileHooks ConsoleHooks(bool show_progress);

/// Left-aligned columns. A row of one cell is a line of its own, and does not widen the first column.
void PrintTable(const std::vector<std::vector<std::string>>& rows);

/// The steps, the inputs and outputs, and the memory.
void PrintNetInfo(const NetInfo& info);

/// "812 B", "48.0 KiB" or "1.6 MiB".
std::string FormatBytes(int64_t bytes);

}  // namespace kiln::cli
