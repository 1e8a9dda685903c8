// How the command shows things.
#pragma once

#include <string>
#include <vector>

#include "kiln/driver/compile.h"

namespace kiln::cli {

/// Printable, and short enough for a column.
std::string ShortName(const std::string& name);

/// Left-aligned columns. A row of one cell is a line of its own, and does not widen the first column.
void PrintTable(const std::vector<std::vector<std::string>>& rows);

/// The steps, the inputs and outputs, the memory, and whatever else the file tells.
void PrintNetInfo(const NetInfo& info);

/// To stderr.
void PrintDiagnostic(const Diagnostic& diagnostic);

/// Says on stderr how many files of a folder were passed over, if any were.
void NoteSkipped(size_t count);

/// "812 B", "48.0 KiB" or "1.6 MiB".
std::string FormatBytes(int64_t bytes);

}  // namespace kiln::cli
