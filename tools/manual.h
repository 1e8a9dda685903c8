// Text that is made from the command line's own definition, so that it cannot fall behind.
#pragma once

#include <string>

#include <CLI/CLI.hpp>

namespace kiln::cli {

/// In the man macros of roff.
std::string ManPage(const CLI::App& app);
std::string BashCompletion(const CLI::App& app);

}  // namespace kiln::cli
