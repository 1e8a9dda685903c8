// Tables, sizes and diagnostics on the terminal.
#pragma once

#include <string>
#include <vector>

#include "kiln/driver/compile.h"

namespace kiln::cli {

/// Printable, and short enough for a column.
std::string ShortName(const std::string& name);

using Row = std::vector<std::string>;

/// Left-aligned columns. A row of one cell is a line of its own, and does not widen the first column.
void PrintTable(const std::vector<Row>& rows);

/// To stderr.
void PrintDiagnostic(const Diagnostic& diagnostic);

/// Says on stderr how many files of a folder were passed over, if any were.
void NoteSkipped(size_t count);

/// "812 B", "48.0 KiB" or "1.6 MiB".
std::string FormatBytes(int64_t bytes);

}  // namespace kiln::cli
